"""What a study may ask of any run, wherever its features come from."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from anchorprobe.config.arms import Arm
from anchorprobe.study.models.joins import Use
from anchorprobe_core.backbones.checkpoint import REFERENCES_FILE, ModelCard, References, read_card, weights_hash
from anchorprobe_core.backbones.seen import Seen
from anchorprobe_core.errors import UserError, located
from feature_cache.request import Features, Request
from pretrain.training import Training

if TYPE_CHECKING:
    from anchorprobe.study.models.imports import Import
    from anchorprobe.study.study import Study
    from anchorprobe_core.backbones.backbone import Backbone

_NO_MODEL = "its features are precomputed, so it has no model"


@dataclass(frozen=True, eq=False)
class Weights:
    """A checkpoint, as far as the keys of its features depend on it."""

    file: Path
    card: ModelCard
    hash: str
    references: References | None
    """Those that were saved with it."""

    @classmethod
    def read(cls, file: Path, memory: Path) -> "Weights":
        card, beside = read_card(file), file.with_name(REFERENCES_FILE)
        references = References.read(beside) if card.anchored and beside.exists() else None
        return cls(file, card, weights_hash(file, memory), references)


class Trial(NamedTuple):
    """A run's model as it will be."""

    weights: Weights
    """A stand-in, for asking what the real ones will need."""
    learner: "Backbone | None" = None
    """The model as it is trained, if it is."""


class Run(ABC):
    """One arm at one seed. Where a method has a body here, that is the answer of a run without a model."""

    tried_before: ClassVar[tuple[str, ...]]
    """The stages that are the first to meet its faults."""

    def __init__(self, study: "Study", arm: Arm, seed: int) -> None:
        self.study, self.arm, self.seed, self.is_seeded = study, arm, seed, arm.origin.is_seeded

    def __str__(self) -> str:
        return f"{self.arm.name}, seed {self.seed}" if self.is_seeded else self.arm.name

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """An error inside is one of its entry in the config."""
        with located(self.study.experiment.path), located(f"models.{self.arm.name}"):
            yield

    @property
    @abstractmethod
    def identity(self) -> str:
        """Equal for runs that have one origin, whether their weights exist yet or not."""

    @property
    def content(self) -> Hashable:
        """Equal for two seeds that are in truth one model."""
        return self.identity

    def sharing(self) -> Hashable:
        """Equal for runs that could share features."""
        return self.identity

    @abstractmethod
    def trial(self, processes: int) -> Trial | None:
        """Find its faults without storing anything. None if there is no model to try, or it needs a download."""

    def guess(self) -> Weights | None:
        """A stand-in for weights that need a download, as far as their name tells."""
        return None

    # Its features

    @abstractmethod
    def features(self, evaluation: str, stand_in: Weights | None = None) -> Features:
        """With `stand_in`, as they would be if those were its weights."""

    @abstractmethod
    def features_of(self, use: Use, evaluation: str | None) -> Features:
        """For images that need not be in any evaluation."""

    def may_share_pixels(self, request: Request) -> bool:
        """Whether it has passes of its own over images that are resized as for `request`."""
        return False

    def unsaved_banks(self, features: Features) -> dict[Path, References]:
        """Those that `features` depend on, by where they belong."""
        return {}

    # Its model

    @property
    def imports(self) -> "Import | None":
        """The weights from elsewhere that it is, or that it starts from."""
        return None

    @property
    def trainings(self) -> list[Training]:
        return []

    @property
    def has_checkpoint(self) -> bool:
        return False

    def checkpoint(self) -> Path:
        raise UserError(_NO_MODEL)

    def request(self, evaluation: str | None, stand_in: Weights | None = None) -> Request:
        """Its features, for what needs the model behind them."""
        raise UserError(_NO_MODEL)

    def card(self) -> ModelCard | None:
        return None

    def seen(self) -> Seen:
        """By its weights, whether they exist yet or not. It is the same at every seed."""
        return Seen()

    def seen_in(self, evaluation: str, card: ModelCard | None) -> Seen:
        """By its weights and its bank."""
        return self.seen()

    # For the reader. `card` is None where the model is not known yet.

    @abstractmethod
    def choices(self, card: ModelCard | None) -> Iterator[str]:
        """What was decided for the user. It is the same at every seed."""

    def warnings(self, card: ModelCard | None) -> Iterator[str]:
        yield from ()

    @abstractmethod
    def provenance(self) -> dict[str, Any]:
        """What it was made from, as that was stored."""
