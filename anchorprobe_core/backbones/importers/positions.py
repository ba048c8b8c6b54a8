"""Fitting a ViT's position embedding to another size, as the code that the weights come from does."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor

from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.settings import WeightsSettings

Grid = tuple[int, int]


def _bicubic(square: Tensor, grid: Grid, offset: float = 0.0, antialias: bool = False) -> Tensor:
    """From [1, D, S, S]. DINO gives a scale and not a size, with an `offset` against rounding that shifts the grid."""
    scale = [(side + offset) / square.shape[-1] for side in grid]
    size: dict[str, Any] = {"scale_factor": scale} if offset else {"size": grid}
    return F.interpolate(square, **size, mode="bicubic", antialias=antialias)


_WAYS: dict[str, Callable[[Tensor, Grid], Tensor]] = {
    "timm": partial(_bicubic, antialias=True),
    "transformers": _bicubic,
    "DINO": partial(_bicubic, offset=0.1),
}


def resampler_of(card: ModelCard, settings: WeightsSettings) -> str:
    """Whose way it is. The DINOv2 models with registers do it as timm does."""
    if settings.follow == "timm":
        return "timm"
    if card.origin.get("layout") == "transformers":
        return "transformers"
    is_dino = any(name.endswith(".dino") for name in (card.backbone, settings.name.partition("@")[0]))
    return "DINO" if is_dino or "patch14_dinov2" in card.backbone else "timm"


def with_fitting_positions(state: dict[str, Tensor], net: Any, resampler: str) -> tuple[dict[str, Tensor], int]:
    """And the size of image that they were for, if they were resampled, or else 0."""
    if not isinstance(net, timm.models.VisionTransformer) or "pos_embed" not in state or net.pos_embed is None:
        return state, 0
    positions, prefix = state["pos_embed"], 0 if net.no_embed_class else net.num_prefix_tokens
    if net.no_embed_class and {"cls_token", "reg_token"} <= state.keys() and _is_square(positions.shape[1] - 1):
        # DINOv2 gives a position to the class token and none to the registers, and timm to neither.
        positions = positions[:, 1:]
        state = state | {"cls_token": state["cls_token"] + state["pos_embed"][:, :1], "pos_embed": positions}
    if positions.shape == net.pos_embed.shape or not _is_square(positions.shape[1] - prefix):
        return state, 0
    side = math.isqrt(positions.shape[1] - prefix)
    square = positions[:, prefix:].float().unflatten(1, (side, side)).permute(0, 3, 1, 2)
    patches = _WAYS[resampler](square, net.patch_embed.grid_size).flatten(2).mT.to(positions.dtype)
    return state | {"pos_embed": torch.cat([positions[:, :prefix], patches], 1)}, side * net.patch_embed.patch_size[0]


def _is_square(count: int) -> bool:
    return count > 0 and math.isqrt(count) ** 2 == count
