"""A ridge head: scikit-learn's `Ridge(alpha=1 / C)` for each quantity, at one C.

The rows are read once, into the sums of products of each fold. One decomposition of those then gives every C.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from anchorprobe_core.storage.hashes import first_rows
from probe.heads import LinearHead
from probe.kinds.linear import Linear
from probe.method import Examples
from probe.scaling import scaled
from probe.selection import Score, chosen_C, held_out_folds

_CHUNK = 2048


class _Space(NamedTuple):
    """Features centred and scaled. If the rows are fewer than the columns, also reduced to the span of the rows."""

    mean: np.ndarray
    scale: np.ndarray
    span: np.ndarray | None

    @classmethod
    def of(cls, X: np.ndarray, scale: np.ndarray) -> "_Space":
        mean = X.mean(0, dtype=np.float64)
        return cls(mean, scale, np.linalg.qr(((X - mean) / scale).T)[0] if len(X) < X.shape[1] else None)

    def rows(self, X: np.ndarray) -> np.ndarray:
        centred = X - self.mean
        centred /= self.scale
        return centred if self.span is None else centred @ self.span

    def coef(self, weights: np.ndarray) -> np.ndarray:
        """From [width, T] in this space to [T, D] on the features."""
        return (weights if self.span is None else self.span @ weights).T / self.scale


def _products(space: _Space, X: np.ndarray, Y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Z'Z, where Z has the columns 1, the features and `Y`, for the flagged `rows`."""
    total = np.zeros(())
    for own in np.array_split(np.flatnonzero(rows), 1 + rows.sum() // _CHUNK):
        Z = np.column_stack([np.ones(len(own)), space.rows(X[own]), Y[own]])
        total = total + Z.T @ Z
    return total


class _Path:
    """Of the quantities that are known for the same rows, from the `_products` of those."""

    def __init__(self, products: np.ndarray, quantities: int) -> None:
        self._means = products[0, 1:] / max(1, products[0, 0])
        centred = products[1:, 1:] - np.outer(products[0, 1:], self._means)
        self._width = width = len(centred) - quantities
        self._variances, self._rotation = np.linalg.eigh(centred[:width, :width])
        self._rotated = self._rotation.T @ centred[:width, width:]

    def solve(self, C: float) -> np.ndarray:
        """Weights [width + 1, T], with the intercepts last."""
        weights = self._rotation @ (self._rotated / (self._variances.clip(0)[:, None] + 1 / C))
        return np.vstack([weights, self._means[self._width :] - self._means[: self._width] @ weights])


def ridge_head(examples: Examples, settings: Linear) -> LinearHead:
    X, scale, unit = scaled(examples, settings)
    space, centre = _Space.of(X, scale), np.nanmean(examples.labels, 0)
    Y, held_out = examples.labels - centre, []
    if settings.C == "auto":
        held_out = held_out_folds(np.zeros(len(X), np.int64), settings.seed, examples.pictures, examples.groups)
    blocks = [*held_out, ~np.any([np.zeros(len(X), bool), *held_out], 0)]
    alike: dict[bytes, list[int]] = {}
    for column, gaps in enumerate(np.isnan(Y).T):
        alike.setdefault(gaps.tobytes(), []).append(column)
    paths: list[list[_Path]] = [[] for _ in blocks]
    for columns in alike.values():
        own = Y[:, columns]
        *parts, rest = (_products(space, X, own, block & ~np.isnan(own[:, 0])) for block in blocks)
        whole = sum(parts, rest)
        for found, left_out in zip(paths, [*parts, 0], strict=True):
            found.append(_Path(whole - left_out, len(columns)))
    order = np.argsort(np.concatenate(list(alike.values())))

    def solve(own: list[_Path], C: float) -> np.ndarray:
        return np.hstack([path.solve(C) for path in own])[:, order]

    def score(features: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> Score:
        """R² weighs each quantity by its variance, and MAE takes them as they are."""
        errors = np.nan_to_num(features @ weights[:-1] + weights[-1] - Y[rows])
        losses = (np.abs(errors) if settings.select_by == "mae" else np.square(errors) / variances).sum(1)
        return Score.of(float(losses.sum()), -losses, examples.groups[rows])

    C, at_edge, variances = settings.C, False, np.where(np.nanvar(Y, 0) > 0, np.nanvar(Y, 0), 1)
    if C == "auto":
        scored = [held & (first_rows(examples.pictures) == np.arange(len(X))) for held in held_out]
        folds = [
            (partial(solve, own), partial(score, space.rows(X[rows]), rows))
            for own, rows in zip(paths[:-1], scored, strict=True)
        ]
        C, _, at_edge = chosen_C(folds, unit, settings.select_by)
    weights = solve(paths[-1], C)
    coef = space.coef(weights[:-1])
    intercept, fit = weights[-1] + centre - coef @ space.mean, {"C": C, "converged": True, "at_edge": at_edge}
    return LinearHead(examples.classes, coef, intercept, settings.normalize == "l2", task="regression", fit=fit)
