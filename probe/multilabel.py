"""A logistic head for each label. They are solved together, and share one C."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from anchorprobe_core.dividing import rarest_labels
from anchorprobe_core.runtime.devices import chosen_device
from anchorprobe_core.runtime.precision import tf32
from anchorprobe_core.storage.hashes import first_rows
from probe.heads import LinearHead
from probe.kinds.linear import Linear
from probe.method import Examples
from probe.objective import Sigmoids
from probe.paths import basis_for
from probe.scaling import scaled
from probe.selection import SELECTION_TOL, Merit, Score, chosen_C, held_out_folds
from probe.solver import Solution, Solver


def sigmoid_head(examples: Examples, settings: Linear, merit: Merit | None) -> LinearHead:
    (X, scale, unit), flags = scaled(examples, settings), examples.labels
    distinct = first_rows(examples.pictures) == np.arange(len(X))
    weights = _weights(flags, settings.class_weight == "balanced")
    with tf32(allowed=False):
        basis = basis_for(X, scale, flags.shape[1], settings.tol, chosen_device())

        def solver(rows: np.ndarray, usable: np.ndarray | bool, tol: float) -> Solver:
            projected = basis.project(X, np.flatnonzero(rows))
            return Solver(projected, Sigmoids(flags[rows], weights[rows] * usable, projected), tol, settings.max_iter)

        C, start, at_edge = settings.C, None, False
        if C == "auto":
            folds = []
            for held in held_out_folds(rarest_labels(flags), settings.seed, examples.pictures, examples.groups):
                # A label that the rest cannot teach has no say in this fold.
                usable, rows = (flags[~held] == 1).any(0) & (flags[~held] == 0).any(0), np.flatnonzero(held & distinct)
                truth = np.where(usable, flags[rows], np.nan), weights[rows] * usable, examples.groups[rows]
                score = partial(_score, basis.project(X, rows), *truth, merit)
                folds.append((solver(~held, usable, max(settings.tol, SELECTION_TOL)).solve, score))
            C, start, at_edge = chosen_C(folds, unit, settings.select_by)
            folds.clear()  # Before the refit takes as much memory again.
        last = solver(np.ones(len(X), bool), True, settings.tol)
        solved, iterations, converged = last.solve(C, start.weights if start else None)
        coef, intercept = basis.restore(solved)
    fit = {"C": C, "iterations": iterations, "converged": converged, "at_edge": at_edge}
    return LinearHead(examples.classes, coef, intercept, settings.normalize == "l2", task="multilabel", fit=fit)


def _weights(flags: np.ndarray, is_balanced: bool) -> np.ndarray:
    """[N, L]; 0 where a label is not known."""
    weights, known = np.zeros(flags.shape), (~np.isnan(flags)).sum(0)
    for side in (flags == 0, flags == 1):
        weights += side * (known / (2 * side.sum(0)) if is_balanced else 1)
    return weights


def _score(
    X: Tensor, flags: np.ndarray, weights: np.ndarray, groups: np.ndarray, merit: Merit | None, head: Solution
) -> Score:
    logits = torch.mm(X, head.weights).double().cpu().numpy()
    loss = float((np.logaddexp(0, np.where(flags == 1, -logits, logits)) * weights).sum())
    return Score.of(loss, merit(flags, logits) if merit else np.zeros(len(groups)), groups)
