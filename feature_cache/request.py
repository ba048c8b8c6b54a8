"""What features are asked for, and the content key that they are stored under."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from anchorprobe_core.backbones.checkpoint import ModelCard, References
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.hashes import hash_json
from feature_cache.settings import READOUT, FeatureSettings
from feature_cache.store import OpenStore, Store

EXTRACTOR_VERSION = 1
"""Raise this with any change that alters the features of an image."""


class Reader(Protocol):
    """Gives those of `columns` that there are, as float32, with a row for each image. Tokens come `Streamed`."""

    def __call__(self, images: Images, /, *columns: str) -> dict[str, np.ndarray]: ...


class Features(Protocol):
    """What heads are fitted on and scored with, wherever it comes from."""

    @property
    def key(self) -> dict[str, Any]:
        """Everything that an image's features depend on, besides its pixels."""

    @property
    def views(self) -> bool:
        """Whether each reference's own are there too."""

    @property
    def passes(self) -> int | None:
        """For each image, if that is known."""

    @property
    def requests(self) -> Sequence["Request"]:
        """What must be extracted for them."""

    def reader(self) -> Reader: ...


@dataclass(frozen=True, eq=False)
class Request:
    """The features of one checkpoint under one choice of settings, for whatever images."""

    checkpoint: Path
    card: ModelCard
    weights_hash: str
    references: References | None
    settings: FeatureSettings
    cache_dir: Path
    factory: Factory | None = None

    def __post_init__(self) -> None:
        if self.references is None:
            return
        geometry = self.card.preprocessing.ranged(None).geometry()
        if _without(self.references.geometry, "pixel_range") != geometry:
            raise UserError(
                f"the bank has another resolution or crop ({self.references.geometry}) than the model "
                f"({geometry}); name a train split in features.references.bank"
            )
        chosen, size = self.settings.references, len(self.references)
        if self.references.only_for not in (None, chosen.choice):
            raise UserError(
                f"this export holds only its {self.references.only_for}; for {chosen.choice}, name a train split in "
                "features.references.bank"
            )
        usable = size if chosen.is_shared else size - 1  # An image may be in the bank, and is never its own reference.
        if chosen.passes > usable:
            raise UserError(
                f"references.count is {chosen.count}, but a bank of {size} images "
                f"gives the {chosen.protocol} protocol at most {usable}; lower it, or name a train split in "
                "features.references.bank"
            )

    @property
    def passes(self) -> int:
        return self.settings.references.passes if self.references else 1

    @property
    def views(self) -> bool:
        return self.settings.views and self.references is not None

    @property
    def requests(self) -> tuple["Request"]:
        return (self,)

    @cached_property
    def key(self) -> dict[str, Any]:
        key = {
            "extractor": EXTRACTOR_VERSION,
            "weights": self.weights_hash,
            "preprocessing": self.card.preprocessing.model_dump(mode="json"),
            **self.settings.model_dump(include={"pooling", "last_blocks", "precision", "storage"}),
            **_without(self.settings.key(), "references", "views"),
        }
        if self.references:
            chosen = self.settings.references
            key |= chosen.model_dump(include={"protocol", "seed"}) | _without(chosen.key(), "count", "bank")
            key |= {"bank": self.references.fingerprint, "count": self.passes, "views": self.views}
        return key

    @cached_property
    def family(self) -> str:
        """Equal for requests that can share passes: of one model, with references that are prefixes of one sequence."""
        nested = () if self.key.get("protocol") == "diverse" else ("count",)
        return hash_json(_without(self.key, "storage", "views", *READOUT, *nested))

    @cached_property
    def store(self) -> Store:
        return Store(self.cache_dir / "features" / hash_json(self.key))

    def reader(self) -> Reader:
        """For what is in the store now."""
        opened = OpenStore(self.store)
        if self.settings.has_tokens:
            return lambda images, *columns: opened.streamed(images.hashes, *columns)
        return lambda images, *columns: opened.read(images.hashes, *columns)


def _without(key: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in key.items() if name not in names}
