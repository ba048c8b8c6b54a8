"""A run of fixed weights from elsewhere."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from anchorprobe.config.arms import Arm
from anchorprobe.config.origins import Imported
from anchorprobe.study.earlier_imports import has_guessed_mean
from anchorprobe.study.models.checkpointed import CheckpointedRun
from anchorprobe.study.models.imports import Import
from anchorprobe.study.models.run import Trial, Weights
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.seen import Seen
from anchorprobe_core.errors import UserError, run_first

if TYPE_CHECKING:
    from anchorprobe.study.study import Study


class ImportedRun(CheckpointedRun):
    tried_before = ("import", "extract")

    def __init__(self, study: "Study", arm: Arm, seed: int, origin: Imported) -> None:
        super().__init__(study, arm, seed)
        self._import = Import(study, arm, origin.weights)

    @property
    def imports(self) -> Import:
        return self._import

    @property
    def identity(self) -> str:
        return str(self.imports.file)

    @property
    def _image_size(self) -> int | None:
        return self.imports.settings.image_size

    def _final_weights(self) -> Path | None:
        return self.imports.file if self.has_checkpoint else None

    @property
    def has_checkpoint(self) -> bool:
        return self.imports.exists

    def checkpoint(self) -> Path:
        if not self.has_checkpoint:
            raise UserError(f"it is not imported yet; {run_first('import')}")
        return self.imports.file

    def trial(self, processes: int) -> Trial | None:
        weights = self.imports.preview()
        return Trial(weights) if weights else None

    def guess(self) -> Weights | None:
        return self.imports.guess()

    def seen(self) -> Seen:
        """Seeds that were trained elsewhere may have had other images, and all are scored on those that none had."""
        if not self.is_seeded:
            return self.imports.seen()
        runs = self.study.runs_of(self.arm, self.study.most_seeds(self.arm))
        return Seen.by_any([run.imports.seen() for run in runs if run.imports])

    def warnings(self, card: ModelCard | None) -> Iterator[str]:
        yield from super().warnings(card)
        if card and has_guessed_mean(card):
            yield (
                f"{self.arm.model}: it keeps the mean {list(card.preprocessing.mean)} that an earlier release "
                "guessed. If it is from DINO, MAE, MoCo or DeiT, that is wrong: set mean and std to ImageNet's"
            )
        if random := card and card.origin.get("random"):
            yield f"{self.arm.model}: the factory leaves weights to chance, which are drawn with seed 0: {random}"
