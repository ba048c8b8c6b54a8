"""The losses as functions of the logits: a softmax over classes, or a sigmoid for each label."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

_SMALLEST_LOG = -40.0
"""Probabilities are floored here, since denormal numbers slow a matrix product many times over."""
_FLOOR = 0.05
"""Of the mean curvature."""


class Loss(Protocol):
    """The weighted mean loss. It reuses one [N, K] buffer, so each result lasts until the next call."""

    buffer: Tensor
    total_weight: float
    intercepts: Tensor
    """To start from [K]."""

    def __call__(self, logits: Tensor, change: Tensor, step: float) -> tuple[Tensor, Tensor]:
        """The loss at `logits + step * change`, and its gradient [N, K] with respect to them."""

    def cleaned(self, gradient: Tensor) -> Tensor:
        """That of the weights [D + 1, K], without what can only be rounding error."""

    def preconditioner(self, logits: Tensor, variances: Tensor, penalty: Tensor) -> Callable[[Tensor], Tensor]:
        """An estimate of the inverse Hessian, from each feature's variance and penalty [D + 1, 1]."""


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
    """The `Loss` of a softmax."""

    def __init__(self, targets: Targets, like: Tensor) -> None:
        self.labels = torch.as_tensor(targets.labels, dtype=torch.int64, device=like.device)[:, None]
        self.weights = torch.as_tensor(targets.weights / targets.weights.sum(), device=like.device)
        self.row_weights = self.weights.to(like.dtype)[:, None]
        uniform = torch.as_tensor(targets.uniform).to(like)[:, None]
        self.uniform = uniform if targets.uniform.any() else None
        self.minus_label = uniform - 1
        self.buffer = like.new_empty(len(targets.labels), targets.classes)
        self.total_weight, self.intercepts = float(targets.weights.sum()), like.new_zeros(targets.classes)

    def __call__(self, logits: Tensor, change: Tensor, step: float) -> tuple[Tensor, Tensor]:
        out = torch.add(logits, change, alpha=step, out=self.buffer)
        torch.log_softmax(out, 1, out=out)
        likelihood = out.gather(1, self.labels)
        if self.uniform is not None:
            likelihood = likelihood.lerp(out.mean(1, keepdim=True), self.uniform)
        out.clamp_min_(_SMALLEST_LOG).exp_().scatter_add_(1, self.labels, self.minus_label)
        if self.uniform is not None:
            out -= self.uniform / out.shape[1]
        return -(likelihood[:, 0].double() @ self.weights), out.mul_(self.row_weights)

    def cleaned(self, gradient: Tensor) -> Tensor:
        """A shift of all logits alike changes nothing."""
        return gradient - gradient.mean(1, keepdim=True)

    def preconditioner(self, logits: Tensor, variances: Tensor, penalty: Tensor) -> Callable[[Tensor], Tensor]:
        curvatures, rotation = torch.linalg.eigh(self._mean_hessian(logits))
        floor = (_FLOOR * curvatures.mean()).clamp_min(1e-12)
        inverse = 1 / (variances * curvatures.clamp_min(floor) + penalty)
        return lambda gradient: (gradient @ rotation * inverse) @ rotation.T

    def _mean_hessian(self, logits: Tensor) -> Tensor:
        """The softmax Hessian [K, K], averaged over an even sample of the rows."""
        stride = max(1, len(logits) // max(4096, 32 * logits.shape[1]))
        probabilities = logits[::stride].log_softmax(1).clamp_min_(_SMALLEST_LOG).exp_()
        weighted = probabilities * (self.row_weights[::stride] / self.row_weights[::stride].sum())
        return torch.diag(weighted.sum(0)) - weighted.T @ probabilities


class Sigmoids:
    """The `Loss` of `flags` [N, K], summed over the labels. One that is not known has the weight 0."""

    def __init__(self, flags: np.ndarray, weights: np.ndarray, like: Tensor) -> None:
        self.signs = torch.as_tensor(np.where(flags == 1, -1, 1).astype(np.int8)).to(like)
        self.weights, self.total_weight = torch.as_tensor(weights / len(flags)).to(like), float(len(flags))
        self.buffer = torch.empty_like(self.weights)
        positive, negative = (weights.sum(0, where=flags == side).clip(1e-9) for side in (1, 0))
        self.intercepts = torch.as_tensor(np.log(positive / negative)).to(like)

    def __call__(self, logits: Tensor, change: Tensor, step: float) -> tuple[Tensor, Tensor]:
        against = torch.add(logits, change, alpha=step, out=self.buffer).mul_(self.signs).clamp_min_(_SMALLEST_LOG)
        loss = torch.nn.functional.softplus(against, threshold=-_SMALLEST_LOG).mul_(self.weights).sum(1).double().sum()
        return loss, against.sigmoid_().mul_(self.signs).mul_(self.weights)

    def cleaned(self, gradient: Tensor) -> Tensor:
        return gradient

    def preconditioner(self, logits: Tensor, variances: Tensor, penalty: Tensor) -> Callable[[Tensor], Tensor]:
        chances = logits.abs().neg_().clamp_min_(_SMALLEST_LOG).sigmoid_()
        curvatures = (chances * (1 - chances) * self.weights).sum(0).clamp_min(1e-12)
        inverse = 1 / (variances * curvatures + penalty)
        return lambda gradient: gradient * inverse
