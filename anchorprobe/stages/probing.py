"""The probe stage: a head for each source, and what it makes of each image of each target."""

from collections import defaultdict
from collections.abc import Callable, Hashable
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
from feature_cache.request import Request
from probe.heads import Head, LinearHead, load_head, save_head
from probe.scoring import ANOMALY_SCORES, PerImage, score_by_fold

Heads = list[list[Head]]
"""By draw and by fold."""
Columns = dict[str, np.ndarray]
_SCORED = ("mean", "spread", "views")
_HEADS_IN_MEMORY = 256 << 20
"""Bytes of heads that may wait to be scored together. A kNN head is as large as its source's features."""


def probe(study: Study, unit: Unit, failures: Failures) -> int:
    """How many images' features it has read: none if every head and result turns out to be there."""
    count = 0
    for run in unit.runs:
        with failures.attempt(run):
            pending = [one for one in probes_of(study, run) if awaited_files([one])]
            keep_banks(study, [one.features for one in pending])
            with progress(f"probe {run}", len(awaited_files(pending))) as advance:
                count += sum(_Sitting(sharers, advance).complete() for sharers in _by_store(pending))
    return count


def _by_store(probes: list[Probe]) -> list[list[Probe]]:
    groups: dict[Hashable, list[Probe]] = defaultdict(list)
    for one in probes:
        groups[one.features.store if isinstance(one.features, Request) else id(one.features)].append(one)
    return list(groups.values())


class _Sitting:
    """Probes on the same features. Their heads come first, so that a target is read once for them all."""

    def __init__(self, probes: list[Probe], advance: Callable[[int], None]) -> None:
        self._probes, self._advance = probes, advance
        self._reader, self._images_read = probes[0].features.reader(), 0

    def complete(self) -> int:
        """Fit and score whatever is missing or damaged. Returns the number of images that were read for it."""
        waiting: dict[Probe, Heads] = {}
        for probe in self._probes:
            with located(f"evaluations.{probe.evaluation.name}"):
                waiting[probe] = self._heads(probe)
                self._score_anomalies(probe, waiting[probe])
            held = sum(file.stat().st_size for one in waiting for file in one.head_files)
            if held > _HEADS_IN_MEMORY or probe is self._probes[-1]:
                self._score_targets(waiting)
                waiting.clear()
        return self._images_read

    def _read(self, images: Images, *columns: str) -> Columns:
        self._images_read += len(images)
        return self._reader(images, *columns)

    def _write(self, file: Path, content: bytes) -> None:
        say_remade(file)
        write_file(file, content)
        self._advance(1)

    def _heads(self, probe: Probe) -> Heads:
        """Always as they are stored: a fresh one lies otherwise in memory, and on some processors rounds otherwise."""
        heads: Heads = [[] for _ in range(probe.settings.repeats)]
        for (draw, fold), file in probe.heads.items():
            if not probe.has(file):
                say_remade(file)
                is_fitted = probe.settings.needs.fitted
                save_head(file, self._fitted(probe, draw, fold) if is_fitted else _own_classifier(probe))
                self._advance(1)
            heads[draw].append(load_head(file))
        return heads

    def _fitted(self, probe: Probe, draw: int, fold: int | None) -> Head:
        from probe.fitting import fit_head

        (images, origins), settings = probe.fitted_on(draw, fold), probe.settings
        columns = ("mean", "views", "masked_views") if settings.needs.views else ("mean",)
        features = self._read(images, *columns)
        classes = [name for name in probe.classes if name in images.class_names]  # A fold may hold all of a class.
        return fit_head(features, images.labels(classes), classes, settings, origins)

    def _score_targets(self, heads: dict[Probe, Heads]) -> None:
        cells: dict[Images, list[tuple[Probe, Target]]] = defaultdict(list)
        for probe in heads:
            for target in probe.targets:
                cells[target.images].append((probe, target))
        for images, own in cells.items():
            features: Columns = {}
            for probe, target in own:
                if not probe.has(file := probe.predictions_file(target)):
                    with located(f"evaluations.{probe.evaluation.name}"):
                        features = features or self._read(images, *_SCORED)
                        self._write(file, _predictions(probe, heads[probe], target, features))

    def _score_anomalies(self, probe: Probe, heads: Heads) -> None:
        def scored(images: Images) -> PerImage:
            return _scored(probe, heads, images, self._read(images, *_SCORED), np.full(len(images), -1))

        normal: PerImage = {}
        for anomalies in probe.anomalies.values():
            if not probe.has(file := probe.anomalies_file(anomalies)):
                normal = normal or scored(probe.source.test)
                self._write(file, _anomaly_scores({"normal": normal, "anomalous": scored(anomalies)}))


def _own_classifier(probe: Probe) -> Head:
    from anchorprobe_core.backbones.build import load_model
    from anchorprobe_core.backbones.classifier import read_classifier

    backbone = load_model(probe.request.checkpoint, probe.request.factory)
    return LinearHead(probe.output_names, *read_classifier(backbone))


def _scored(
    probe: Probe, heads: Heads, images: Images, features: Columns, labels: np.ndarray, restricted: bool = False
) -> PerImage:
    """Columns [draws, N]. Each image is scored by the head of its fold."""
    folds = probe.folds_of(images)
    draws = [score_by_fold(own, folds, probe.classes, features, labels, restricted) for own in heads]
    return {name: np.stack([draw[name] for draw in draws]) for name in draws[0]}


def _predictions(probe: Probe, heads: Heads, target: Target, features: Columns) -> bytes:
    images = target.images
    ids = "\0".join(images.ids).encode(errors="surrogateescape")
    labels = images.labels(probe.classes)
    arrays = _scored(probe, heads, images, features, labels, target.restricted)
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


def _anomaly_scores(sides: dict[str, PerImage]) -> bytes:
    arrays = {
        f"{side}_{name}": sign * columns[column]
        for side, columns in sides.items()
        for name, (column, sign) in ANOMALY_SCORES.items()
        if column in columns
    }
    return pack_arrays("predictions", arrays, {})
