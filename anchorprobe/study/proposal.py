"""From data and models alone to a config that scores every image that it fairly can."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anchorprobe.config.experiment import load_experiment
from anchorprobe.config.shorthand import Models, model_entries
from anchorprobe.study.given_data import KEYS_ADVICE, Data, GivenData
from anchorprobe.study.study import Study
from anchorprobe_core.data.manifest import Manifest
from anchorprobe_core.errors import UserError

SMALL = 5000
"""Up to this many images in a domain, a fifth is too few to score on, and five times the heads cost little."""
FOLDS = 5
Keys = dict[str, Any]
Shots = int | Iterable[int | str | None] | None


@dataclass(frozen=True)
class Question:
    """What `compare` is asked."""

    data: Data
    models: Models
    image_size: int | None
    leave_one_out: bool
    shots: Shots
    output: str | os.PathLike[str] | None
    thumbnails: bool


def proposal(question: Question) -> tuple[Keys, list[str]]:
    """The config, and what was chosen in making it."""
    data = GivenData.of(question.data)
    name, models = data.name, model_entries(question.models, question.image_size)

    def config(dataset: Keys, evaluation: Keys) -> Keys:
        return {
            "output": os.fspath(question.output or Path("runs", name)),
            "datasets": {name: data.keys | dataset},
            "models": models,
            "evaluations": {name: {"dataset": name, **evaluation, **_probe(question.shots)}},
            **({} if question.thumbnails else {"report": {"thumbnails": False}}),
        }

    study = Study(load_experiment(config({}, {}), called="compare"))
    try:
        manifest = study.data.manifest(name)
    except UserError as error:
        error.args = ("\n".join([str(error), *data.choices(), KEYS_ADVICE]),)
        raise
    choices, domains = data.choices() + data.settle(manifest), manifest.clean_domains()
    if not domains:
        raise UserError(f'"{name}" holds only corrupted images; it needs a config, with the clean data as the source')
    if question.leave_one_out and len(domains) < 2:
        raise UserError(f'leaving one domain out needs at least two, and "{name}" has one')
    sources = {"leave_one_out": True} if question.leave_one_out else {}
    if reason := _reason_for_folds(manifest, data.keys):
        return config({}, sources | {"folds": FOLDS}), [
            *choices,
            f'evaluation "{name}": folds: {FOLDS}, since {reason}',
        ]
    return config(_split(manifest, data.keys), sources | ({"whole_targets": True} if len(domains) > 1 else {})), choices


def _split(manifest: Manifest, keys: Keys) -> Keys:
    """For the domains that lack one."""
    # Where `order` is only the default that a study began with, `compare` gave that study `content`.
    is_kept = manifest.settings.split_by == "order" and "split_by" not in keys
    by_content = {"split_by": "content"} if is_kept else {}
    if not manifest.domains("test"):
        return by_content | {"test_fraction": 0.2}
    return by_content if manifest.made_splits else {}


def _probe(shots: Shots) -> Keys:
    if shots is None:
        return {}
    given = shots if isinstance(shots, Iterable) and not isinstance(shots, str) else [shots]
    listed = [None if count == "all" else count for count in given]
    return {"probe": {"shots": listed[0] if len(listed) == 1 else listed}}


def _reason_for_folds(manifest: Manifest, keys: Keys) -> str | None:
    if not manifest.domains("train") and not manifest.made_splits:
        return "the data has no train split"
    came_with_test = set(manifest.domains("test")) - manifest.made_splits - manifest.synthetic.keys()
    if came_with_test or keys.keys() & {"test_fraction", "split_by"}:
        return None
    if any(len(manifest.whole(domain)) > SMALL for domain in manifest.clean_domains()):
        return None
    return f"the data has no test split, and no domain has over {SMALL:,} images"
