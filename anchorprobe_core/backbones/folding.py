"""Turning an anchored ViT with one fixed reference into a stock 3-channel one."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import PatchEmbed
from timm.models import VisionTransformer
from torch import Tensor, nn

from anchorprobe_core.backbones.build import create, load_strictly
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.errors import UserError


@torch.no_grad()
def fold_reference(card: ModelCard, net: Any, reference: Tensor) -> tuple[ModelCard, Any]:
    """A float64 model that computes `net([r, x - r])` from x, for the normalised `reference` r [1, 3, H, W].

    The stem gives A·r + B·(x - r) = B·x + (A - B)·r, and the last term is one more position embedding.
    """
    if type(net) is not VisionTransformer or type(net.patch_embed) is not PatchEmbed:
        raise UserError(f"{card.backbone} is not a plain ViT")
    if net.pos_embed is None or net.dynamic_img_size or not isinstance(net.patch_embed.norm, nn.Identity):
        raise UserError("it needs a position embedding of fixed size, added straight after the stem")
    card = card.model_copy(update={"anchored": False})
    plain = create(card.model_copy(update={"norm_eps": None})).double().eval()
    if card.norm_eps not in (None, plain.blocks[0].norm1.eps):
        raise UserError(f"its layer norms use epsilon {card.norm_eps}, which a stock timm model cannot be given")
    state = {name: tensor.double().clone() for name, tensor in net.state_dict().items()}
    of_reference, of_residual = state["patch_embed.proj.weight"].chunk(2, 1)
    shift = F.conv2d(reference.double(), of_reference - of_residual, stride=net.patch_embed.proj.stride)
    state["pos_embed"][:, -net.patch_embed.num_patches :] += shift.flatten(2).mT
    load_strictly(plain, state | {"patch_embed.proj.weight": of_residual})
    return card, plain
