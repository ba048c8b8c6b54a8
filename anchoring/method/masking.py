"""Reference masking: which samples lose their reference, and what they are trained toward."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor


def draw_mask(
    count: int,
    probability: float,
    *,
    per: Literal["batch", "sample"] | int = "batch",
    generator: torch.Generator | None = None,
) -> Tensor:
    """Draw which samples of a batch lose their reference.

    Parameters
    ----------
    count
        The batch size.
    probability
        The chance that a sample is masked: α in the paper.
    per
        One draw for the whole `"batch"`, for each `"sample"`, or for each group of this many samples in a row.
    generator
        The source of randomness; torch's global one by default.

    Returns
    -------
    Tensor
        Flags [count], for `Anchored` and `masked_loss`.
    """
    if per not in ("batch", "sample") and not (type(per) is int and per > 0):
        raise ValueError(f'per must be "batch", "sample" or a positive number of samples, got {per!r}')
    if not 0 <= probability <= 1:
        raise ValueError(f"probability must be between 0 and 1, got {probability}")
    size = per if isinstance(per, int) else {"batch": max(count, 1), "sample": 1}[per]
    draws = torch.rand(math.ceil(count / size), generator=generator)
    return (draws < probability)[torch.arange(count) // size]


def masked_loss(
    logits: Tensor,
    targets: Tensor,
    masked: Tensor,
    *,
    masked_target: Literal["uniform", "label"] = "uniform",
    label_smoothing: float = 0.0,
    reduction: Literal["mean", "none"] = "mean",
) -> Tensor:
    """Cross-entropy, with the masked samples trained toward their own target.

    Parameters
    ----------
    logits
        [B, C].
    targets
        Class indices [B], or probabilities [B, C].
    masked
        Flags [B], from `draw_mask`.
    masked_target
        `"uniform"` trains masked samples toward the uniform distribution, as the paper does. With `"label"` they keep
        their label, as in its authors' code.
    label_smoothing
        As for torch's `cross_entropy`.
    reduction
        `"mean"` or `"none"`.

    Returns
    -------
    Tensor
        The mean loss, or with `reduction="none"` each sample's [B].
    """
    if masked_target not in ("uniform", "label"):
        raise ValueError(f'masked_target must be "uniform" or "label", got {masked_target!r}')
    logits = logits.float()
    losses = F.cross_entropy(logits, targets, label_smoothing=label_smoothing, reduction="none")
    if masked_target == "uniform":
        losses = torch.where(masked.to(logits.device), -logits.log_softmax(1).mean(1), losses)
    return losses.mean() if reduction == "mean" else losses
