"""The probe stage: a head for each source, and what it makes of each image of each target."""

from pathlib import Path
from typing import Any

import numpy as np

from anchorprobe.stages.banks import keep_banks
from anchorprobe.stages.failures import Failures
from anchorprobe.study.evaluations import Target
from anchorprobe.study.plan import Unit
from anchorprobe.study.probes import Probe, awaited_files, probes_of
from anchorprobe.study.study import Study
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.errors import located
from anchorprobe_core.runtime.terminal import progress, say_remade
from anchorprobe_core.storage.atomic import write_file
from anchorprobe_core.storage.formats import pack_arrays
from probe.heads import Head, LinearHead, load_head, save_head
from probe.scoring import ANOMALY_SCORES, PerImage, score_by_fold

Heads = list[list[Head]]
"""By draw and by fold."""


def probe(study: Study, unit: Unit, failures: Failures) -> bool:
    """False if every head and result turns out to be there."""
    worked = False
    for run in unit.runs:
        with failures.attempt(run):
            pending = [one for one in probes_of(study, run) if awaited_files([one])]
            keep_banks(study, [one.features for one in pending])
            with progress(f"probe {run}", len(pending)) as advance:
                for one in pending:
                    with located(f"evaluations.{one.evaluation.name}"):
                        _complete(one)
                    advance(1)
                    worked = True
    return worked


def _complete(probe: Probe) -> None:
    """Fit and score whatever is missing or damaged."""
    heads: Heads = [[] for _ in range(probe.settings.repeats)]
    for (draw, fold), file in probe.heads.items():
        heads[draw].append(_head(probe, draw, fold, file))
    for target in probe.targets:
        if not probe.has(file := probe.predictions_file(target)):
            say_remade(file)
            write_file(file, _predictions(probe, heads, target))
    for anomalies in probe.anomalies.values():
        if not probe.has(file := probe.anomalies_file(anomalies)):
            say_remade(file)
            write_file(file, _anomaly_scores(probe, heads, anomalies))


def _head(probe: Probe, draw: int, fold: int | None, file: Path) -> Head:
    """Always as it is stored: a fresh one lies otherwise in memory, and on some processors rounds otherwise."""
    if not probe.has(file):
        say_remade(file)
        save_head(file, _fitted(probe, draw, fold) if probe.settings.needs.fitted else _own_classifier(probe))
    return load_head(file)


def _fitted(probe: Probe, draw: int, fold: int | None) -> Head:
    from probe.fitting import fit_head

    (images, origins), settings = probe.fitted_on(draw, fold), probe.settings
    columns = ("mean", "views", "masked_views") if settings.needs.views else ("mean",)
    features = probe.features.read(images, *columns)
    classes = [name for name in probe.classes if name in images.class_names]  # A fold may hold all of a class.
    return fit_head(features, images.labels(classes), classes, settings, origins)


def _own_classifier(probe: Probe) -> Head:
    from anchorprobe_core.backbones.build import load_model
    from anchorprobe_core.backbones.classifier import read_classifier

    backbone = load_model(probe.request.checkpoint, probe.request.factory)
    return LinearHead(probe.output_names, *read_classifier(backbone))


def _scored(probe: Probe, heads: Heads, images: Images, labels: np.ndarray, restricted: bool = False) -> PerImage:
    """Columns [draws, N]. Each image is scored by the head of its fold."""
    features, folds = probe.features.read(images, "mean", "spread", "views"), probe.folds_of(images)
    draws = [score_by_fold(own, folds, probe.classes, features, labels, restricted) for own in heads]
    return {name: np.stack([draw[name] for draw in draws]) for name in draws[0]}


def _predictions(probe: Probe, heads: Heads, target: Target) -> bytes:
    images = target.images
    ids = "\0".join(images.ids).encode(errors="surrogateescape")
    labels = images.labels(probe.classes)
    arrays = _scored(probe, heads, images, labels, target.restricted)
    if probe.folds:
        folds = arrays["fold"] = probe.folds_of(images)
        known = np.array([np.isin(probe.classes, head.names) for head in heads[0]])
        labels = np.where(known[folds, labels], labels, -1)
    arrays |= {"label": labels, "ids": np.frombuffer(ids, np.uint8)}
    # The accuracy is for whoever looks into the file. The report computes its own.
    header = {"classes": probe.classes, "fits": list(map(_fit, heads)), "accuracy": arrays["correct"].mean()}
    if (labels < 0).any():
        names, arrays["unknown"] = np.unique(images.classes[labels < 0], return_inverse=True)
        header["unknown_classes"] = names.tolist()
    return pack_arrays("predictions", arrays, header)


def _fit(folds: list[Head]) -> dict[str, Any]:
    """How the first fold's went, with the troubles of any."""
    fits = [head.fit for head in folds]
    joined = {"converged": all, "at_edge": any}
    return fits[0] | {name: join(fit[name] for fit in fits) for name, join in joined.items() if name in fits[0]}


def _anomaly_scores(probe: Probe, heads: Heads, anomalies: Images) -> bytes:
    sides = {
        side: _scored(probe, heads, images, np.full(len(images), -1))
        for side, images in (("normal", probe.source.test), ("anomalous", anomalies))
    }
    arrays = {
        f"{side}_{name}": sign * columns[column]
        for side, columns in sides.items()
        for name, (column, sign) in ANOMALY_SCORES.items()
        if column in columns
    }
    return pack_arrays("predictions", arrays, {})
