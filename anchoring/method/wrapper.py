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
    """Wrap a module so that it sees `[r, x - r]` in place of `x`.

    Parameters
    ----------
    module
        Any module whose first layer takes twice the inputs; see `widen_stem`.
    dim
        The axis along which the two halves are joined.

    Examples
    --------
    One training step, with all five functions of `anchoring`:

    ```python
    import torch
    from anchoring import Anchored, draw_mask, draw_references, masked_loss, widen_stem

    net = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 3))
    widen_stem(net[0], warm_start=False)
    model = Anchored(net, dim=-1)

    x, y = torch.randn(64, 8), torch.randint(3, (64,))
    masked = draw_mask(len(x), 0.2)
    logits = model(x, draw_references(x, len(x)), masked=masked)
    masked_loss(logits, y, masked).backward()
    ```
    """

    def __init__(self, module: nn.Module, dim: int = 1) -> None:
        super().__init__()
        self.module = module
        self.dim = dim

    def forward(self, x: Tensor, reference: Tensor, *, masked: Tensor | bool = False, **kwargs: Any) -> Any:
        """Run the module on `[reference, x - reference]`.

        Parameters
        ----------
        x, reference
            Inputs [B, ...] and their references [B or 1, ...].
        masked
            One flag, or [B] of them. Where it is true, the first half is zero.
        **kwargs
            Passed on to the module, as a graph's edges may be.

        Returns
        -------
        Any
            The module's output.
        """
        return self.module(anchor(x, reference, masked, self.dim), **kwargs)


def draw_references(pool: Tensor, count: int, *, generator: torch.Generator | None = None) -> Tensor:
    """Draw references at random, with replacement.

    Parameters
    ----------
    pool
        Samples to draw from [N, ...], such as the batch itself.
    count
        How many to draw.
    generator
        The source of randomness; torch's global one by default.

    Returns
    -------
    Tensor
        [count, ...].
    """
    return pool[torch.randint(len(pool), (count,), generator=generator)]
