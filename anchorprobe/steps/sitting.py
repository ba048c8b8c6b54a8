"""Fitting and scoring the heads that read the same features."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from anchorprobe.study.data.evaluations import Target
from anchorprobe.study.models.text_towers import TextTower
from anchorprobe.study.probes import Probe
from anchorprobe.task.classes import unlabelled
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.sampling import resamples
from anchorprobe_core.errors import located
from anchorprobe_core.runtime.terminal import say_remade
from anchorprobe_core.storage.atomic import write_file
from anchorprobe_core.storage.formats import pack_arrays
from anchorprobe_core.storage.hashes import first_rows, short_hashes
from anchorprobe_core.versions import versions
from probe.heads import Head, load_head, save_head
from probe.method import Examples
from probe.scoring import ANOMALY_SCORES, PerImage

Heads = list[list[Head]]
"""By draw and by fold."""
Columns = dict[str, np.ndarray]
_SCORED = ("mean", "spread", "views")
_HEADS_IN_MEMORY = 256 << 20
"""Bytes of heads that may wait to be scored together. A kNN head is as large as its source's features."""


class Sitting:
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
                self._refit(probe, waiting[probe][0][0])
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
        heads: Heads = [[] for _ in range(probe.settings.repeats)]
        for draw, fold in probe.heads:
            heads[draw].append(self.head(probe, draw, fold))
        return heads

    def head(self, probe: Probe, draw: int, fold: int | None) -> Head:
        """Always as it is stored: a fresh one lies otherwise in memory, and on some processors rounds otherwise."""
        if not probe.has(file := probe.heads[draw, fold]):
            say_remade(file)
            made_from = probe.spec.record() | {"versions": versions()}
            save_head(file, self._made(probe, draw, fold), probe.settings.kind, made_from)
            self._advance(1)
        return load_head(file)

    def _made(self, probe: Probe, draw: int, fold: int | None) -> Head:
        method = probe.settings
        if not method.is_fitted:
            no_rows, task = np.empty(0, int), probe.evaluation.task
            return method.fit(Examples(probe.output_names, {}, no_rows, no_rows, no_rows, task, _Model(probe)))
        images = probe.fitted_on(draw, fold)
        head = method.fit(_examples(probe, images, self._read(images, *method.columns)))
        return replace(head, fit={"n_train": len(images)} | head.fit)

    def _refit(self, probe: Probe, first: Head) -> None:
        """Only what the metric needs of the refitted heads' answers is kept."""
        missing = {target: file for target, file in probe.refits_files.items() if not probe.has(file)}
        if not missing:
            return
        method, images, task = probe.settings.as_chosen_for(first), probe.refitted_on, probe.evaluation.task
        features = self._read(images, *method.columns)
        heads = [
            method.fit(_examples(probe, images.take(rows), {name: own[rows] for name, own in features.items()}))
            for rows in resamples(short_hashes(images.hashes), images.groups, images.classes, probe.refits)
        ]
        for target, file in missing.items():
            scored = self._read(target.images, "mean")
            self._write(file, pack_arrays("predictions", *task.refitted(heads, probe.classes, scored, target)))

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
            features = self._read(images, *_SCORED)
            return unlabelled(heads, probe.folds_of(images), probe.classes, features)

        normal: PerImage = {}
        for anomalies in probe.anomalies.values():
            if not probe.has(file := probe.anomalies_file(anomalies)):
                normal = normal or scored(probe.source.test)
                self._write(file, _anomaly_scores({"normal": normal, "anomalous": scored(anomalies)}))


@dataclass(frozen=True)
class _Model:
    """It is loaded only if a head asks."""

    probe: Probe

    def classifier(self) -> tuple[np.ndarray, np.ndarray]:
        from anchorprobe_core.backbones.build import load_model
        from anchorprobe_core.backbones.classifier import read_classifier

        return read_classifier(load_model(self.probe.request.checkpoint, self.probe.request.factory))

    def embedded(self, texts: list[list[str]]) -> tuple[np.ndarray, float]:
        return self.probe.run.study.once(TextTower.embedded, self.probe.text_tower, tuple(map(tuple, texts)))


def _examples(probe: Probe, images: Images, features: Columns) -> Examples:
    task = probe.evaluation.task
    outputs, labels = task.encoded(images, probe.classes)
    pictures, groups = map(first_rows, (images.origins, images.groups))  # Their values are in no key.
    return Examples(outputs, features, labels, pictures, groups, task, _Model(probe))


def _predictions(probe: Probe, heads: Heads, target: Target, features: Columns) -> bytes:
    images, folds = target.images, probe.folds_of(target.images)
    arrays, header = probe.evaluation.task.predictions(heads, folds, probe.classes, features, target)
    arrays["ids"] = np.frombuffer("\0".join(images.ids).encode(errors="surrogateescape"), np.uint8)
    if probe.folds:
        arrays["fold"] = folds
    return pack_arrays("predictions", arrays, header | {"fits": list(map(_fit, heads))})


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
