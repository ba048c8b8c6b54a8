"""From a source's cached columns to the head that the settings ask for."""

from collections.abc import Mapping

import numpy as np
from sklearn.utils.class_weight import compute_sample_weight

from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.devices import chosen_device
from probe.heads import Head, LinearHead, NeighbourHead
from probe.settings import ProbeSettings
from probe.tuning import fit_linear


def fit_head(
    columns: Mapping[str, np.ndarray],
    labels: np.ndarray,
    classes: list[str],
    settings: ProbeSettings,
    groups: np.ndarray | None = None,
) -> Head:
    """`labels` [N] are positions in `classes`, each of which occurs. Equal `groups` [N] mark copies of an image."""
    if len(classes) < 2:
        raise UserError(f"a probe needs at least two classes, but the source has {len(classes)}")
    X = columns["mean"]
    if settings.needs.votes:
        return NeighbourHead(classes, X, labels, settings.neighbours, settings.temperature, {"n_train": len(X)})
    views = (columns["views"], columns["masked_views"]) if settings.needs.views else None
    weights = compute_sample_weight(settings.class_weight, labels)
    tuned = fit_linear(X, labels, weights, settings, chosen_device(), views, groups)
    fit = {
        "n_train": len(X),
        "C": tuned.C,
        "iterations": tuned.head.iterations,
        "converged": tuned.head.converged,
        "at_edge": bool(tuned.at_edge),
    }
    return LinearHead(classes, tuned.head.coef, tuned.head.intercept, settings.normalize == "l2", fit)
