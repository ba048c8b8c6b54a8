"""The probe stage: a head for each source, and its predictions on each target, all kept by content key."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from anchorprobe.study import Run, Study
from anchorprobe.tasks import Source, Target, Task
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.sampling import per_class
from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.atomic import write_file
from anchorprobe_core.storage.formats import pack_arrays, read_arrays
from anchorprobe_core.storage.hashes import hash_json
from feature_cache.request import Request
from probe import metrics
from probe.calibration import reliability
from probe.heads import Head, LinearHead, NeighbourHead, load_head, save_head
from probe.settings import ProbeSettings

PROBE_VERSION = 1
"""Raise this with any change that alters a head or a metric."""


def classifier_classes(study: Study, run: Run, card: ModelCard) -> list[str]:
    """The names of the pretrained classifier's outputs."""
    if not card.num_classes:
        raise UserError("probe kind none needs a classifier, and these weights have none")
    classes = card.classes
    if run.arm.classes_from:
        ids = study.manifest(run.arm.classes_from).class_ids
        classes = sorted(ids, key=ids.__getitem__)
    if classes is None or len(classes) != card.num_classes:
        raise UserError(f"set classes_from to a data set with the classifier's {card.num_classes} classes")
    return classes


@dataclass(frozen=True, eq=False)
class Probe:
    """One run's head on one source; one for each draw if it is few-shot."""

    study: Study
    run: Run
    task: Task
    source: Source

    @property
    def request(self) -> Request:
        return self.study.request(self.run, self.task.name)

    @cached_property
    def settings(self) -> ProbeSettings:
        settings = self.run.arm.probes[self.task.name]
        if settings.kind == "anchored" and not self.request.views:
            plain = settings.model_dump(exclude={"kind", "mask_probability", "masked_target"})
            return ProbeSettings(**plain)
        return settings

    @cached_property
    def classes(self) -> list[str]:
        if self.settings.kind == "none":
            return classifier_classes(self.study, self.run, self.request.card)
        return self.source.manifest.classes_of(self.source.train)

    @cached_property
    def folder(self) -> Path:
        fitted_on = None if self.settings.kind == "none" else self.source.train.fingerprint
        key = hash_json([PROBE_VERSION, self.request.key, self.settings.identity(), fitted_on, self.classes])
        return self.study.experiment.output / "probes" / key[:16]

    def head_file(self, draw: int = 0) -> Path:
        return self.folder / f"head-{draw}.safetensors"

    def predictions_file(self, target: Target) -> Path:
        ids = hash_json(target.images.ids.tolist())
        return self.folder / f"target-{hash_json([target.images.fingerprint, ids, target.restricted])[:16]}.safetensors"

    def anomalies_file(self, anomalies: Images) -> Path:
        key = hash_json([self.source.test.fingerprint, anomalies.fingerprint])
        return self.folder / f"anomalies-{key[:16]}.safetensors"

    def is_done(self) -> bool:
        heads = map(self.head_file, range(self.settings.repeats))
        scores = [
            *map(self.predictions_file, self.task.targets),
            *map(self.anomalies_file, self.task.anomalies.values()),
        ]
        return all(file.exists() for file in (*heads, *scores))

    def complete(self) -> None:
        """Fit and score whatever is not on disk yet."""
        heads = [self._head(draw) for draw in range(self.settings.repeats)]
        for target in self.task.targets:
            if not (file := self.predictions_file(target)).exists():
                write_file(file, self._predictions(heads, target))
        for anomalies in self.task.anomalies.values():
            if not (file := self.anomalies_file(anomalies)).exists():
                write_file(file, self._rejection(heads, anomalies))

    def predictions(self, target: Target) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        return read_arrays(self.predictions_file(target), "predictions")

    def _head(self, draw: int) -> Head:
        if (file := self.head_file(draw)).exists():
            return load_head(file)
        head: Head
        if self.settings.kind == "none":
            from anchorprobe_core.backbones.classifier import read_classifier

            head = LinearHead(self.classes, *read_classifier(self.request.checkpoint))
        else:
            from probe.probes import fit_head

            images, settings = self.source.train, self.settings
            if settings.shots:
                images = images.take(per_class(images, settings.shots, settings.seed, draw, 4))
            names = ("mean", "views", "masked_views") if settings.kind == "anchored" else ("mean",)
            columns = self.request.store.read(images.hashes, *names)
            head = fit_head(columns, images.labels(self.classes), self.classes, settings)
        save_head(file, head)
        return head

    def _scored(self, heads: list[Head], images: Images, restricted: bool = False) -> list[metrics.PerImage]:
        columns = self.request.store.read(images.hashes, "mean", "spread", "views")
        labels = images.labels(self.classes)
        barred = restricted & ~np.isin(np.arange(len(self.classes)), labels)
        draws = []
        for head in heads:
            parts = []
            for rows in (slice(start, start + 4096) for start in range(0, len(images), 4096)):
                part = metrics.per_image(np.where(barred, -np.inf, head.logits(columns["mean"][rows])), labels[rows])
                if isinstance(head, NeighbourHead):
                    del part["energy"]  # Votes have no scale.
                    part["nll"][:] = np.inf
                elif "views" in columns and "spread" in columns:
                    part["logit_spread"] = np.sqrt(head.logits(columns["views"][rows]).var(1, ddof=1).mean(1))
                parts.append(part | ({"spread": columns["spread"][rows]} if "spread" in columns else {}))
            draws.append({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
        return draws

    def _predictions(self, heads: list[Head], target: Target) -> bytes:
        images = target.images
        draws = self._scored(heads, images, target.restricted)
        arrays = {name: np.stack([draw[name] for draw in draws]) for name in draws[0]}
        header = {
            "classes": self.classes,
            "fits": [head.fit for head in heads],
            "metrics": [metrics.summarise(draw, images.classes) for draw in draws],
            "per_class": metrics.class_accuracies(arrays["correct"].mean(0), images.classes),
            "reliability": reliability(arrays["confidence"].ravel(), arrays["correct"].ravel()).tolist(),
        }
        ids = "\0".join(images.ids).encode(errors="surrogateescape")
        arrays |= {"label": images.labels(self.classes), "ids": np.frombuffer(ids, np.uint8)}
        return pack_arrays("predictions", arrays, header)

    def _rejection(self, heads: list[Head], anomalies: Images) -> bytes:
        arrays, found = dict[str, np.ndarray](), dict[str, list[dict[str, float]]]()
        sides = [self._scored(heads, images) for images in (self.source.test, anomalies)]
        for score, column, sign in _ANOMALY_SCORES:
            if column in sides[0][0]:
                normal, anomalous = (sign * np.stack([draw[column] for draw in side]) for side in sides)
                arrays |= {f"normal_{score}": normal, f"anomalous_{score}": anomalous}
                found[score] = list(map(metrics.rejection, normal, anomalous))
        return pack_arrays("predictions", arrays, {"metrics": found})


_ANOMALY_SCORES = [
    ("energy", "energy", 1),
    ("max_softmax", "confidence", -1),
    ("spread", "spread", 1),
    ("logit_spread", "logit_spread", 1),
]


def probes_of(study: Study, run: Run) -> list[Probe]:
    return [Probe(study, run, task, source) for task in study.tasks.values() for source in task.sources]
