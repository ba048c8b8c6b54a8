"""The `[r, x - r]` input."""

from typing import Any

import torch
from torch import Tensor, nn


def anchor(x: Tensor, reference: Tensor, masked: Tensor | bool = False, dim: int = 1) -> Tensor:
    """Join `[r, x - r]` along `dim`. Where `masked`, the first half is zero and the residual is untouched."""
    if reference.ndim != x.ndim:
        raise ValueError(f"references {tuple(reference.shape)} need as many axes as inputs {tuple(x.shape)}")
    reference = reference.expand_as(x)
    residual = x - reference
    if isinstance(masked, Tensor):
        reference = reference.masked_fill(masked.to(x.device).view(-1, *[1] * (x.ndim - 1)), 0)
    elif masked:
        reference = torch.zeros_like(reference)
    return torch.cat([reference, residual], dim)


class Anchored(nn.Module):
    """Feed `[r, x - r]`, joined along `dim`, to a `module` whose first layer takes twice the inputs."""

    def __init__(self, module: nn.Module, dim: int = 1) -> None:
        super().__init__()
        self.module = module
        self.dim = dim

    def forward(self, x: Tensor, reference: Tensor, *, masked: Tensor | bool = False, **kwargs: Any) -> Any:
        """Run `x` [B, ...] against `reference` [B or 1, ...]; `masked` is one flag or [B] of them.

        Other keyword arguments, such as a graph's edges, go to the module.
        """
        return self.module(anchor(x, reference, masked, self.dim), **kwargs)


def draw_references(pool: Tensor, count: int, *, generator: torch.Generator | None = None) -> Tensor:
    """Draw `count` references [count, ...] from `pool` [N, ...], with replacement."""
    return pool[torch.randint(len(pool), (count,), generator=generator)]
