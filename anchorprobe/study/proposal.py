"""From data and models alone to a config that scores every image that it fairly can."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from anchorprobe.config.experiment import load_experiment
from anchorprobe.config.seeded import SEED, seeds_on_disk
from anchorprobe.config.shorthand import Models, model_entries
from anchorprobe.study.given_data import KEYS_ADVICE, Data, GivenData, with_distinct_names
from anchorprobe.study.study import Study
from anchorprobe_core.data.manifest import Manifest
from anchorprobe_core.errors import UserError, listing, unknown
from probe.method import kinds

SMALL = 5000
"""Up to this many images in a domain, a fifth is too few to score on, and five times the heads cost little."""
FOLDS = 5
Keys = dict[str, Any]
Shots = int | Iterable[int | str | None] | None


@dataclass(frozen=True)
class Question:
    """What `compare` is asked."""

    datasets: Sequence[Data]
    models: Models
    image_size: int | None
    leave_one_out: bool
    shots: Shots
    output: str | os.PathLike[str] | None
    thumbnails: bool
    metric: str | None = None
    probe: str | Iterable[str] | None = None


class _Proposed(NamedTuple):
    """For one dataset."""

    dataset: Keys
    evaluation: Keys
    choices: list[str]

    def scoring(self, kind: str) -> Keys:
        """A head that has no source is scored on the same images as the others, without folds."""
        if not kinds()[kind].needs_text:
            return self.evaluation
        return {"whole_targets": True} if self.evaluation.keys() & {"folds", "whole_targets"} else {}


def proposal(question: Question) -> tuple[Keys, list[str]]:
    """The config, and what was chosen in making it."""
    datasets, models = with_distinct_names(question.datasets), model_entries(question.models, question.image_size)
    output = question.output or Path("runs", "+".join(sorted(data.name for data in datasets)))
    seeds, heads = _seeds(models), _heads(question)

    def config(parts: dict[str, _Proposed]) -> Keys:
        metric = {"metric": question.metric} if question.metric else {}
        evaluations = {
            f"{name}-{kind}" if len(heads) > 1 else name: {"dataset": name, **part.scoring(kind), **probe, **metric}
            for kind, probe in heads.items()
            for name, part in parts.items()
        }
        return {
            "output": os.fspath(output),
            **({"seeds": seeds} if seeds else {}),
            "datasets": {name: part.dataset for name, part in parts.items()},
            "models": models,
            "evaluations": evaluations,
            **({} if question.thumbnails else {"report": {"thumbnails": False}}),
        }

    fitted = [kinds()[kind].is_fitted for kind in heads]
    as_given = {data.name: _Proposed(data.keys, {}, []) for data in datasets}
    study = Study(load_experiment(config(as_given), called="compare"))
    parts = {data.name: _proposed(data, study, question.leave_one_out, fitted) for data in datasets}
    if question.leave_one_out and not any("leave_one_out" in part.evaluation for part in parts.values()):
        names = listing(f'"{name}"' for name in parts)
        raise UserError(
            f"leaving one domain out needs at least two, and {names} {'have' if datasets[1:] else 'has'} one"
        )
    choices = [f"the seeds are those that have files: {listing(seeds)}"] if seeds else []
    return config(parts), choices + [choice for part in parts.values() for choice in part.choices]


def _proposed(data: GivenData, study: Study, leave_one_out: bool, fitted: list[bool]) -> _Proposed:
    """`fitted` says of each kind of head whether it is."""
    try:
        manifest = study.data.manifest(data.name)
    except UserError as error:
        error.args = ("\n".join([str(error), *data.choices(), KEYS_ADVICE]),)
        raise
    choices, domains = data.choices() + data.settle(manifest), manifest.clean_domains()
    if not domains:
        raise UserError(
            f'"{data.name}" holds only corrupted images; it needs a config, with the clean data as the source'
        )
    sources = {"leave_one_out": True} if leave_one_out and len(domains) > 1 else {}
    if reason := _reason_for_folds(manifest, data.keys):
        choices += [f'evaluation "{data.name}": folds: {FOLDS}, since {reason}'] if any(fitted) else []
        return _Proposed(data.keys, sources | {"folds": FOLDS}, choices)
    wholes = {"whole_targets": True} if len(domains) > 1 else {}
    split = _split(manifest, data.keys)
    if manifest.made_splits and any(fitted) and not all(fitted):  # Or a zero-shot head would be scored on all images.
        split["test_fraction"] = manifest.settings.held_out_share
    return _Proposed(data.keys | split, sources | wholes, choices)


def _seeds(models: dict[str, Keys]) -> list[int]:
    """Those that every model with `{seed}` has a file for."""
    names = [os.fspath(name) for keys in models.values() for name in keys.values() if isinstance(name, str | Path)]
    found = {name: seeds_on_disk(name) for name in names if SEED in name}
    if not found:
        return []
    if not (shared := set.intersection(*found.values())):
        each = listing(f"{name} has {listing(sorted(seeds)) or 'none'}" for name, seeds in found.items())
        raise UserError(f"no seed has a file for every model: {each}. For names on the hub, list `seeds` in a config")
    return sorted(shared)


def _split(manifest: Manifest, keys: Keys) -> Keys:
    """For the domains that lack one."""
    # Where `order` is only the default that a study began with, `compare` gave that study `content`.
    is_kept = manifest.settings.split_by == "order" and "split_by" not in keys
    by_content = {"split_by": "content"} if is_kept else {}
    if not manifest.domains("test"):
        return by_content | {"test_fraction": 0.2}
    return by_content if manifest.made_splits else {}


def _heads(question: Question) -> dict[str, Keys]:
    """By kind, its part of an evaluation."""
    given = "linear" if question.probe is None else question.probe
    names = given.replace(",", " ").strip("[] ").split() if isinstance(given, str) else list(given)
    usable, heads = [name for name, kind in kinds().items() if not kind.is_classifier], {}
    for name in (str(name).replace("-", "_").lower() for name in names or [""]):
        if name not in usable:
            raise UserError(f"probe: {unknown('kind', name, usable)}")
        shots = _shots(question.shots) if kinds()[name].is_fitted else {}
        keys = shots if name == "linear" else {"kind": name, **shots}
        heads[name] = {"probe": keys} if keys else {}
    if question.shots is not None and not any(kinds()[name].is_fitted for name in heads):
        raise UserError(f"{listing(heads)} fits nothing, so it takes no shots")
    return heads


def _shots(shots: Shots) -> Keys:
    if shots is None:
        return {}
    given = shots if isinstance(shots, Iterable) and not isinstance(shots, str) else [shots]
    listed = [None if count == "all" else count for count in given]
    return {"shots": listed[0] if len(listed) == 1 else listed}


def _reason_for_folds(manifest: Manifest, keys: Keys) -> str | None:
    if not manifest.domains("train") and not manifest.made_splits:
        return "the data has no train split"
    if manifest.came_with_test_split or keys.keys() & {"test_fraction", "split_by"}:
        return None
    if any(len(manifest.whole(domain)) > SMALL for domain in manifest.clean_domains()):
        return None
    return f"the data has no test split, and no domain has over {SMALL:,} images"
