"""torchvision's ViT and SwinV2, the layout of the paper's ImageNet checkpoints too, renamed for timm."""

import math
import re

import torchvision
from torch import Tensor

from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.importers.from_timm import renamed
from anchorprobe_core.backbones.importers.parts import Part, part_holding
from anchorprobe_core.backbones.importers.state_files import Found
from anchorprobe_core.backbones.settings import InputSettings
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.errors import UserError, first_line

MODELS = torchvision.models.list_models(include=["vit_[bl]_*", "swin_v2_*"])
MARKS = ("encoder.pos_embedding", "features.1.0.attn.logit_scale")
"""Keys that only its ViT and its SwinV2 have."""
_VIT_HEADS = {768: 12, 1024: 16, 1280: 16}
_VIT_RENAMES = [
    (r"^class_token", "cls_token"),
    (r"^conv_proj", "patch_embed.proj"),
    (r"^encoder\.pos_embedding", "pos_embed"),
    (r"^encoder\.layers\.encoder_layer_", "blocks."),
    (r"\.ln_(\d)", r".norm\1"),
    (r"self_attention\.in_proj_", "attn.qkv."),
    (r"self_attention\.out_proj", "attn.proj"),
    (r"mlp\.(0|linear_1)", "mlp.fc1"),
    (r"mlp\.(3|linear_2)", "mlp.fc2"),
    (r"^encoder\.ln", "norm"),
    (r"^heads\.head", "head"),
]
_SWIN_RENAMES = [
    (r"^features\.0\.0", "patch_embed.proj"),
    (r"^features\.0\.2", "patch_embed.norm"),
    *((rf"^features\.{2 * stage + 1}\.", f"layers.{stage}.blocks.") for stage in range(4)),
    *((rf"^features\.{2 * stage}\.", f"layers.{stage}.downsample.") for stage in range(1, 4)),
    (r"\.mlp\.0", ".mlp.fc1"),
    (r"\.mlp\.3", ".mlp.fc2"),
    (r"^head", "head.fc"),
]


def download(name: str, given: InputSettings) -> Found:
    weights = torchvision.models.get_model_weights(name)["IMAGENET1K_V1"]
    try:
        state = weights.get_state_dict(check_hash=True, weights_only=True)
    except (OSError, RuntimeError) as error:
        raise UserError(f"cannot fetch torchvision's {name}: {first_line(error)}") from error
    card, state = convert(state, given)
    sizes = weights.transforms()
    cropped = card.preprocessing.model_copy(update={"crop_pct": sizes.crop_size[0] / sizes.resize_size[0]})
    card = card.noting(*given.defaults_taken("torchvision's IMAGENET1K_V1 weights"))
    return card.model_copy(update={"preprocessing": cropped}).with_origin({"own_size": sizes.crop_size[0]}), state


def as_the_paper_evaluates(trained: Part) -> Part:
    """Its authors score the moving average, whose decay their script fits to the length of the run."""
    stems = (trained.state.get(key) for key in ("conv_proj.weight", "features.0.0.weight"))
    if "model_ema" not in trained.file.nests or all(stem is None or stem.shape[1] != 6 for stem in stems):
        return trained
    return part_holding(trained.file, trained.state.keys(), "model_ema")


def convert(state: dict[str, Tensor], given: InputSettings) -> Found:
    """The architecture is read from the shapes."""
    try:
        return _vit(state, given) if "encoder.pos_embedding" in state else _swin(state, given)
    except KeyError as error:
        raise UserError(f"the weights are in torchvision's layout, but lack the key {error}") from error


def _count(state: dict[str, Tensor], pattern: str) -> int:
    return len({match[1] for key in state if (match := re.match(pattern, key))})


def _vit(given: dict[str, Tensor], settings: InputSettings) -> Found:
    width, _, patch, _ = given["conv_proj.weight"].shape
    state = {renamed(key, _VIT_RENAMES): value for key, value in given.items()}
    heads = settings.backbone_args.get("num_heads", _VIT_HEADS.get(width))
    if heads is None:
        raise UserError("the file does not tell the number of heads; set backbone_args: {num_heads: ...}")
    size = patch * math.isqrt(state["pos_embed"].shape[1] - 1)
    card = ModelCard(
        backbone=f"vit_{'large' if width == 1024 else 'base'}_patch{32 if patch == 32 else 16}_224",
        backbone_args={
            "patch_size": patch,
            "embed_dim": width,
            "depth": _count(state, r"blocks\.(\d+)"),
            "num_heads": heads,
            "mlp_ratio": len(state["blocks.0.mlp.fc1.weight"]) / width,
        },
        num_classes=len(state.get("head.bias", ())),
        preprocessing=Preprocessing(image_size=size, interpolation="bilinear"),
    )
    return card, state


def _swin(given: dict[str, Tensor], settings: InputSettings) -> Found:
    width, _, patch, _ = given["features.0.0.weight"].shape
    window = round(len(given["features.1.0.attn.relative_position_index"]) ** 0.25)
    state = {}
    for key, value in given.items():
        key = renamed(key, _SWIN_RENAMES)
        if key.endswith("qkv.bias"):  # The key's bias is held at zero in both libraries.
            state[key.replace("qkv.", "q_")], _, state[key.replace("qkv.", "v_")] = value.chunk(3)
        elif not key.endswith(("relative_position_index", "relative_coords_table")):
            state[key] = value
    stages = range(_count(state, r"layers\.(\d+)"))
    depths = [_count(state, rf"layers\.{stage}\.blocks\.(\d+)") for stage in stages]
    native = patch * window * 2 ** (len(stages) - 1)
    if (settings.image_size or native) % native:
        raise UserError(
            f"image_size must be a multiple of {native} for this torchvision SwinV2: at other sizes "
            "torchvision pads its windows and timm shrinks them, which changes the features"
        )
    size = "base" if width == 128 else "small" if sum(depths) == 24 else "tiny"
    card = ModelCard(
        backbone=f"swinv2_{size}_window8_256",
        backbone_args={
            "patch_size": patch,
            "embed_dim": width,
            "window_size": window,
            "depths": depths,
            "num_heads": [len(state[f"layers.{stage}.blocks.0.attn.logit_scale"]) for stage in stages],
        },
        num_classes=len(state.get("head.fc.bias", ())),
        preprocessing=Preprocessing(image_size=native, crop_pct=256 / (272 if size == "base" else 260)),
    )
    return card, state
