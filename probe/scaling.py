"""How features are scaled for a fit. All but `l2` fold into the head, which stays linear in the cached features."""

import numpy as np
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.utils import gen_batches

from probe.kinds.linear import Linear
from probe.method import Examples

_PRIOR_IMAGES = 50
"""In a shrunk variance, the mean over the columns weighs as much as this many images."""
_PRIOR_SHOTS = 10
"""With this many images of a class, the rows' lengths are evened out half way."""
FEWEST_FEATURES = 32
"""Fewer columns are measurements, whose rows' lengths mean something."""
_SWAMPED = 100
"""Times a usual column's variance. Tables in mixed units come to thousands, and networks' features to some tens."""


def are_in_mixed_units(X: np.ndarray) -> bool:
    """Whether the columns are so unequal that some would drown the others.

    A network's rarely active columns are small too, but many others share its variance.
    """
    variances, sizes = X.var(0, dtype=np.float64), np.abs(X)
    is_active = (sizes > sizes.max(0) / 20).mean(0) > 0.75
    varying, active = variances[variances > 0], variances[is_active & (variances > 0)]
    if len(X) < 4 or not len(varying):
        return False
    if varying.sum() ** 2 < 4 * np.square(varying).sum() and varying.max() > _SWAMPED * np.median(varying):
        return True  # Fewer than four columns hold nearly all of it.
    return bool(2 * len(active) > len(varying) and active.mean() > _SWAMPED * np.quantile(active, 0.25))


def column_scales(X: np.ndarray, normalize: str, images: int) -> tuple[np.ndarray, float]:
    """Scales [D] for `images` distinct rows, and the unit of the grid of C, which undoes the features' overall size."""
    scaler = StandardScaler()
    for rows in gen_batches(len(X), 1024):
        scaler.partial_fit(X[rows])
    usual = float(scaler.var_.mean()) or 1.0
    if normalize == "standardize":
        return scaler.scale_, 1.0
    if normalize == "auto":
        # A column that is rarely active looks constant in a few images, and its own deviation would blow it up.
        return np.sqrt((images * scaler.var_ + _PRIOR_IMAGES * usual) / (images + _PRIOR_IMAGES)), 1.0
    return np.ones(X.shape[1]), 1 / usual


def scaled(examples: Examples, settings: Linear) -> tuple[np.ndarray, np.ndarray, float]:
    """The rows to fit [N, D] with their `column_scales`, where there are no classes whose rows could be evened out."""
    X, count = examples.features["mean"], len(np.unique(examples.pictures))
    X = normalize(X) if settings.normalize == "l2" else X
    return X, *column_scales(X, settings.for_images(count, len(examples.classes)).normalize, count)


def evening_factors(X: np.ndarray, shots: float) -> np.ndarray:
    """Factors [N, 1] that bring the rows toward their mean length, the more so the fewer a class has.

    A class whose few examples happen to be short lies near every image, and would take the others' test images.
    """
    lengths = np.linalg.norm(X, axis=1, keepdims=True)
    ratios = np.divide(lengths.mean(), lengths, out=np.ones_like(lengths), where=lengths > 0)
    return ratios ** (_PRIOR_SHOTS / (_PRIOR_SHOTS + shots))
