"""From data and models alone to a config that scores every image that it fairly can."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anchorprobe.config.experiment import load_experiment
from anchorprobe.config.shorthand import Models, model_entries
from anchorprobe.study.study import Study
from anchorprobe_core.data.manifest import Manifest
from anchorprobe_core.data.settings import KINDS
from anchorprobe_core.data.sources.recognition import recognised
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.terminal import printable

SMALL = 5000
"""Up to this many images in a domain, a fifth is too few to score on, and five times the heads cost little."""
FOLDS = 5
_KEYS = "`--data-key KEY=VALUE` sets any key of the data set; in Python, give a mapping of its keys as the data"
Data = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Question:
    """What `compare` is asked."""

    data: Data
    models: Models
    image_size: int | None
    leave_one_out: bool
    shots: int | Iterable[int | None] | None
    output: str | os.PathLike[str] | None
    thumbnails: bool


def proposal(question: Question) -> tuple[dict[str, Any], list[str]]:
    """The config, and what was chosen in making it."""
    name, dataset, choices = _dataset(question.data)
    config: dict[str, Any] = {
        "output": os.fspath(question.output or Path("runs", name)),
        "datasets": {name: {**dataset, "split_by": dataset.get("split_by", "content")}},
        "models": model_entries(question.models, question.image_size),
        "evaluations": {name: {"dataset": name, **_probe(question.shots)}},
        **({} if question.thumbnails else {"report": {"thumbnails": False}}),
    }
    study = Study(load_experiment(config, called="compare"))
    try:
        manifest = study.manifest(name)
    except UserError as error:
        error.args = ("\n".join([str(error), *choices, _KEYS]),)
        raise
    domains = manifest.clean_domains()
    if not domains:
        raise UserError(f'"{name}" holds only corrupted images; it needs a config, with the clean data as the source')
    if question.leave_one_out and len(domains) < 2:
        raise UserError(f'leaving one domain out needs at least two, and "{name}" has one')
    evaluation = config["evaluations"][name]
    evaluation |= {"leave_one_out": True} if question.leave_one_out else {}
    if reason := _reason_for_folds(manifest, dataset):
        evaluation["folds"] = FOLDS
        choices.append(f'evaluation "{name}": folds: {FOLDS}, since {reason}')
    else:
        evaluation |= {"whole_targets": True} if len(domains) > 1 else {}
        if not manifest.domains("test"):
            config["datasets"][name]["test_fraction"] = 0.2
    if "folds" in evaluation or (manifest.domains("test") and not manifest.made_splits):
        config["datasets"][name] = dataset
    return config, choices


def _dataset(data: Data) -> tuple[str, dict[str, Any], list[str]]:
    """Its name and keys, with what was chosen. A mapping may give its place as `root` or `path`, whatever its kind."""
    keys = dict(data) if isinstance(data, Mapping) else {"path": data}
    place = keys.pop("path", None) or keys.pop("root", None)
    if not isinstance(place, str | os.PathLike):
        raise UserError("the data needs a `path` or a `root`")
    place = os.fspath(place)
    path = Path(os.path.abspath(os.path.expanduser(place)))
    name = printable(path.stem if path.is_file() else path.name) or "data"
    if "kind" not in keys and keys.keys() & {"layout", "pattern", "labels"}:
        keys["kind"] = "folders"
    if "kind" in keys:
        kind = KINDS.get(str(keys["kind"]))
        return (
            name,
            {"kind": keys["kind"], "path" if kind and "path" in kind.model_fields else "root": place} | keys,
            [],
        )
    found, reason = recognised(place)
    return name, found | keys, [f'dataset "{name}": it is read as kind: {found["kind"]}, since {reason}']


def _probe(shots: int | Iterable[int | None] | None) -> dict[str, Any]:
    if shots is None:
        return {}
    listed = list(shots) if isinstance(shots, Iterable) and not isinstance(shots, str) else [shots]
    return {"probe": {"shots": listed[0] if len(listed) == 1 else listed}}


def _reason_for_folds(manifest: Manifest, keys: dict[str, Any]) -> str | None:
    if not manifest.domains("train") and not manifest.made_splits:
        return "the data has no train split"
    came_with_test = set(manifest.domains("test")) - manifest.made_splits - manifest.synthetic.keys()
    largest = max(len(manifest.whole(domain)) for domain in manifest.clean_domains())
    if came_with_test or largest > SMALL or keys.keys() & {"test_fraction", "split_by"}:
        return None
    return f"the data has no test split, and no domain has over {SMALL:,} images"
