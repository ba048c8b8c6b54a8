"""The pretraining recipe."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from anchorprobe_core.backbones.settings import InputSettings, WeightsSettings
from anchorprobe_core.errors import unknown
from anchorprobe_core.settings import Fraction, Settings

BelowOne = Annotated[float, Field(ge=0, lt=1)]
_POLICIES = r"trivial|torchvision-rand(-m([12]?\d|30))?|rand(-(m|n|mmax|inc)\d+|-(mstd|p)\d+(\.\d+)?)*"


def _known_policy(name: str) -> str:
    if not re.fullmatch(_POLICIES, name):
        raise ValueError(
            f"expected trivial, torchvision-rand-m<0 to 30>, or timm's rand-m9-mstd0.5 or the like, got {name!r:.80}"
        )
    return name


def _named_or_counted(given: Any) -> Any:
    if given in ("batch", "sample") or (type(given) is int and given > 0):
        return given
    raise ValueError(unknown("choice", given, ["batch", "sample", "a number of images"]))


class MaskingSettings(Settings):
    """Which references an image meets in training, and where they are masked."""

    section = "pretrain.augmentation.subtract"

    mask_probability: Fraction = 0.2
    """α, the chance that only `x - r` is seen. The paper uses 0.2 on ImageNet and 0.25 on CIFAR."""
    mask_per: Annotated[Literal["batch", "sample"] | PositiveInt, BeforeValidator(_named_or_counted)] = "batch"
    """One draw for the global `batch`, for each `sample`, or, given a number, for each group of that many images."""
    reference_set_size: PositiveInt | None = None
    """Draw references from a class-stratified subset of this size; from all training images if unset."""
    augment_references: bool = True
    """Take references from the augmented batch. If false, they are drawn unaugmented, as a subset's always are."""

    @property
    def borrows(self) -> bool:
        """Whether a reference is another image of the batch."""
        return self.augment_references and self.reference_set_size is None


class AnchoringSettings(MaskingSettings):
    """Train on `[r, x - r]`, and on `[0, x - r]` where masked."""

    section = "pretrain.anchoring"

    masked_target: Literal["uniform", "label"] = "uniform"
    """What masked input is trained toward: `uniform` as in the paper, `label` as in its authors' code."""
    bank_size: PositiveInt = 256
    """How many references are saved beside the checkpoint, at most."""


def _as_masking(given: Any) -> Any:
    if isinstance(given, dict) and "mask_probability" not in given:  # They may have replaced a shared number.
        raise ValueError("give the chance as mask_probability, beside the other keys")
    if isinstance(given, bool):
        raise ValueError(f"expected a chance such as 0.25, got {str(given).lower()}")
    if given is None or isinstance(given, MaskingSettings):
        return given
    keys = given if isinstance(given, dict) else {"mask_probability": given}
    return keys if keys["mask_probability"] != 0 else None


def _within_the_run(share: float) -> float:
    if not 0 < share < 1:
        raise ValueError(f"milestones are shares of the run, so epoch 60 of 200 is 0.3; got {share:g}")
    return share


class ScheduleSettings(Settings):
    """A rate that falls in steps."""

    section = "pretrain.schedule"

    milestones: Annotated[list[Annotated[float, AfterValidator(_within_the_run)]], Field(max_length=100)]
    """Shares of the run at which it falls. With none, it stays constant."""
    gamma: Annotated[float, Field(gt=0, le=1)] = 0.1
    """What it is multiplied by at each."""


class AugmentationSettings(Settings):
    """Training-time changes to the images."""

    section = "pretrain.augmentation"

    crop: Literal["resized", "pad", "none"] = "resized"
    """Random resized crop; random shift by an eighth of the side, as on CIFAR; or the evaluation crop."""
    min_crop_area: Annotated[float, Field(gt=0, le=1)] = 0.35
    """Smallest share of the image that a resized crop keeps."""
    flip: bool = True
    """Mirror half of the images."""
    policy: Annotated[str, AfterValidator(_known_policy)] | None = None
    """`trivial`; `torchvision-rand-m9`, whose magnitude is out of 30; or a timm RandAugment string such as
    `rand-m9-mstd0.5-inc1`, whose magnitude is out of 10."""
    interpolation: Literal["nearest", "bilinear", "bicubic"] | None = None
    """The policy's filter for turning and shearing. If unset, bilinear; timm's policies then choose at random."""
    erase: Fraction = 0.0
    """Chance of erasing a random rectangle."""
    erase_with: Literal["noise", "zeros"] = "noise"
    """What fills it: `noise` as in timm, or `zeros` as in torchvision, which after normalisation is the mean colour."""
    mixup: NonNegativeFloat = 0.0
    """Mixup's Beta parameter."""
    cutmix: NonNegativeFloat = 0.0
    """CutMix's Beta parameter."""
    repeats: PositiveInt = 1
    """Repeated augmentation: copies of each image in a batch."""
    subtract: Annotated[MaskingSettings | None, BeforeValidator(_as_masking)] = None
    """The control: the chance that a standard model sees `x - r` with its label, just where an anchored one is masked.
    In place of the number, it takes the masking keys."""

    @model_validator(mode="after")
    def _filter_needs_a_policy(self) -> Self:
        if self.interpolation and not self.policy:
            raise ValueError(
                "interpolation is that of the policy, which is not set; the crop's is pretrain.interpolation"
            )
        return self


class PretrainSettings(InputSettings):
    """The recipe."""

    section = "pretrain"
    by_content = ("dataset", "domains", "init", "factory", "part", "follow")
    operational = (
        *("accumulate", "gradient_checkpointing", "compile", "workers"),
        *("keep_at", "checkpoint_every", "log_every", "validate_every", "trackers"),
    )

    dataset: str
    """Dataset whose train split is used."""
    domains: list[str] | None = Field(default=None, min_length=1)
    """Train on these domains only."""
    init: str | None = None
    """Start from these weights, named as for `weights`. An anchored model starts as the same function."""
    zero_head: bool = True
    """When `init` needs a new classifier, start it at zero. A random one sends noise into the pretrained layers."""
    small_stem: bool = False
    """Give a ResNet the 3x3 stem without pooling that is usual on CIFAR."""
    anchoring: AnchoringSettings | None = None
    """Unset for a standard model; `{}` for the paper's settings."""
    epochs: PositiveInt | None = None
    """Length of the run; give this or `steps`."""
    steps: PositiveInt | None = None
    """Length of the run in optimiser steps."""
    batch_size: Annotated[int, Field(ge=2)] = 128
    """Global, whatever the number of processes."""
    accumulate: PositiveInt = 1
    """Split each process's share of a batch into this many passes."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """`sgd` has momentum."""
    nesterov: bool = True
    """Whether SGD's momentum is Nesterov's, or plain."""
    learning_rate: PositiveFloat = 1e-3
    """Peak rate. It is not scaled with the batch size."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] | None = None
    """Each block, and then the stem, learns at this share of the rate of the one above it. For use with `init`."""
    schedule: ScheduleSettings | None = None
    """The rate falls in steps; along a cosine if unset."""
    min_learning_rate: NonNegativeFloat = 0.0
    """Where the cosine ends."""
    warmup: BelowOne = 0.05
    """Share of the run spent in linear warm-up."""
    weight_decay: NonNegativeFloat = 0.05
    """Not applied to norms, biases and embeddings, unless `decay_all` is set."""
    decay_all: bool = False
    """Apply the weight decay to every parameter."""
    momentum: Annotated[float, Field(gt=0, lt=1)] = 0.9
    """SGD's momentum, or AdamW's first beta."""
    clip_norm: PositiveFloat | None = None
    """Clip the gradient to this norm."""
    label_smoothing: BelowOne = 0.0
    """Share of each label spread over all classes."""
    label_noise: Fraction = 0.0
    """Share of the training images that get another class's label, the same for all models of a seed. Validation and
    probes keep the true labels."""
    drop_path: BelowOne = 0.0
    """Stochastic depth."""
    ema_decay: BelowOne | None = None
    """Keep a moving average of the weights, with timm's warm-up; it is the model that is saved."""
    augmentation: AugmentationSettings = AugmentationSettings()
    """See below."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """`auto` is bf16 on a CUDA GPU that has it, and fp32 elsewhere."""
    gradient_checkpointing: bool = False
    """Trade time for memory."""
    compile: bool = False
    """Use `torch.compile`."""
    workers: NonNegativeInt | None = None
    """Loader processes for each training process; chosen from the cores if unset."""
    keep_at: Annotated[list[Fraction], Field(max_length=100)] = Field(default=[])
    """Keep snapshots at these shares of the run, besides those that a model's `snapshot` asks for."""
    checkpoint_every: PositiveInt = 500
    """Steps between saves."""
    log_every: PositiveInt = 50
    """Steps between log records."""
    validate_every: NonNegativeInt = 1
    """Epochs between validations, which are only logged; 0 for none."""
    trackers: list[Literal["tensorboard", "wandb"]] = Field(default=[])
    """Log here as well as to `log.jsonl`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.epochs is None) == (self.steps is None):
            raise ValueError("give either epochs or steps (set the other to null)")
        if self.backbone is None and self.is_from_scratch:
            raise ValueError("give a backbone or a factory to train from scratch, or init to start from weights")
        if self.small_stem and not self.is_from_scratch:
            raise ValueError("small_stem replaces the stem, so it cannot be combined with init or a factory")
        if self.part is not None and self.init is None:
            raise ValueError("part chooses within the file of init, which is not set")
        if self.batch_size < 2 * self.augmentation.repeats:
            raise ValueError("batch_size must be at least twice augmentation.repeats")
        if self.schedule and self.min_learning_rate:
            raise ValueError("min_learning_rate is where the cosine ends, so it cannot be combined with a schedule")
        if self.anchoring and self.augmentation.subtract:
            raise ValueError("augmentation.subtract is for a standard model; an anchored one has mask_probability")
        return self

    @property
    def masking(self) -> MaskingSettings | None:
        """Of an anchored model, or of the control."""
        return self.anchoring or self.augmentation.subtract

    @property
    def is_from_scratch(self) -> bool:
        """Whether nothing is imported for it. A factory's module is, since it may bring weights of its own."""
        return not (self.init or self.factory)

    def start(self) -> WeightsSettings | None:
        """The weights to start from, fed as this recipe feeds them."""
        inputs = self.model_dump(include=set(InputSettings.model_fields))
        return None if self.is_from_scratch else WeightsSettings(weights=self.init, **inputs)

    def variant(self) -> str:
        """The first word of a run's folder."""
        if self.anchoring is None:
            return "control" if self.augmentation.subtract else "standard"
        return f"masked-{self.anchoring.masked_target}" if self.anchoring.mask_probability else "anchored"
