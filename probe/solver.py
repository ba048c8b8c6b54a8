"""Preconditioned L-BFGS for L2-regularised logistic regression, along a path of C.

The Hessian is estimated as (feature variances) x (the loss's mean Hessian) + (L2 strength). That is diagonal in
the two eigenbases and removes most of the bad conditioning of ViT features. The logits are kept, so an iteration
costs two matrix products, and the line search none.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from probe.objective import Loss

_HISTORY = 12
_SLOPE = 0.3
_REFRESH = 30


class Solution(NamedTuple):
    weights: Tensor
    iterations: int
    converged: bool


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return torch.dot(a.reshape(-1), b.reshape(-1))


class Solver:
    """Fits rows `X` [N, D + 1] from `Basis.project`. Each `solve` starts from the ones before it."""

    def __init__(self, X: Tensor, loss: Loss, tol: float, max_iter: int) -> None:
        self.X, self.loss, self.tol, self.max_iter = X, loss, tol, max_iter
        self.variances = torch.stack([rows.square().sum(0) for rows in X.split(1024)]).sum(0)[:, None] / len(X)
        self.logits, self.change = torch.zeros_like(self.loss.buffer), torch.zeros_like(self.loss.buffer)
        self.weights = X.new_zeros(X.shape[1], len(loss.intercepts))
        self.weights[-1] = loss.intercepts
        self.penalty = X.new_zeros(X.shape[1], 1)
        self.path: dict[float, Tensor] = {}

    def solve(self, C: float, start: Tensor | None = None) -> Solution:
        """Minimise C · Σ weight · loss + ½‖W‖², until the predicted relative decrease is below `tol`."""
        self.penalty[:-1] = 1 / (C * self.loss.total_weight)
        self.weights = self._extrapolated(C) if start is None else start
        torch.mm(self.X, self.weights, out=self.logits)
        value, residuals = self._at(torch.zeros_like(self.weights), 0.0)[::2]
        gradient = self._gradient(residuals)
        history: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=_HISTORY)
        iterations, converged = 0, False
        while True:
            if iterations % _REFRESH == 0:
                precondition = self.loss.preconditioner(self.logits, self.variances, self.penalty)
            direction = -_inverse_hessian(gradient, history, precondition)
            slope = float(_dot(gradient, direction))
            converged = -slope / 2 <= self.tol * value and (iterations > 0 or -slope / 2 <= 1e-3 * self.tol * value)
            if converged or iterations == self.max_iter:
                break
            torch.mm(self.X, direction, out=self.change)
            if (found := self._line_search(direction, value, slope)) is None:
                break
            step, value, residuals = found
            self.weights = self.weights.add(direction, alpha=step)
            self.logits.add_(self.change, alpha=step)
            previous, gradient = gradient, self._gradient(residuals)
            moved, turned = step * direction, gradient - previous
            history.append((moved, turned, 1 / _dot(moved, turned)))
            iterations += 1
        self.path[math.log(C)] = self.weights
        return Solution(self.weights, iterations, converged)

    def _extrapolated(self, C: float) -> Tensor:
        """A start on the line, in log C, through the two nearest solutions."""
        at = math.log(C)
        near = sorted(self.path, key=lambda known: abs(known - at))[:2]
        if len(near) < 2:
            return self.path[near[0]] if near else self.weights
        reach = max(-1.0, (at - near[0]) / (near[1] - near[0]))
        return self.path[near[0]].lerp(self.path[near[1]], reach)

    def _gradient(self, residuals: Tensor) -> Tensor:
        return self.loss.cleaned(torch.addmm(self.penalty * self.weights, self.X.T, residuals))

    def _at(self, direction: Tensor, step: float) -> tuple[float, float, Tensor]:
        """The objective, its slope along `direction`, and the residuals, `step` along that direction."""
        loss, residuals = self.loss(self.logits, self.change, step)
        weights = self.weights.add(direction, alpha=step)
        pull = self.penalty * weights
        slope = _dot(residuals, self.change) + _dot(pull, direction)
        value, slope_value = torch.stack([loss + (pull * weights).sum() / 2, slope.double()]).tolist()
        return value, slope_value, residuals

    def _line_search(self, direction: Tensor, value: float, slope: float) -> tuple[float, float, Tensor] | None:
        """Secant steps toward the root of the slope, which rounding spoils later than it does the value."""
        step, low, high = 1.0, (0.0, slope), None
        for _ in range(40):
            trial, trial_slope, residuals = self._at(direction, step)
            if abs(trial_slope) <= -_SLOPE * slope and (trial_slope <= 0 or trial <= value * (1 + 1e-6)):
                return step, trial, residuals
            if trial_slope < 0:
                low = step, trial_slope
            else:
                high = step, trial_slope
            if high is None:
                step *= min(8.0, slope / min(slope - trial_slope, slope / 8))
            else:
                step = low[0] + (high[0] - low[0]) * min(0.9, max(0.1, low[1] / (low[1] - high[1])))
        return None


def _inverse_hessian(
    gradient: Tensor, history: deque[tuple[Tensor, Tensor, Tensor]], precondition: Callable[[Tensor], Tensor]
) -> Tensor:
    """The two-loop recursion."""
    result, shares = gradient.clone(), []
    for moved, turned, inverse in reversed(history):
        shares.append(inverse * _dot(moved, result))
        result.addcmul_(turned, shares[-1], value=-1)
    result = precondition(result)
    if history:
        _, turned, inverse = history[-1]
        result /= inverse * _dot(turned, precondition(turned))
    for (moved, turned, inverse), share in zip(history, reversed(shares), strict=True):
        result.addcmul_(moved, share - inverse * _dot(turned, result))
    return result
