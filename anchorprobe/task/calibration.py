"""What else is reported of classes, such as how far confidence is from accuracy. Each is over a whole split."""

from collections.abc import Callable

import numpy as np

from probe.scoring import PerImage

BINS = 15
_MESH = 4096


def reliability(confidence: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """For each of 15 equal bins, its count, summed confidence and number correct: [15, 3]."""
    bins = (np.ceil(confidence * BINS).astype(int) - 1).clip(0, BINS - 1)
    columns = (np.ones(len(bins)), confidence, correct.astype(float))
    return np.stack([np.bincount(bins, column, BINS) for column in columns], 1)


def ece(confidence: np.ndarray, correct: np.ndarray) -> float:
    _, confident, right = reliability(confidence, correct).T
    return float(np.abs(confident - right).sum() / len(confidence))


def smoothed_ece(confidence: np.ndarray, correct: np.ndarray) -> float:
    """The smECE of Błasiok and Nakkiran: the error under a Gaussian kernel as wide as that error itself."""
    from scipy.fft import dct, idct

    cells = np.minimum((confidence * _MESH).astype(int), _MESH - 1)
    # A Gaussian reflected at 0 and 1 is diagonal in the cosine basis.
    spectrum = dct(np.bincount(cells, confidence - correct, _MESH) / len(cells))
    low, high = 0.0, 1.0
    for _ in range(20):
        width = (low + high) / 2
        error = np.abs(idct(spectrum * np.exp(-((np.pi * np.arange(_MESH) * width) ** 2) / 2))).sum()
        low, high = (width, high) if error > width else (low, width)
    return float(error)


def _nll(scored: PerImage) -> float:
    """Over the images whose class the head knows."""
    known = scored["nll"][~np.isnan(scored["nll"])]
    return known.mean() if len(known) else np.nan


OF_CONFIDENCE: dict[str, Callable[[PerImage], float]] = {
    "top5": lambda scored: scored["in_top5"].mean(),
    "nll": _nll,
    "brier": lambda scored: scored["brier"].mean(),
    "ece": lambda scored: ece(scored["confidence"], scored["correct"]),
    "smoothed_ece": lambda scored: smoothed_ece(scored["confidence"], scored["correct"]),
}
"""Each takes one draw's stored columns [N], so a new one refits nothing."""


def of_confidence(arrays: PerImage) -> dict[str, float | None]:
    """Each of `OF_CONFIDENCE` as a mean over the draws; None where it is undefined or infinite."""
    by_draw = {name: values for name, values in arrays.items() if values.ndim == 2}
    draws = [{name: values[draw] for name, values in by_draw.items()} for draw in range(len(arrays["correct"]))]
    means = {name: float(np.mean(list(map(metric, draws)))) for name, metric in OF_CONFIDENCE.items()}
    return {name: mean if np.isfinite(mean) else None for name, mean in means.items()}
