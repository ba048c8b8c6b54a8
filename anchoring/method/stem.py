"""Doubling the inputs of a model's first layer."""

import torch
from torch import nn


def widen_stem(layer: nn.Module, *, warm_start: bool, generator: torch.Generator | None = None) -> None:
    """Double the inputs of a model's first layer in place, so that it takes `[r, x - r]`.

    Parameters
    ----------
    layer
        A linear layer or an ungrouped convolution, with the weight W.
    warm_start
        If true, the weight becomes [W, W], which computes W·x whatever the reference. Otherwise the second half is W
        shuffled, so the halves start unrelated but keep the layer's own initial distribution.
    generator
        For that shuffle.
    """
    if isinstance(layer, nn.Linear):
        layer.in_features *= 2
    elif isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d) and layer.groups == 1:
        layer.in_channels *= 2
    else:
        raise ValueError(f"the stem must be a linear layer or an ungrouped convolution, got {layer}")
    weight = layer.weight.detach()
    if warm_start:
        wide = torch.cat([weight, weight], 1)
    else:
        shuffled = weight.flatten()[torch.randperm(weight.numel(), generator=generator)].view(weight.shape)
        wide = torch.cat([weight, shuffled], 1) * 0.5**0.5
    layer.weight = nn.Parameter(wide, layer.weight.requires_grad)
