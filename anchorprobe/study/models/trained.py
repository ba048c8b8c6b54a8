"""A run that is pretrained here."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from anchorprobe.config.arms import Arm
from anchorprobe.config.experiment import Experiment
from anchorprobe.config.origins import Trained
from anchorprobe.study.models.checkpointed import CheckpointedRun
from anchorprobe.study.models.imports import Import
from anchorprobe.study.models.run import Trial, Weights
from anchorprobe_core.backbones.checkpoint import ModelCard, damaged_beside, read_card, weights_hash
from anchorprobe_core.backbones.seen import Seen
from anchorprobe_core.errors import UserError, listing, located, run_first
from anchorprobe_core.storage.damage import is_sound
from pretrain.derived import Derived
from pretrain.training import Training

if TYPE_CHECKING:
    from anchorprobe.study.study import Study


class TrainedRun(CheckpointedRun):
    tried_before = ("pretrain",)

    def __init__(self, study: "Study", arm: Arm, seed: int, origin: Trained) -> None:
        super().__init__(study, arm, seed)
        self.origin, self.recipe = origin, origin.recipe

    @cached_property
    def training(self) -> Training:
        study, recipe = self.study, self.recipe
        data, manifest = study.data, study.data.manifest(recipe.dataset)
        if manifest.task != "classes":
            raise UserError(
                f'pretrain.dataset: the task of "{manifest.name}" is {manifest.task}, and pretraining needs one class '
                "for each image, since its loss and its masking are those of a softmax; pretrain on other data"
            )
        with located("pretrain.domains"):
            train = data.training_images(recipe)
        classes, snapshots = manifest.classes_of(train), study.once(_snapshots, study.experiment)
        return Training(
            recipe=recipe,
            seed=self.seed,
            train=train,
            validation=data.validation_images(recipe),
            classes=classes,
            class_ids=[manifest.class_ids[name] for name in classes],
            feeds=data.feeds(recipe),
            parent=study.experiment.checkpoint_dir,
            init=self.imports.file if self.imports else None,
            memory=study.memory,
            pixel_cache=study.pixels(is_shared=len(snapshots) * len(study.experiment.settings.every_seed) > 1),
            factory=self.arm.factory,
            pixel_range=manifest.pixel_range,
            kept=frozenset(snapshots[_twins(self.origin)]),
        )

    @property
    def trainings(self) -> list[Training]:
        return [self.training]

    @cached_property
    def derived(self) -> Derived:
        return Derived(self.training, self.training.step_at(self.origin.snapshot), self.origin.blend)

    @property
    def imports(self) -> Import | None:
        return self.study.once(_start_of, self.study, self.arm)

    @property
    def identity(self) -> str:
        return self.training.identity

    @property
    def _image_size(self) -> int | None:
        return self.recipe.image_size

    def _final_weights(self) -> Path | None:
        return self.training.weights_at(self.training.steps) if self.training.finished else None

    @property
    def has_checkpoint(self) -> bool:
        return self.derived.exists

    def checkpoint(self) -> Path:
        if not self.has_checkpoint:
            raise UserError(f"it is not pretrained yet; {run_first('pretrain')}")
        return self.derived.file

    def weights(self) -> Weights:
        file = self.checkpoint()
        if not is_sound(file, weights_hash, self.study.memory):
            raise UserError(f"{file} is damaged; restore it from a backup, or delete it to train again")
        if damaged := damaged_beside(file):
            raise UserError(f"{damaged[0]} is damaged; {run_first('pretrain')}")
        return self.study.weights_in(file)

    def trial(self, processes: int) -> Trial | None:
        if self.has_checkpoint:  # Only a file beside its weights is made again.
            return None
        from pretrain.trial import check_recipe, tried

        check_recipe(self.training, processes)
        start = self.imports.preview() if self.imports else None
        if self.imports and start is None:
            return None
        card, references, learner = tried(self.derived, start.card if start else None, processes)
        return Trial(Weights(Path(), card, f"{self.derived.step} {self.derived.blend}", references), learner)

    def _is_anchored(self, card: ModelCard | None) -> bool:
        return self.recipe.anchoring is not None

    def seen(self) -> Seen:
        before = self.imports.seen() if self.imports else Seen()
        return self.study.once(Seen.trained_on, before, self.study.data.feeds(self.recipe))

    def choices(self, card: ModelCard | None) -> Iterator[str]:
        yield from super().choices(card)
        if card and self.origin.snapshot < 1:
            yield f"its snapshot is at step {self.derived.step:,} of {self.training.steps:,}"
        if card and self.origin.blend < 1:
            yield "a blend mixes batch norm's statistics too, and leaves a new classifier as it was trained"

    def warnings(self, card: ModelCard | None) -> Iterator[str]:
        yield from super().warnings(card)
        training, name, snapshot = self.training, f"{self.arm.model}, seed {self.seed}", self.origin.snapshot
        asked = {*self.recipe.keep_at, snapshot} if training.finished else ()
        if missed := sorted(share for share in asked if training.lacks_snapshot(training.step_at(share))):
            yield (
                f"{name} is finished, and has no snapshot at {listing(missed)}. The run is kept; for a `snapshot` "
                f"there, its first {training.step_at(missed[-1]):,} steps are repeated"
            )
        if snapshot < 1 and self.has_checkpoint and read_card(self.checkpoint()).origin.get("repeated"):
            yield (
                f"{name} has snapshots from a repeat of its first steps, which follows the finished run exactly only "
                "on the CPU, with the same processes, threads and accumulate"
            )


def _start_of(study: "Study", arm: Arm) -> Import | None:
    settings = arm.origin.imports
    return Import(study, arm, settings) if settings else None


def _snapshots(experiment: Experiment) -> dict[str, set[float]]:
    """Whichever arm trains a run keeps them for all that share it."""
    wanted: dict[str, set[float]] = defaultdict(set)
    for origin in (arm.origin for arm in experiment.arms.values()):
        if isinstance(origin, Trained):
            wanted[_twins(origin)] |= {origin.snapshot, *origin.recipe.keep_at}
    return wanted


def _twins(origin: Trained) -> str:
    """Equal for arms that may share their runs."""
    return json.dumps([origin.recipe.key(), origin.imports and origin.imports.name], sort_keys=True)
