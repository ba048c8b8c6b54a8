"""Where a run's text tower is. An anchored or fine-tuned model has that of the weights it started from."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from anchorprobe.study.earlier_imports import text_tower_of_0_1
from anchorprobe.study.models.run import Run
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.errors import UserError


class TextTower(NamedTuple):
    name: str
    """On the hub, with its commit; or a folder."""
    files: str | None
    """A hash of the folder's content."""

    @property
    def key(self) -> str:
        return self.files or self.name

    def folder(self) -> Path:
        from anchorprobe_core.backbones.importers.hub import folder_of
        from anchorprobe_core.backbones.text import hash_of_folder

        path = Path(self.name).expanduser()
        if self.files is None and not path.exists():
            return folder_of(self.name)
        path = path.parent if path.is_file() else path
        if self.files and (not path.is_dir() or hash_of_folder(path) != self.files):
            raise UserError(f'its text tower was in "{path}", which is gone or has changed')
        return path

    def require_readable(self, texts: Sequence[Sequence[str]]) -> None:
        from anchorprobe_core.backbones.text import tokenised

        tokenised(self.folder(), texts)

    def embedded(self, texts: Sequence[Sequence[str]]) -> tuple[np.ndarray, float]:
        from anchorprobe_core.backbones.text import embedded
        from anchorprobe_core.runtime.devices import chosen_device

        return embedded(self.folder(), texts, chosen_device())


def recorded_tower(card: ModelCard) -> TextTower | None:
    if record := card.origin.get("text_tower", text_tower_of_0_1(card)):
        return TextTower(card.origin.get("commit", record["name"]), record["files"])
    return None


def text_tower_of(run: Run, card: ModelCard) -> TextTower:
    """A folder may have moved since its import, and the config knows where to."""
    tower, path = recorded_tower(card), run.imports and run.imports.settings.path
    assert tower is not None
    return tower._replace(name=str(path)) if path and (path / "config.json").exists() else tower
