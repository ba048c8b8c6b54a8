"""A study's datasets, and which of their images may be trained on."""

from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from anchorprobe.config.arms import Feeder
from anchorprobe.config.experiment import Experiment, dataset_mentions
from anchorprobe.config.settings import EvaluationSettings
from anchorprobe.study.data.evaluations import Evaluation
from anchorprobe.study.data.resolving import resolve_evaluation
from anchorprobe_core.backbones.seen import Feed
from anchorprobe_core.data.groups.linking import Grouping, group_across
from anchorprobe_core.data.load import load_manifest
from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.errors import UserError, located, unknown
from anchorprobe_core.storage.hashes import among, find_rows


class Data:
    """Each dataset is opened on first use. No model is given a test image of its own, or of those `guarded`."""

    def __init__(self, experiment: Experiment, memory: Path, guarded: Iterable[str]) -> None:
        self._experiment, self.memory, self._guarded = experiment, memory, list(guarded)
        self.manifest = cache(self._manifest)
        self._grouping = cache(self._group_across)
        self._training_set = cache(self._without_tests)

    def open(self) -> tuple[list[Manifest], dict[str, Evaluation]]:
        """All that is in use, so that its faults come before any work."""
        return self.manifests, self.evaluations

    def _manifest(self, name: str) -> Manifest:
        datasets = self._experiment.datasets
        if name not in datasets:
            raise UserError(unknown("dataset", name, datasets))
        with located(f"datasets.{name}"):
            same_name_is_copy = self._same_name_is_copy(name)
            traits = dict.fromkeys(column for one in self._evaluations_of(name) for column in one.subgroups)
            return load_manifest(name, datasets[name], self.memory, self.manifest, same_name_is_copy, traits)

    def _evaluations_of(self, dataset: str) -> list[EvaluationSettings]:
        every = self._experiment.settings.evaluations.values()
        return [one for one in every if dataset in (one.dataset, *one.target_datasets)]

    def _same_name_is_copy(self, dataset: str) -> bool | None:
        """A dataset has one grouping, so `true` in any of its evaluations wins."""
        told = {one.same_name_is_copy for one in self._evaluations_of(dataset)}
        return any(told) if told - {None} else None

    def grouping(self, datasets: Iterable[str], same_name_is_copy: bool | None = None) -> Grouping:
        """Of the images of several datasets together."""
        return self._grouping(tuple(sorted(set(datasets))), same_name_is_copy)

    def _group_across(self, datasets: tuple[str, ...], same_name_is_copy: bool | None) -> Grouping:
        return group_across(list(map(self.manifest, datasets)), same_name_is_copy, self.memory)

    @cached_property
    def manifests(self) -> list[Manifest]:
        """Of the datasets in use."""
        with located(self._experiment.path):
            return [self.manifest(name) for name in dict.fromkeys(n for _, n in dataset_mentions(self._experiment))]

    @cached_property
    def evaluations(self) -> dict[str, Evaluation]:
        experiment = self._experiment
        with located(experiment.path):
            return {
                name: resolve_evaluation(name, settings, self, [arm.probes[name] for arm in experiment.arms.values()])
                for name, settings in experiment.settings.evaluations.items()
            }

    def fingerprints(self) -> list[str]:
        """They change with any image in use, or its class."""
        return [images.fingerprint for manifest in self.manifests for images in manifest.parts.values()]

    def train_split(self, feeder: Feeder) -> Images:
        return Images.pool(list(self._train_parts(feeder.dataset, feeder.domains).values()))

    def training_images(self, feeder: Feeder) -> Images:
        """Its `train_split`, without scored files, and without the groups that a made split scores."""
        return self._training_set(feeder.dataset, tuple(feeder.domains or ()))[0]

    def feeds(self, feeder: Feeder) -> tuple[Feed, ...]:
        """What each domain gives to `training_images`."""
        return self._training_set(feeder.dataset, tuple(feeder.domains or ()))[1]

    def validation_images(self, feeder: Feeder) -> Images | None:
        manifest = self.manifest(feeder.dataset)
        domains = manifest.domains_meant(feeder.domains or (), "train")
        watched = (manifest.parts.get((domain, "val"), manifest.parts.get((domain, "test"))) for domain in domains)
        present = [part for part in watched if part is not None]
        return Images.pool(present) if present else None

    def _train_parts(self, dataset: str, domains: Iterable[str] | None) -> dict[str, Images]:
        manifest = self.manifest(dataset)
        return {name: manifest.part(name, "train") for name in manifest.domains_meant(domains or (), "train")}

    def _without_tests(self, dataset: str, domains: tuple[str, ...]) -> tuple[Images, tuple[Feed, ...]]:
        parts = self._train_parts(dataset, domains)
        tests = [self.manifest(name).test_hashes for name in {dataset, *self._guarded}]
        scored = [part.hashes for evaluation in self.evaluations.values() for part in evaluation.held_out]
        images = Images.pool(list(parts.values()))
        is_scored = find_rows(np.concatenate([*tests, *scored]), images.hashes) >= 0
        images = self.manifest(dataset).for_drawing(images.take(~is_scored & ~self._in_made_tests(dataset, images)))
        if not len(images):
            raise UserError(f'every training image of "{dataset}" is also a test image of this experiment')
        given = {name: part.pictures[among(images.pictures, part.pictures)] for name, part in parts.items()}
        return images, tuple(Feed(f'{name} of "{dataset}"', pictures) for name, pictures in given.items())

    def _in_made_tests(self, dataset: str, images: Images) -> np.ndarray:
        """Flags [N] of the `images` of `dataset` whose group a made split scores."""
        evaluated = {dataset, *(one.dataset for one in self._experiment.settings.evaluations.values())}
        flags = np.zeros(len(images), bool)
        for manifest in map(self.manifest, sorted(evaluated)):
            if len(manifest.made_tests):
                group = self.grouping([dataset, manifest.name]).group
                flags |= np.isin(group(images.groups), group(manifest.made_tests))
        return flags
