"""The checkpoint format: a folder with the weights and, for an anchored model, a sample of references."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field
from safetensors import SafetensorError, safe_open

from anchorprobe_core.backbones.settings import InputSettings
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.data.sampling import stratified
from anchorprobe_core.errors import require_path
from anchorprobe_core.settings import Settings
from anchorprobe_core.storage.atomic import write_file
from anchorprobe_core.storage.damage import is_damaged, is_sound
from anchorprobe_core.storage.formats import METADATA_KEY, pack_arrays, read_arrays, read_metadata
from anchorprobe_core.storage.hashes import HASH, hash_array, hash_json, remembered_hashes

MODEL_FILE = "model.safetensors"
REFERENCES_FILE = "references.safetensors"
SEEN_FILE = "seen.safetensors"


class ModelCard(Settings):
    """All that is needed to rebuild a model and to feed it. Its defaults stand for what older cards lack."""

    library: Literal["timm", "transformers", "factory", "pixels"] = "timm"
    backbone: str
    """timm's name for the architecture, or else the name of the module's class."""
    backbone_args: dict[str, Any] = Field(default={})
    computation: str | None = None
    """A hash of what a factory's module computes from its weights."""
    stem: list[str] = Field(default=[])
    """The first layers, unless timm names them."""
    small_stem: bool = False
    norm_eps: float | None = None
    num_classes: int = 0
    anchored: bool = False
    preprocessing: Preprocessing
    classes: list[str] | None = None
    origin: dict[str, Any] = Field(default={})
    """The recipe, with its anchoring settings, or the name of the imported weights; and what `noting` adds."""

    @property
    def architecture(self) -> str:
        """In a line. A transformers config is too long for one."""
        return (
            f"{self.backbone} {self.backbone_args}"
            if self.backbone_args and self.library != "transformers"
            else self.backbone
        )

    @property
    def has_imagenet_names(self) -> bool:
        """Whether its classes are the WordNet ids that an importer gives to a 1,000-way classifier."""
        return "recipe" not in self.origin and self.num_classes == 1000 and (self.classes or [""])[0] == "n01440764"

    def completing(self, settings: InputSettings) -> InputSettings:
        """`settings` for these weights, with the arguments and the size that they were saved with."""
        size = settings.image_size or self.preprocessing.image_size
        return settings.model_copy(
            update={"backbone_args": self.backbone_args | settings.backbone_args, "image_size": size}
        )

    def noting(self, *texts: str, under: Literal["choices", "warnings"] = "choices") -> "ModelCard":
        """With more of what was decided for the user in making this model, or of what may be wrong with it."""
        return self.with_origin({under: [*self.origin.get(under, ()), *texts]})

    def with_origin(self, facts: Mapping[str, Any]) -> "ModelCard":
        return self.model_copy(update={"origin": self.origin | dict(facts)})


def write_model(folder: Path, card: ModelCard, weights: Mapping[str, np.ndarray]) -> None:
    write_file(folder / MODEL_FILE, pack_arrays("checkpoint", weights, card.model_dump(mode="json")))


def is_ours(file: Path) -> bool:
    try:
        with safe_open(file, "np") as opened:
            return METADATA_KEY in (opened.metadata() or {})
    except SafetensorError:
        return False


def read_card(file: Path) -> ModelCard:
    return ModelCard(**read_metadata(file, "checkpoint")["header"])


def cards_in(parent: Path, folders: str = "*") -> dict[Path, ModelCard]:
    """Of the checkpoints in the `folders` of `parent`, by folder. Those that do not open are left out."""
    files = sorted(parent.glob(f"{folders}/{MODEL_FILE}"))
    return {file.parent: read_card(file) for file in files if is_sound(file, read_card)}


def weights_hash(file: Path, memory: Path) -> str:
    """A hash of what the model computes: its tensors and architecture, not where it came from."""
    return remembered_hashes([str(require_path(file, "file").resolve())], memory / "weights", _hash)[0].decode()


def _hash(file: str) -> str:
    arrays, header = read_arrays(Path(file), "checkpoint")
    tensors = {name: hash_array(array) for name, array in arrays.items()}
    aside = {"origin", "classes", "preprocessing", "stem"}
    return hash_json([tensors, ModelCard(**header).model_dump(mode="json", exclude=aside, exclude_defaults=True)])


def is_whole(file: Path, memory: Path) -> bool:
    """Whether the weights are there, and neither they nor a file that travels with them is damaged."""
    return is_sound(file, weights_hash, memory) and not damaged_beside(file)


def damaged_beside(file: Path) -> list[Path]:
    kinds = {file.with_name(REFERENCES_FILE): "references", file.with_name(SEEN_FILE): "seen"}
    return [path for path, kind in kinds.items() if is_damaged(path, read_arrays, kind)]


@dataclass(frozen=True)
class References:
    """Distinct training images as uint8 `pixels` [N, H, W, 3], with their content `hashes` [N]."""

    pixels: np.ndarray
    hashes: np.ndarray
    geometry: dict[str, Any]
    only_for: str | None = None
    """In an export, the one choice of references that they are enough for."""

    @classmethod
    def sample(cls, images: Images, preprocessing: Preprocessing, size: int, seed: int) -> "References":
        images = images.distinct()
        rows = stratified(images, size, seed, 2)
        return cls(preprocessing.pixels(images, rows), images.hashes[rows], preprocessing.geometry())

    @classmethod
    def read(cls, file: Path) -> "References":
        arrays, header = read_arrays(file, "references")
        return cls(arrays["pixels"], arrays["hashes"].view(HASH).ravel(), header["geometry"], header.get("only_for"))

    def write(self, file: Path) -> None:
        arrays = {"pixels": self.pixels, "hashes": self.hashes[:, None].view(np.uint8)}
        write_file(file, pack_arrays("references", arrays, {"geometry": self.geometry, "only_for": self.only_for}))

    def __len__(self) -> int:
        return len(self.hashes)

    @cached_property
    def fingerprint(self) -> str:
        return hash_json([hash_array(self.pixels), hash_array(self.hashes)])
