"""Weights from elsewhere, and the name under which our copy of them is kept."""

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchorprobe.config.arms import Arm
from anchorprobe.study.earlier import files_beside
from anchorprobe.study.earlier_imports import faults_of_import
from anchorprobe.study.models.factories import Doubt, doubt_about, stored_answers
from anchorprobe.study.models.run import Weights
from anchorprobe.study.report_files import stored_report
from anchorprobe_core.backbones.checkpoint import MODEL_FILE, is_ours, is_whole, read_card
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.backbones.seen import Seen
from anchorprobe_core.backbones.settings import WeightsSettings, files_of_folder
from anchorprobe_core.storage.damage import is_sound
from anchorprobe_core.storage.hashes import hash_json, remembered_hashes

if TYPE_CHECKING:
    from anchorprobe.study.study import Study


class Import:
    """A hub name is pinned by its first use. Local files count by content, and a factory by what it makes."""

    def __init__(self, study: "Study", arm: Arm, settings: WeightsSettings) -> None:
        self._study, self._arm, self.settings, self.factory = study, arm, settings, arm.factory
        self.name = settings.name

    @cached_property
    def file(self) -> Path:
        """Our copy, whether it exists yet or not."""
        return self._study.pinned.get((self._arm.name, self.name)) or self.place_now()

    @property
    def exists(self) -> bool:
        return is_whole(self.file, self._study.memory)

    def place_now(self) -> Path:
        """It differs from `file` if the user's files have changed meanwhile."""
        key = self._key()
        return self._place(key | {"importer": 2} if self._faults(self._place(key)) else key)

    def _faults(self, file: Path) -> list[str]:
        return list(faults_of_import(read_card(file), self.settings)) if is_sound(file, read_card) else []

    @property
    def faults(self) -> list[str]:
        """Of an earlier release's copy, which this one replaces."""
        return self._faults(self._place(self._key()))

    @property
    def may_guess(self) -> bool:
        """The mean and std, as an earlier release did for the work that this study has on these weights."""
        if self.settings.follow != "timm":
            return False
        reported = stored_report(self._study.experiment.output).get("provenance", {}).get("config")
        return self._place(self._key()).exists() or json.dumps(self.name) in json.dumps(reported)

    def _place(self, key: dict[str, Any]) -> Path:
        return self._study.experiment.checkpoint_dir / f"imported-{hash_json(key)[:12]}" / MODEL_FILE

    def _key(self) -> dict[str, Any]:
        key = self.settings.key()
        if path := self.settings.path:
            names = [str(file.resolve()) for file in _files_of_weights(path)]
            key["weights"] = remembered_hashes(names, self._study.memory / "imports").astype(str).tolist()
        return key | {"factory": self._made_by(self.factory)} if self.factory else key

    def _made_by(self, factory: Factory) -> list[Any]:
        from anchorprobe_core.backbones.factories.fingerprint import fingerprint_of

        factory.known_as = self._study.once(stored_answers, self._study.experiment.checkpoint_dir)
        settings, file = self.settings, self.settings.local_file()
        saved = read_card(file) if file and file.is_file() and is_ours(file) else None
        known = fingerprint_of(factory, saved.completing(settings) if saved else settings)
        return [known.computation, known.preprocessing.model_dump(), None if settings.weights else known.weights]

    def doubt(self) -> Doubt | None:
        """Before it is made: whether a stored import may be of the same factory, under another name."""
        if self.factory is None or self.file.exists():
            return None
        key = self._key()
        computation, *rest = key["factory"]
        if computation in self.factory.known_as.values():
            return None
        return doubt_about(computation, self.settings, lambda other: self._place(key | {"factory": [other, *rest]}))

    def preview(self) -> Weights | None:
        """Our copy, or else the user's own files, read in memory. None if they need a download."""
        if self.exists:
            return self._study.weights_in(self.file)
        return self._study.once(Import._read, self)

    def guess(self) -> Weights | None:
        from anchorprobe_core.backbones.importers.ahead import card_by_name

        return Weights(self.file, card, "", None) if (card := card_by_name(self.settings)) else None

    def __eq__(self, other: object) -> bool:
        """The arms of a sweep share one."""
        return isinstance(other, Import) and self.file == other.file

    def __hash__(self) -> int:
        return hash(self.file)

    def _read(self) -> Weights | None:
        from anchorprobe_core.backbones.importers.load import NeedsDownload, import_model, references_beside

        try:
            card = import_model(self.settings, self.factory, download=False, may_guess=self.may_guess).card
        except NeedsDownload:
            return None
        return Weights(self.file, card, "", references_beside(self.settings) if card.anchored else None)

    def seen(self) -> Seen:
        file = self.file if self.exists else self.settings.local_file()
        return self._study.once(Seen.of, file) if file else Seen()


def _files_of_weights(path: Path) -> list[Path]:
    """All that an importer may read for the user's file or folder."""
    return files_of_folder(path) if path.is_dir() else [path, *files_beside(path)]
