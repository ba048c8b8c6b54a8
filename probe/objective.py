"""The softmax loss as a function of the logits, and the rows that it is taken over."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_SMALLEST_LOG = -40.0
"""Probabilities are floored here, since denormal numbers slow a matrix product many times over."""


@dataclass(frozen=True)
class Targets:
    """What N rows are fitted toward."""

    labels: np.ndarray
    classes: int
    weights: np.ndarray
    uniform: np.ndarray
    """Flags of the rows whose target is the uniform distribution, whatever their label."""

    def take(self, rows: np.ndarray | slice) -> "Targets":
        return Targets(self.labels[rows], self.classes, self.weights[rows], self.uniform[rows])


class CrossEntropy:
    """The weighted mean loss. It reuses one [N, K] buffer, so each result lasts until the next call."""

    def __init__(self, targets: Targets, like: Tensor) -> None:
        self.labels = torch.as_tensor(targets.labels, dtype=torch.int64, device=like.device)[:, None]
        self.weights = torch.as_tensor(targets.weights / targets.weights.sum(), device=like.device)
        self.row_weights = self.weights.to(like.dtype)[:, None]
        uniform = torch.as_tensor(targets.uniform).to(like)[:, None]
        self.uniform = uniform if targets.uniform.any() else None
        self.minus_label = uniform - 1
        self.buffer = like.new_empty(len(targets.labels), targets.classes)

    def __call__(self, logits: Tensor, change: Tensor, step: float) -> tuple[Tensor, Tensor]:
        """The loss at `logits + step * change`, and its gradient [N, K] with respect to them."""
        out = torch.add(logits, change, alpha=step, out=self.buffer)
        torch.log_softmax(out, 1, out=out)
        likelihood = out.gather(1, self.labels)
        if self.uniform is not None:
            likelihood = likelihood.lerp(out.mean(1, keepdim=True), self.uniform)
        out.clamp_min_(_SMALLEST_LOG).exp_().scatter_add_(1, self.labels, self.minus_label)
        if self.uniform is not None:
            out -= self.uniform / out.shape[1]
        return -(likelihood[:, 0].double() @ self.weights), out.mul_(self.row_weights)

    def mean_hessian(self, logits: Tensor) -> Tensor:
        """The softmax Hessian [K, K], averaged over an even sample of the rows."""
        stride = max(1, len(logits) // max(4096, 32 * logits.shape[1]))
        probabilities = logits[::stride].log_softmax(1).clamp_min_(_SMALLEST_LOG).exp_()
        weighted = probabilities * (self.row_weights[::stride] / self.row_weights[::stride].sum())
        return torch.diag(weighted.sum(0)) - weighted.T @ probabilities
