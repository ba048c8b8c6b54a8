"""The checkpoint that an arm takes from a training: its end or a snapshot, perhaps blended with its start."""

from dataclasses import dataclass
from pathlib import Path

from anchorprobe_core.backbones.checkpoint import MODEL_FILE, is_whole, weights_hash
from anchorprobe_core.storage.damage import is_sound
from pretrain.training import Training


@dataclass(frozen=True)
class Derived:
    training: Training
    step: int
    blend: float
    """The share of the trained weights."""

    @property
    def source(self) -> Path:
        return self.training.weights_at(self.step)

    @property
    def file(self) -> Path:
        """A blend is named by the weights that it is made from, so ask only once they exist."""
        if self.blend == 1:
            return self.source
        made_from = weights_hash(self.source, self.training.memory)
        return self.training.folder / f"blend-{self.blend}-{made_from[:12]}" / MODEL_FILE

    @property
    def exists(self) -> bool:
        if not self.training.finished or self.training.lacks_snapshot(self.step):
            return False
        memory = self.training.memory
        return self.blend == 1 or (is_sound(self.source, weights_hash, memory) and is_whole(self.file, memory))

    @property
    def is_done(self) -> bool:
        return self.training.is_done and self.exists
