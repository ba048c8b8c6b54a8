"""A tuned softmax head: scale, choose C, refit on everything."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.preprocessing import normalize
from sklearn.utils.class_weight import compute_sample_weight

from anchorprobe_core.runtime.devices import Device, chosen_device
from anchorprobe_core.runtime.precision import tf32
from anchorprobe_core.storage.hashes import first_rows
from probe.basis import Basis
from probe.heads import LinearHead
from probe.kinds.linear import Linear
from probe.method import Examples, Views
from probe.objective import Targets
from probe.paths import NativePath, Path, SklearnPath, Solved, basis_for
from probe.scaling import column_scales, evening_factors
from probe.selection import SELECTION_TOL, Merit, Score, chosen_C, held_out_folds


@dataclass(frozen=True)
class Tuned:
    head: Solved
    C: float
    at_edge: bool
    """Validation was still improving where the grid could extend no further."""


def softmax_head(examples: Examples, settings: Linear, merit: Merit | None) -> LinearHead:
    """Without a `merit`, C is chosen by the weighted accuracy."""
    X, labels = examples.features["mean"], examples.labels
    weights = compute_sample_weight(settings.class_weight, labels)
    together = examples.pictures, examples.groups
    tuned = fit_linear(X, labels, weights, settings, chosen_device(), examples.views, *together, merit)
    head = tuned.head
    fit = {"C": tuned.C, "iterations": head.iterations, "converged": head.converged, "at_edge": bool(tuned.at_edge)}
    return LinearHead(examples.classes, head.coef, head.intercept, settings.normalize == "l2", fit=fit)


def fit_linear(
    X: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    settings: Linear,
    device: Device,
    views: Views | None = None,
    pictures: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    merit: Merit | None = None,
) -> Tuned:
    """Fit features `X` [N, D] with `labels` 0..C-1 and row `weights`.

    With `views`, those are fitted instead. Scaling and validation still use `X`, since that is what the head will be
    given. Rows with equal `pictures` [N] are copies of one image, and no hold-out parts equal `groups` [N].
    """
    pictures = np.arange(len(X)) if pictures is None else pictures
    groups = first_rows(pictures if groups is None else groups)
    distinct = first_rows(pictures) == np.arange(len(X))
    count = int(distinct.sum())
    settings = settings.for_images(count, int(labels.max()) + 1)
    targets = Targets(labels, int(labels.max()) + 1, weights, np.zeros(len(X), bool))
    fitted, image_of_row = X, np.arange(len(X))
    if views:
        fitted, targets, image_of_row = _view_rows(views, targets)
    if settings.normalize == "l2":
        X, fitted = normalize(X), normalize(fitted)
    evened = X
    if settings.normalize == "auto":
        factors = evening_factors(X, count / targets.classes)
        evened, fitted = X * factors, fitted * factors[image_of_row]
    scale, unit = column_scales(evened, settings.normalize, count)
    with tf32(allowed=False):
        basis = basis_for(fitted, scale, targets.classes, settings.tol, device)

        def path(images: np.ndarray, tol: float) -> Path:
            kind = SklearnPath if settings.solver == "sklearn" else NativePath
            return kind(basis, fitted, np.flatnonzero(images[image_of_row]), targets, tol, settings.max_iter)

        C, start, at_edge = settings.C, None, False
        if C == "auto":
            tol, known = max(settings.tol, SELECTION_TOL), (labels, weights, groups)
            folds = [
                (path(~held, tol).solve, _HeldOut(basis, X, held & distinct, known, merit).score)
                for held in held_out_folds(labels, settings.seed, pictures, groups)
            ]
            C, start, at_edge = chosen_C(folds, unit, settings.select_by)
            folds.clear()  # Before the refit takes as much memory again.
        return Tuned(path(np.ones(len(X), bool), settings.tol).solve(C, start), C, at_edge)


def _view_rows(views: Views, images: Targets) -> tuple[np.ndarray, Targets, np.ndarray]:
    """One row for each view, with its target and its image."""
    count, each = views.rows.shape[:2]
    image = np.repeat(np.arange(count), each)
    weights, uniform = images.weights[image] * np.tile(views.shares, count), np.tile(views.uniform, count)
    return views.rows.reshape(len(image), -1), Targets(images.labels[image], images.classes, weights, uniform), image


class _HeldOut:
    def __init__(
        self, basis: Basis, X: np.ndarray, rows: np.ndarray, known: tuple[np.ndarray, ...], merit: Merit | None
    ) -> None:
        labels, weights, groups = known
        self.mean, self.groups, self.merit = basis.mean, groups[rows], merit
        self.X = torch.as_tensor(X[rows] - basis.mean).to(basis.device, basis.dtype)
        self.labels, self.weights = (torch.as_tensor(a[rows], device=basis.device) for a in (labels, weights))

    def score(self, head: Solved) -> Score:
        coef, intercept = (torch.as_tensor(a).to(self.X) for a in (head.coef, head.intercept + head.coef @ self.mean))
        logits = torch.addmm(intercept, self.X, coef.T)
        losses = torch.nn.functional.cross_entropy(logits, self.labels, reduction="none")
        if self.merit:
            hits = self.merit(self.labels.cpu().numpy(), logits.cpu().numpy())
        else:
            hits = ((logits.argmax(1) == self.labels) * self.weights).cpu().numpy()
        return Score.of(float(losses.double() @ self.weights), hits, self.groups)
