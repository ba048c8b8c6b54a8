"""Turning an anchored ViT with one fixed reference into a stock 3-channel one."""

import torch
import torch.nn.functional as F
from timm.layers import PatchEmbed
from timm.models import VisionTransformer
from torch import Tensor, nn

from anchorprobe_core.backbones.backbone import Backbone, load_strictly
from anchorprobe_core.backbones.build import create
from anchorprobe_core.errors import UserError


@torch.no_grad()
def fold_reference(backbone: Backbone, reference: Tensor) -> Backbone:
    """A float64 model that computes `net([r, x - r])` from x, for the normalised `reference` r [1, 3, H, W].

    The stem gives A·r + B·(x - r) = B·x + (A - B)·r, and the last term is one more position embedding.
    """
    card, net = backbone.card, backbone.net
    if type(net) is not VisionTransformer or type(net.patch_embed) is not PatchEmbed:
        raise UserError(f"{card.backbone} is not a plain ViT of timm's")
    if net.pos_embed is None or net.dynamic_img_size or not isinstance(net.patch_embed.norm, nn.Identity):
        raise UserError("it needs a position embedding of fixed size, added straight after the stem")
    folded = create(card.model_copy(update={"anchored": False, "norm_eps": None}))
    plain = folded.net.double()
    if card.norm_eps not in (None, plain.blocks[0].norm1.eps):
        raise UserError(f"its layer norms use epsilon {card.norm_eps}, which a stock timm model cannot be given")
    state = {name: tensor.double().clone() for name, tensor in net.state_dict().items()}
    of_reference, of_residual = state["patch_embed.proj.weight"].chunk(2, 1)
    shift = F.conv2d(reference.double(), of_reference - of_residual, stride=net.patch_embed.proj.stride)
    state["pos_embed"][:, -net.patch_embed.num_patches :] += shift.flatten(2).mT
    load_strictly(plain, state | {"patch_embed.proj.weight": of_residual})
    return folded
