"""Where an arm's model comes from, as far as the config says."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from anchorprobe.config.seeded import SEED, filled
from anchorprobe.config.settings import ANY_DATA
from anchorprobe_core.backbones.settings import WeightsSettings
from pretrain.settings import PretrainSettings


class Origin:
    """What the rest of the config needs to know of any."""

    has_model: ClassVar[bool] = True

    @property
    def has_layers(self) -> bool:
        return self.has_model

    @property
    def is_floor(self) -> bool:
        """Whether it only shows what can be had without a network."""
        return self.has_model and not self.has_layers

    @property
    def is_seeded(self) -> bool:
        """Whether each seed has a model of its own. If not, there is one, under seed 0."""
        return bool(self.recipes or self.seeded_names)

    @property
    def seeded_names(self) -> list[str]:
        """Those of its weights or files that hold `{seed}`."""
        return []

    def at(self, seed: int) -> Self:
        """With that in place of `{seed}`."""
        return self

    @property
    def recipes(self) -> list[PretrainSettings]:
        """Of what is trained for it."""
        return []

    @property
    def imports(self) -> WeightsSettings | None:
        """The weights from elsewhere that it is, or that it starts from."""
        return None

    @property
    def named_data(self) -> list[str]:
        """The `<dataset>` or `<dataset>/<domain>` that it names files for."""
        return []

    def resolved(self) -> dict[str, Any]:
        return {"pretrain": None, "weights": None, "precomputed": None, "snapshot": 1.0, "blend": 1.0}


@dataclass(frozen=True, eq=False)
class Trained(Origin):
    recipe: PretrainSettings
    snapshot: float
    blend: float

    @property
    def recipes(self) -> list[PretrainSettings]:
        return [self.recipe]

    @property
    def imports(self) -> WeightsSettings | None:
        return self.recipe.start()

    def resolved(self) -> dict[str, Any]:
        own = {"pretrain": self.recipe.model_dump(mode="json"), "snapshot": self.snapshot, "blend": self.blend}
        return super().resolved() | own


@dataclass(frozen=True, eq=False)
class Imported(Origin):
    weights: WeightsSettings

    @property
    def has_layers(self) -> bool:
        return not self.weights.are_pixels

    @property
    def imports(self) -> WeightsSettings:
        return self.weights

    @property
    def seeded_names(self) -> list[str]:
        return [self.weights.name] if SEED in (self.weights.weights or "") else []

    def at(self, seed: int) -> Self:
        if not self.is_seeded:
            return self
        return replace(self, weights=self.weights.model_copy(update={"weights": filled(self.weights.name, seed)}))

    def resolved(self) -> dict[str, Any]:
        return super().resolved() | {"weights": self.weights.model_dump(mode="json")}


@dataclass(frozen=True, eq=False)
class FeaturesOnly(Origin):
    has_model = False
    files: dict[str, list[Path]]

    @property
    def named_data(self) -> list[str]:
        return [key for key in self.files if key != ANY_DATA]

    @property
    def seeded_names(self) -> list[str]:
        return [str(path) for paths in self.files.values() for path in paths if SEED in str(path)]

    def at(self, seed: int) -> Self:
        return replace(self, files={key: [Path(filled(str(p), seed)) for p in own] for key, own in self.files.items()})

    def resolved(self) -> dict[str, Any]:
        return super().resolved() | {"precomputed": {key: list(map(str, own)) for key, own in self.files.items()}}
