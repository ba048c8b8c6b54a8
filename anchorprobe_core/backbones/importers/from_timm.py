"""Weights in timm's own layout, which is also that of DINO, MoCo and MAE, and nearly that of DINOv2."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import timm
from torch import Tensor

from anchorprobe_core.backbones.adapters import of_timm
from anchorprobe_core.backbones.adapters.of_timm import TimmBackbone
from anchorprobe_core.backbones.backbone import load_strictly, needed_keys
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.importers.parts import part_holding, taken_for
from anchorprobe_core.backbones.importers.state_files import Found, StateFile
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.errors import UserError, first_line, located

_DINOV2_RENAMES = [
    (r"\bblocks\.\d+\.(\d+)\.", r"blocks.\1."),  # Its training keeps the blocks in chunks.
    (r"\bregister_tokens$", "reg_token"),
    (r"\.mlp\.w12\.", ".mlp.fc1."),
    (r"\.mlp\.w3\.", ".mlp.fc2."),
]


def renamed(key: str, renames: list[tuple[str, str]]) -> str:
    for pattern, replacement in renames:
        key = re.sub(pattern, replacement, key)
    return key


def download(name: str, pretrained: dict[str, Any], config: dict[str, Any], settings: WeightsSettings) -> Found:
    """timm loads these itself, since it knows how to update and resize each family's published weights."""
    card = card_of(config.get("architecture", name), pretrained, config, settings)
    args = of_timm.constructor_args(card) | settings.backbone_args
    del args["num_classes"]
    try:
        net = timm.create_model(name, pretrained=True, **args)
    except Exception as error:  # Download and loading errors share no base class.
        raise UserError(f"cannot load {settings.weights}: {first_line(error)}") from error
    card = card.noting(*settings.defaults_taken("its timm configuration"))
    return card.model_copy(update={"num_classes": net.num_classes}), net.state_dict()


def card_of(
    backbone: str, pretrained: Mapping[str, Any], config: Mapping[str, Any], settings: WeightsSettings
) -> ModelCard:
    """Without its classifier, which the weights tell."""
    names = config.get("label_names") or pretrained.get("label_names")
    return ModelCard(
        backbone=backbone,
        backbone_args=config.get("model_args", {}),
        classes=names if isinstance(names, list) else None,
        preprocessing=of_timm.preprocessing_of(pretrained, settings),
    )


def found_in(file: StateFile, card: ModelCard, settings: WeightsSettings) -> Found:
    """The part of the file that is the card's architecture, with its classifier if it has one."""
    card = card.model_copy(update={"backbone_args": card.backbone_args | settings.backbone_args})
    headless = TimmBackbone(card, None, blank=True)
    if headless.is_vit:
        file = file._replace(tensors={renamed(key, _DINOV2_RENAMES): value for key, value in file.tensors.items()})
    part = part_holding(file, needed_keys(headless.net.state_dict()), settings.part)
    heads = of_timm.timm_config(card.backbone).get("classifier") or []
    heads = [heads] if isinstance(heads, str) else list(heads)
    card = card.model_copy(update={"num_classes": len(part.state.get(f"{heads[0]}.weight", ())) if heads else 0})
    taken = taken_for((TimmBackbone(card, None, blank=True) if card.num_classes else headless).net, part, heads)
    return card.noting(*taken.choices).noting(*taken.warnings, under="warnings"), taken.state


def fitted(card: ModelCard, state: dict[str, Tensor], settings: WeightsSettings) -> TimmBackbone:
    """The state loaded strictly, at the card's size."""
    backbone = TimmBackbone(card.model_copy(update={"anchored": False}), None, blank=True)
    stems = [state.get(f"{name}.weight") for name in backbone.stems()]
    if any(stem is not None and stem.shape[1] == 6 for stem in stems):
        backbone.anchor(warm_start=True)
    with located(f"with backbone_args {settings.backbone_args}") if settings.backbone_args else nullcontext():
        load_strictly(backbone.net, _with_fitting_positions(state, backbone.net))
    backbone.card = backbone.card.noting(*_choices(card, state, backbone))
    backbone.net.eval()
    return backbone


def _choices(found: ModelCard, state: dict[str, Tensor], backbone: TimmBackbone) -> Iterator[str]:
    if backbone.card.anchored and not found.anchored:
        yield "its 6-channel stem is read as [r, x - r]"
    if "pos_embed" in state and math.isqrt(state["pos_embed"].shape[1]) != math.isqrt(backbone.net.pos_embed.shape[1]):
        other = "; transformers does it without, and gives other features" if "dinov2" in found.backbone else ""
        yield f"its position embedding is resampled as timm does it, with antialiasing{other}"


def _with_fitting_positions(state: dict[str, Tensor], net: Any) -> dict[str, Tensor]:
    if not isinstance(net, timm.models.VisionTransformer) or "pos_embed" not in state or net.pos_embed is None:
        return state
    positions, prefix = state["pos_embed"], 0 if net.no_embed_class else net.num_prefix_tokens
    if net.no_embed_class and {"cls_token", "reg_token"} <= state.keys() and _is_square(positions.shape[1] - 1):
        # DINOv2 gives a position to the class token and none to the registers, and timm to neither.
        state, positions = state | {"cls_token": state["cls_token"] + positions[:, :1]}, positions[:, 1:]
    if not _is_square(positions.shape[1] - prefix):
        return state
    resampled = timm.layers.resample_abs_pos_embed(positions, net.patch_embed.grid_size, num_prefix_tokens=prefix)
    return state | {"pos_embed": resampled}


def _is_square(count: int) -> bool:
    return count > 0 and math.isqrt(count) ** 2 == count
