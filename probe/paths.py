"""The two solvers behind one interface: heads for one set of rows, at one C after another."""

import warnings
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from anchorprobe_core.runtime.devices import CPU, Device
from probe.basis import Basis
from probe.objective import CrossEntropy, Targets
from probe.solver import Solver


class Solved(NamedTuple):
    """Softmax weights on the features as given, with a row for every class, even for two."""

    coef: np.ndarray
    intercept: np.ndarray
    iterations: int
    converged: bool
    state: Any = None
    """A warm start for another path over the same basis."""


class Path(Protocol):
    def solve(self, C: float, start: Solved | None = None) -> Solved: ...


def basis_for(X: np.ndarray, scale: np.ndarray, classes: int, tol: float, device: Device) -> Basis:
    """In float64 where the tolerance needs it, or the problem is so small that neither it nor a GPU matters."""
    if X.size * classes < 2e7:
        return Basis(X, scale, torch.float64, CPU.place)
    place = device.place if device.has_float64 else CPU.place  # Losses are summed in it at any tolerance.
    return Basis(X, scale, torch.float64 if tol < 1e-7 else torch.float32, place)


class NativePath:
    def __init__(
        self, basis: Basis, X: np.ndarray, rows: np.ndarray, targets: Targets, tol: float, max_iter: int
    ) -> None:
        projected = basis.project(X, rows)
        self.basis, self.solver = basis, Solver(projected, CrossEntropy(targets.take(rows), projected), tol, max_iter)
        # scikit-learn fits one vector w for two classes; the softmax fits ±w/2, with half the penalty.
        self.share = 0.5 if targets.classes == 2 else 1.0

    def solve(self, C: float, start: Solved | None = None) -> Solved:
        weights, iterations, converged = self.solver.solve(C * self.share, start.state if start else None)
        coef, intercept = self.basis.restore(weights)
        return Solved(coef, intercept - intercept.mean(), iterations, converged, weights)


class SklearnPath:
    def __init__(
        self, basis: Basis, X: np.ndarray, rows: np.ndarray, targets: Targets, tol: float, max_iter: int
    ) -> None:
        self.basis, self.X, self.targets = basis, (X[rows] - basis.mean) / basis.scale, targets.take(rows)
        self.model = LogisticRegression(tol=tol, max_iter=max_iter, warm_start=True)

    def solve(self, C: float, start: Solved | None = None) -> Solved:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            self.model.set_params(C=C).fit(self.X, self.targets.labels, self.targets.weights)
        coef = self.model.coef_ / self.basis.scale
        intercept = self.model.intercept_ - coef @ self.basis.mean
        if len(coef) == 1:
            coef, intercept = np.concatenate([-coef, coef]) / 2, np.concatenate([-intercept, intercept]) / 2
        converged = not any(warning.category is ConvergenceWarning for warning in caught)
        return Solved(coef, intercept - intercept.mean(), int(self.model.n_iter_[0]), converged)
