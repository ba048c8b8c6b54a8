"""Settings of feature extraction."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, StrictInt, model_validator

from anchorprobe_core.settings import Seed, Settings

TRANSDUCTIVE_CANDIDATES = 50
READOUT = ("pooling", "layer", "last_blocks", "grid")


class BankSettings(Settings):
    """A bank drawn from a named train split, in place of the one saved with the checkpoint."""

    section = "features.references.bank"

    dataset: str
    """Dataset whose train split is sampled."""
    domains: list[str] | None = Field(default=None, min_length=1)
    """Sample these domains only."""
    size: PositiveInt = 256
    """How many images, at most."""


class ReferenceSettings(Settings):
    """Which references an anchored model sees. A standard model ignores these."""

    section = "features.references"

    protocol: Literal["random", "diverse", "mean", "nearest", "transductive"] = "random"
    """How references are chosen from the bank."""
    count: PositiveInt = 4
    """K, the number of passes for each image. `mean` always makes one."""
    seed: Seed = 0
    """Seed of the choice."""
    bank: BankSettings | None = None
    """Needed for imported anchored weights, which come without references."""

    @model_validator(mode="after")
    def _within_candidates(self) -> Self:
        if self.protocol == "transductive" and self.count > TRANSDUCTIVE_CANDIDATES:
            raise ValueError(f"count is {self.count}, but transductive has {TRANSDUCTIVE_CANDIDATES} candidates")
        return self

    @property
    def passes(self) -> int:
        return 1 if self.protocol == "mean" else self.count

    @property
    def choice(self) -> str:
        """In words. It decides which of a bank's images are read."""
        return f"{self.protocol} references with seed {self.seed}"

    @property
    def is_shared(self) -> bool:
        """Whether every image gets the same references."""
        return self.protocol in ("random", "diverse", "mean")


class FeatureSettings(Settings):
    """What is extracted, and how."""

    section = "features"
    operational = ("batch_size", "shard_size", "compile", "workers")

    references: ReferenceSettings = ReferenceSettings()
    """See below."""
    pooling: Literal["model", "cls", "mean", "cls+mean", "projected", "tokens"] = "model"
    """The model's own pre-logits; the class token; the mean over patches; both joined; a CLIP-like model's feature
    after its projection; or every patch token, which the attentive probe chooses for itself."""
    grid: PositiveInt | None = None
    """Average the tokens down to at most this many a side, to save disk. It has no effect on other features."""
    layer: StrictInt | str | None = None
    """Pool an earlier block of a ViT, or stage of another model: from 0, or from -1 backward. Or a submodule's name."""
    last_blocks: PositiveInt = 1
    """Join the pooled outputs of a ViT's last n blocks. Needs a pooling other than `model`."""
    views: bool = False
    """Also keep each reference's own feature and its masked view. The anchored probe turns this on."""
    precision: Literal["auto", "fp32", "tf32", "bf16", "fp16"] = "auto"
    """Precision of the forward pass. `auto` is bf16 on a GPU that has it, and else fp32; an experiment keeps the one
    that its first features had. `tf32` lets a GPU round the inputs of products to 10 bits; elsewhere it computes as
    `fp32` does."""
    storage: Literal["float32", "float16"] = "float32"
    """Precision on disk."""
    batch_size: PositiveInt = 64
    """Rows in one forward pass; halved if memory runs out. A CPU takes fewer if these would not fit in its cache."""
    shard_size: PositiveInt = 2048
    """Images in one file, which is the most that a kill costs each process."""
    compile: bool = False
    """Use `torch.compile`."""
    workers: NonNegativeInt | None = None
    """Loader processes for each process; chosen from the cores if unset."""

    @model_validator(mode="after")
    def _blocks_need_tokens(self) -> Self:
        if self.last_blocks > 1 and self.pooling in ("model", "projected", "tokens"):
            raise ValueError("last_blocks needs pooling cls, mean or cls+mean")
        if self.last_blocks > 1 and isinstance(self.layer, str):
            raise ValueError("last_blocks needs a layer by number, not by name")
        if self.layer is not None and self.pooling == "projected":
            raise ValueError("pooling: projected is of the model's own feature, so layer must be unset")
        return self

    @property
    def has_tokens(self) -> bool:
        return self.pooling == "tokens"

    def key(self) -> dict[str, Any]:
        return {name: value for name, value in super().key().items() if name != "grid" or self.has_tokens}

    def readout(self) -> dict[str, Any]:
        """The settings that say what is taken from the model, unless that is its own feature."""
        return {name: value for name, value in self.key().items() if name in READOUT}
