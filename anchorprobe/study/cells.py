"""Where the per-image results of some runs are, and what is known of their images."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from anchorprobe.study.data.evaluations import Target
from anchorprobe.study.leaks import Leaks
from anchorprobe.study.probes import Probe
from anchorprobe.study.sizes import missed_size
from anchorprobe.task.task import Task
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.storage.hashes import among

Row = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    """A run, a source and a target, whose per-image results are in `file`."""

    facts: Row
    """Its columns of `results.csv` that are not computed from those results."""
    task: Task
    target: Target
    images: Images
    """The target's, with the pictures and groups that they have in the evaluation."""
    seen: np.ndarray
    """Flags [N] of those whose group the model or its head was given any of."""
    overlap: np.ndarray
    """The factor on each image's variance [N or 1]: above 1 if it has trained the heads of other folds."""
    file: Path
    refits: Path | None
    """The results of the refitted heads, if there are any."""
    fitted_share: float
    """Of the source's training images, the part that those are resamples of."""
    subgroups: np.ndarray | None
    """The name of each image's [N], if the evaluation has any."""
    subgroup_task: Task


@dataclass(frozen=True)
class Rejection:
    """A run, a source and a dataset of anomalies, whose per-image scores are in `file`."""

    facts: Row
    file: Path
    images: tuple[Images, Images]
    """The normal ones, and the anomalies."""
    seen: tuple[np.ndarray, np.ndarray]
    """As for a cell: flags for each of those."""


def names_of(probe: Probe) -> Row:
    run = probe.run
    return {"evaluation": probe.evaluation.name, "model": run.arm.name, "seed": run.seed, "source": probe.source.name}


def cells_of(probe: Probe, leaks: Leaks) -> Iterator[Cell]:
    arm, evaluation, output = probe.run.arm, probe.evaluation, probe.run.study.experiment.output
    card = leaks.cards[arm]
    size = {"image_size": card and card.preprocessing.image_size, "off_size": bool(missed_size(card))}
    share = len(probe.refitted_on) / len(probe.source.train) if probe.refits_files else 1.0
    for target in probe.targets:
        file, images = probe.predictions_file(target), evaluation.grouped(target.images)
        seen, refits = leaks.images_seen(arm, evaluation, probe.source, target.images), probe.refits_files.get(target)
        facts = names_of(probe) | {
            "target": target.name,
            "setting": target.setting(probe.source),
            "n": len(target.images),
            "severity": target.severity,
            "passes": probe.features.passes,
            "probe": probe.settings.kind,
            "head": probe.head_files[0].relative_to(output).as_posix(),
            "predictions": file.relative_to(output).as_posix(),
            "target_seen": leaks.has_seen_domain(leaks.seen(arm, evaluation), target),
            "n_seen": int(seen.sum()),
            "shots": probe.settings.shots,
            "folds": probe.folds,
            "n_groups": len(images.distinct_groups),
            "refits": probe.refits if refits else 0,
            **size,
            **evaluation.task.names,
        }
        overlap = np.ones(1)
        if probe.folds and not refits:
            is_source = among(evaluation.grouped(probe.source.train).distinct_groups, images.groups)
            overlap = np.where(is_source, evaluation.task.metric.overlap, 1.0)
        subgroups = evaluation.subgroups.get(target), evaluation.subgroup_task
        yield Cell(facts, evaluation.task, target, images, seen, overlap, file, refits, share, *subgroups)


def rejections_of(probe: Probe, leaks: Leaks) -> Iterator[Rejection]:
    flags = partial(leaks.images_seen, probe.run.arm, probe.evaluation, probe.source)
    for name, images in probe.anomalies.items():
        facts, normal = names_of(probe) | {"anomalies": name}, probe.source.test
        yield Rejection(facts, probe.anomalies_file(images), (normal, images), (flags(normal), flags(images)))
