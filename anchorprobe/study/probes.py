"""Where a run's heads and their per-image results are kept, and which features each is made from."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from anchorprobe.study.data.evaluations import Evaluation, Target
from anchorprobe.study.data.sources import Source
from anchorprobe.study.models.run import Run, Weights
from anchorprobe.study.models.text_towers import TextTower, text_tower_of
from anchorprobe.study.taking_part import evaluations_of
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.errors import UserError
from anchorprobe_core.spec import Correction, Spec
from anchorprobe_core.storage.damage import is_sound
from anchorprobe_core.storage.formats import read_arrays
from anchorprobe_core.storage.hashes import first_rows, hash_array, hash_json
from feature_cache.missing import Wanted, families
from feature_cache.request import Features, Request
from probe.method import Method

PROBE_VERSION = 1
"""Raise this with any change that alters a head or a per-image result. A metric is neither."""
FEW_TRAINING_IMAGES = 2000
"""With fewer, which images a head was fitted on moves its score about as much as which images it is scored on."""


@dataclass(frozen=True, eq=False)
class Probe:
    """One run's head on one source; one for each draw if it is few-shot, and for each fold."""

    run: Run
    evaluation: Evaluation
    source: Source
    features: Features

    @property
    def request(self) -> Request:
        """For what needs the model."""
        (request,) = self.features.requests
        return request

    @cached_property
    def settings(self) -> Method:
        """What the config's come to for this model and this source."""
        if self.features.requests or not self._for_a_network.is_fitted:
            return self._for_a_network
        return self._for_a_network.for_columns(lambda: self.features.reader()(self.source.train, "mean")["mean"])

    @cached_property
    def _for_a_network(self) -> Method:
        settings = self.run.arm.probes[self.evaluation.name]
        settings = settings if self.features.views else settings.without_views()
        if not settings.is_fitted:
            return settings
        settings = settings.for_metric(self.evaluation.task.metric.name)
        return settings.for_images(self.source.size(settings.shots), len(self.source.classes))

    @property
    def is_in_mixed_units(self) -> bool:
        return self.settings is not self._for_a_network

    def superseded(self) -> Iterator[tuple[str, list[str]]]:
        """Each key that its heads had while something was wrong with them, and what that was."""
        yield from self.spec.superseded()
        if self.is_in_mixed_units:
            earlier = replace(self.spec, parts={**self.spec.parts, "settings": self._for_a_network})
            yield earlier.key, ["its columns are in mixed units, and were scaled as a network's features are"]

    @property
    def folds(self) -> int | None:
        """A head that is not fitted scores every fold."""
        return self.source.folds if self.settings.is_fitted else None

    def fitted_on(self, draw: int, fold: int | None = None) -> Images:
        """A head's training images."""
        rest = None if fold is None else np.flatnonzero(self.source.division.of_rows != fold)
        return self.source.train.take(self.source.drawn(self.settings, draw, rest))

    def folds_of(self, scored: Images) -> np.ndarray:
        """The fold whose head scores each image [N]."""
        if not self.folds:
            return np.zeros(len(scored), np.int64)
        return self.evaluation.folds_of(self.source, scored)

    def _with_folds(self, key: str, *scored: Images) -> str:
        return hash_json([key, *(hash_array(self.folds_of(images)) for images in scored)]) if self.folds else key

    @property
    def targets(self) -> list[Target]:
        return self.evaluation.targets_for[self.source]

    @cached_property
    def output_names(self) -> list[str]:
        """Of the head's outputs. A pretrained classifier may give one name to several."""
        if self.settings.is_classifier:
            return classifier_classes(self.run, self.request.card)
        return self.evaluation.classes if self.settings.needs_text else self.source.classes

    @property
    def text_tower(self) -> TextTower:
        return text_tower_of(self.run, self.request.card)

    @cached_property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(self.output_names))

    @cached_property
    def spec(self) -> Spec:
        texts = self.settings.texts(self.output_names)
        parts = {
            "version": PROBE_VERSION,
            "features": self.features.key,
            "settings": self.settings,
            "images": self.source.train.fingerprint if self.settings.is_fitted else None,
            "outputs": self.output_names,
            **({"folds": hash_array(self.source.division.of_rows)} if self.folds else {}),
            **({"draws": self._draws()} if self.settings.shots and self.source.draws_by_group else {}),
            **({"task": marks} if (marks := self.evaluation.task.head_marks(self.settings)) else {}),
            **({"text": [self.text_tower.key, hash_json(texts)]} if texts else {}),
        }
        return Spec(parts, list(self._corrections()))

    def _draws(self) -> list[str]:
        """What they go by besides the images."""
        return [hash_array(first_rows(values)) for values in (self.source.train.origins, self.source.train.groups)]

    def _corrections(self) -> Iterator[Correction]:
        if len(self.classes) < len(self.output_names):
            yield Correction(["outputs of one name are added"], "it did not add up outputs of one name")
        if self.settings.heeds_groups:
            copies, groups = (self.source.partitions(column, self.settings) for column in ("origins", "groups"))
            if copies:
                yield Correction(copies, "it took copies of a training image for different images")
            if groups != copies:
                yield Correction(["subjects", *groups], "its hold-out for C shared subjects with the rest")

    @cached_property
    def folder(self) -> Path:
        return self.folder_of(self.spec.key)

    def folder_of(self, key: str) -> Path:
        return self.run.study.experiment.output / "probes" / key[:16]

    @cached_property
    def heads(self) -> dict[tuple[int, int | None], Path]:
        """The file of each draw and fold."""
        return {
            (draw, fold): self.folder / f"head-{draw}{'' if fold is None else f'-fold-{fold}'}.safetensors"
            for draw in range(self.settings.repeats)
            for fold in (range(self.folds) if self.folds else [None])
        }

    @property
    def head_files(self) -> list[Path]:
        return list(self.heads.values())

    def predictions_file(self, target: Target) -> Path:
        key, marks = self._with_folds(target.key(self.classes), target.images), self.evaluation.task.cell_marks
        return self.folder / f"target-{(hash_json([key, marks]) if marks else key)[:16]}.safetensors"

    @cached_property
    def refits(self) -> int:
        """How many resamples of its training images its first head is fitted on again."""
        is_few = self.settings.is_fitted and self.source.size(None) < FEW_TRAINING_IMAGES
        return self.run.study.experiment.settings.verdict.refits if is_few else 0

    @cached_property
    def refitted_on(self) -> Images:
        return self.fitted_on(*next(iter(self.heads)))

    @cached_property
    def refits_files(self) -> dict[Target, Path]:
        """Under folds, the source's own domains have none: a factor on their variance stands for them."""
        targets = [target for target in self.targets if not self.folds or target.setting(self.source) == "OOD"]
        if not (self.refits and targets):
            return {}
        drawn = [self.refits, hash_array(first_rows(self.source.train.groups)), *self.evaluation.task.refit_marks]
        return {
            target: self.folder / f"refits-{hash_json([target.key(self.classes), drawn])[:16]}.safetensors"
            for target in targets
        }

    @property
    def anomalies(self) -> dict[str, Images]:
        return self.evaluation.anomalies_for[self.source]

    def anomalies_file(self, anomalies: Images) -> Path:
        key = hash_json([self.source.test.fingerprint, anomalies.fingerprint])
        return self.folder / f"anomalies-{self._with_folds(key, anomalies)[:16]}.safetensors"

    @cached_property
    def outputs(self) -> list[Path]:
        """The files that it writes."""
        scored = [*map(self.predictions_file, self.targets), *map(self.anomalies_file, self.anomalies.values())]
        return [*self.head_files, *self.refits_files.values(), *scored]

    def images_behind(self, files: Container[Path]) -> Iterator[Images]:
        """Those whose features go into any of its outputs that are among `files`."""
        for head, file in self.heads.items():
            yield from self.training_parts(*head) if file in files else ()
        yield from (target.images for target in self.targets if self.predictions_file(target) in files)
        if refitted := [target.images for target, file in self.refits_files.items() if file in files]:
            yield from (*self.training_parts(*next(iter(self.heads))), *refitted)
        for anomalies in self.anomalies.values():
            yield from (self.source.test, anomalies) if self.anomalies_file(anomalies) in files else ()

    def training_parts(self, draw: int, fold: int | None) -> list[Images]:
        """The images whose features a head needs. Without shots, they are the manifest's parts, which probes share."""
        if not self.settings.is_fitted:
            return []
        return [self.fitted_on(draw, fold)] if self.settings.shots else list(self.source.parts("train").values())

    def has(self, file: Path) -> bool:
        """Whether one of its outputs is on disk, and sound."""
        return is_sound(file, read_arrays, "head" if file.name.startswith("head-") else "predictions")


def probes_of(run: Run, stand_in: Weights | None = None) -> list[Probe]:
    evaluations = run.study.data.evaluations
    names = evaluations_of(run.arm, stand_in.card if stand_in else run.card()) if evaluations else []
    return [
        Probe(run, evaluations[name], source, run.features(name, stand_in))
        for name in names
        for source in evaluations[name].sources
    ]


def awaited_files(probes: Iterable[Probe], *, everything: bool = False) -> set[Path]:
    """The outputs that are missing or damaged, or else `everything`."""
    return {file for probe in probes for file in probe.outputs if everything or not probe.has(file)}


def features_behind(probes: Iterable[Probe], files: Container[Path]) -> list[Wanted]:
    """The features that go into `files`, in families that can share forward passes."""
    wanted: dict[Request, list[Images]] = {}
    for probe in probes:
        if probe.features.requests and (images := list(probe.images_behind(files))):
            for request in probe.features.requests:
                wanted.setdefault(request, []).extend(images)
    return families(wanted)


def classifier_classes(run: Run, card: ModelCard) -> list[str]:
    """The names of the pretrained classifier's outputs."""
    if not card.num_classes:
        raise UserError("probe kind none needs a classifier, and these weights have none")
    classes = card.classes
    if dataset := run.arm.classes_from:
        named = list(run.study.data.manifest(dataset).names_by_id().values())
        # A classifier with these very names knows their order best, unless they were only taken for ImageNet's.
        if classes is None or sorted(classes) != sorted(named) or card.has_imagenet_names:
            classes = named
    if classes is None or len(classes) != card.num_classes:
        raise UserError(f"set classes_from to a dataset with the classifier's {card.num_classes} classes")
    return classes
