"""What is measured on a run's model itself, and not on its cached features: landscapes and inference times."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from anchorprobe.config.arms import Arm
from anchorprobe.config.settings import LandscapeSettings
from anchorprobe.study.data.evaluations import Evaluation, Target
from anchorprobe.study.probes import Probe
from anchorprobe.study.timings import stored_timing
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.storage.damage import is_sound
from anchorprobe_core.storage.formats import read_document
from anchorprobe_core.storage.hashes import hash_json

LANDSCAPE_VERSION = 1
"""Raise this with any change that alters a plane."""
TIMED_BATCHES = 5
"""After one to warm up."""


@dataclass(frozen=True, eq=False)
class Landscape:
    """How many images of a target a run's own classifier gets right, at each point of a plane."""

    probe: Probe
    target: Target
    settings: LandscapeSettings

    @property
    def seed(self) -> list[int]:
        """Each run has directions of its own, so that a spread over seeds covers them too."""
        return [self.settings.seed, self.probe.run.seed]

    @property
    def choices(self) -> int:
        """How many classes the classifier chooses among."""
        return len(self.target.images.class_names if self.target.restricted else self.probe.classes)

    @cached_property
    def file(self) -> Path:
        key = hash_json([LANDSCAPE_VERSION, self.target.key(self.probe.classes), self.settings.points, self.seed])
        return self.probe.folder / f"landscape-{key[:16]}.json"

    def stored(self) -> dict[str, Any]:
        """`correct` [y, x] among the target's first `images`, which is none if the file is missing or damaged."""
        if is_sound(self.file, read_document, "landscape"):
            return read_document(self.file, "landscape")
        return {"images": 0, "correct": [[0] * self.settings.points] * self.settings.points}

    @property
    def images_left(self) -> int:
        return len(self.target.images) - self.stored()["images"]

    @property
    def passes_left(self) -> int:
        return self.images_left * self.settings.points**2 * self.probe.request.passes


@dataclass(frozen=True, eq=False)
class InferenceTime:
    """What a run takes for one batch of an evaluation's images."""

    probe: Probe

    @cached_property
    def images(self) -> Images:
        images = self.probe.evaluation.targets[0].images
        return images.take(slice(self.probe.request.settings.batch_size))

    @cached_property
    def file(self) -> Path:
        request = self.probe.request
        key = hash_json([request.key | {"views": False}, request.settings.compile, self.images.fingerprint])
        return self.probe.run.study.experiment.output / "timings" / f"inference-{key[:16]}.json"

    @property
    def passes_left(self) -> int:
        return 0 if stored_timing(self.file) else (1 + TIMED_BATCHES) * len(self.images) * self.probe.request.passes


def landscape_of(arm: Arm, evaluation: Evaluation) -> LandscapeSettings | None:
    """A head that was fitted at the centre is no part of the model's weights, so such an arm has none."""
    return evaluation.settings.landscape if arm.probes[evaluation.name].is_classifier else None


def is_timed(arm: Arm, evaluation: Evaluation) -> bool:
    return evaluation.settings.inference_time and arm.origin.has_model


def landscapes_of(probes: list[Probe]) -> list[Landscape]:
    """One for each cell. Sources share their files, since they share the classifier."""
    return [
        Landscape(probe, target, settings)
        for probe in probes
        if (settings := landscape_of(probe.run.arm, probe.evaluation))
        for target in probe.targets
    ]


def inference_times_of(probes: list[Probe]) -> list[InferenceTime]:
    """One for each run and evaluation."""
    firsts = (probe for probe in probes if probe.source is probe.evaluation.sources[0])
    return [InferenceTime(probe) for probe in firsts if is_timed(probe.run.arm, probe.evaluation)]
