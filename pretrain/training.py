"""One pretraining run: its inputs, its length and its place on disk."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from anchorprobe_core.backbones.checkpoint import (
    MODEL_FILE,
    ModelCard,
    damaged_beside,
    is_whole,
    read_card,
    weights_hash,
)
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.backbones.seen import Feed
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels.depth import SIXTEEN_BITS, PixelRange
from anchorprobe_core.data.pixels.store import PixelCache
from anchorprobe_core.data.sampling import stratified
from anchorprobe_core.errors import UserError
from anchorprobe_core.spec import Correction, Spec
from anchorprobe_core.storage.hashes import hash_json
from pretrain.settings import PretrainSettings

RUN_FOLDERS = "*-seed*"
"""Matches what `Training.folder_of` names, and no import."""
_ROWS_BY_ID = "it took the rows of the classifier that it started from in text order (0, 1, 10, 2), and not by id"
_NO_RANGE = "it divided its 16-bit images by 257, though they fill only a part of that range"


@dataclass(frozen=True, eq=False)
class Training:
    """A recipe at one seed, with its images."""

    recipe: PretrainSettings
    seed: int
    train: Images
    validation: Images | None
    classes: list[str]
    class_ids: list[int]
    """Of each of `classes`."""
    feeds: tuple[Feed, ...]
    """`train`, by domain."""
    parent: Path
    init: Path | None
    """The checkpoint to start from, which may not be imported yet."""
    memory: Path
    """Where hashes are remembered."""
    pixel_cache: PixelCache
    factory: Factory | None = None
    kept: frozenset[float] = frozenset()
    """The shares of the run at which any arm wants a snapshot."""
    pixel_range: PixelRange | None = None

    @cached_property
    def identity(self) -> str:
        """Equal for runs that share a folder. Unlike the folder, it is known before `init` exists."""
        start = [str(self.init), self._ranks] if self.init else None
        return hash_json(
            [self.recipe.key(), self.train.fingerprint, self.classes, start, self.seed, *self._range_marks]
        )

    @property
    def awaits_init(self) -> bool:
        return self.init is not None and not is_whole(self.init, self.memory)

    @cached_property
    def spec(self) -> Spec:
        """All that decides the weights, but the seed. A change to what a seeded run computes needs a `Correction`."""
        start = None
        if self.init:
            start = hash_json([weights_hash(self.init, self.memory), read_card(self.init).preprocessing.model_dump()])
        parts = {"recipe": self.recipe, "images": self.train.fingerprint, "classes": self.classes, "start": start}
        corrections = [Correction([self.classifier_rows], _ROWS_BY_ID)] if self.classifier_rows else []
        return Spec(parts, corrections + ([Correction(self._range_marks, _NO_RANGE)] if self._range_marks else []))

    @property
    def _range_marks(self) -> list[float]:
        return [] if self.pixel_range in (None, SIXTEEN_BITS) else [float(value) for value in self.pixel_range or ()]

    @property
    def folder(self) -> Path:
        """A changed recipe has another, so it neither resumes nor harms an old run."""
        return self.folder_of(self.spec.key)

    def folder_of(self, key: str) -> Path:
        return self.parent / f"{self.recipe.variant()}-seed{self.seed}-{key[:12]}"

    @cached_property
    def _ranks(self) -> list[int]:
        rank = {class_id: place for place, class_id in enumerate(sorted(self.class_ids))}
        return [rank[class_id] for class_id in self.class_ids]

    @cached_property
    def classifier_rows(self) -> list[int] | None:
        """For each class, its row in a classifier of `init` that is in the order of the ids; None if none moves."""
        if self.init is None or self._ranks == sorted(self._ranks):
            return None
        card = read_card(self.init)
        return self._ranks if self.fits(card) and card.classes != self.classes else None

    def fits(self, start: ModelCard) -> bool:
        """Whether that model's classifier is for these classes, in their order or in that of their ids."""
        by_id = [name for _, name in sorted(zip(self._ranks, self.classes, strict=True))]
        return start.num_classes == len(self.classes) and start.classes in (None, self.classes, by_id)

    @property
    def finished(self) -> bool:
        return not self.awaits_init and (self.folder / MODEL_FILE).exists()

    @property
    def is_done(self) -> bool:
        """Finished, with nothing beside its weights that must be made again."""
        return self.finished and not damaged_beside(self.folder / MODEL_FILE)

    @property
    def steps_per_epoch(self) -> int:
        return len(self.train) // self.recipe.batch_size

    @property
    def steps(self) -> int:
        return self.recipe.steps or (self.recipe.epochs or 0) * self.steps_per_epoch

    def step_at(self, share: float) -> int:
        return round(share * self.steps)

    @cached_property
    def snapshot_steps(self) -> set[int]:
        return set(map(self.step_at, self.kept)) - {self.steps}

    def weights_at(self, step: int) -> Path:
        return (self.folder if step == self.steps else self.folder / f"step-{step:09d}") / MODEL_FILE

    def lacks_snapshot(self, step: int) -> bool:
        return step < self.steps and not is_whole(self.weights_at(step), self.memory)

    @property
    def wrong_labels(self) -> int:
        return round(self.recipe.label_noise * len(self.train))

    @cached_property
    def reference_set(self) -> Images:
        size = self.recipe.masking and self.recipe.masking.reference_set_size
        if not size:
            return self.train
        distinct = self.train.distinct()
        return distinct.take(stratified(distinct, size, self.seed, 3))

    def learning_rate(self, step: int) -> float:
        """Linear warm-up, then a cosine or the schedule. A function of the step alone, so nothing needs restoring."""
        recipe, warmup = self.recipe, round(self.recipe.warmup * self.steps)
        rate = recipe.learning_rate
        if schedule := recipe.schedule:
            rate *= schedule.gamma ** sum(step >= self.step_at(share) for share in schedule.milestones)
        if step < warmup:
            return rate * (step + 1) / warmup
        if schedule:
            return rate
        left = (1 + math.cos(math.pi * (step - warmup) / (self.steps - warmup))) / 2
        return recipe.min_learning_rate + left * (recipe.learning_rate - recipe.min_learning_rate)

    def check(self, processes: int) -> None:
        recipe, passes = self.recipe, processes * self.recipe.accumulate
        if not self.steps_per_epoch:
            raise UserError(f"pretrain.batch_size is {recipe.batch_size}, but there are only {len(self.train)} images")
        if len(self.classes) < 2:
            raise UserError("training needs labelled images of at least two classes")
        sharing = f"{processes} process(es) x accumulate {recipe.accumulate}"
        if recipe.batch_size % passes:
            raise UserError(f"batch_size {recipe.batch_size} does not divide among {sharing}")
        if (recipe.augmentation.mixup or recipe.augmentation.cutmix) and recipe.batch_size % (2 * passes):
            raise UserError(f"mixup needs an even share of batch_size {recipe.batch_size} for {sharing}")
        size = recipe.masking and recipe.masking.reference_set_size
        if size and size > (distinct := len(self.train.distinct())):
            raise UserError(f"reference_set_size is {size}, but there are {distinct} distinct images")
