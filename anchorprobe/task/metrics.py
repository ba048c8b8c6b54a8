"""The metrics of a cell, each a function of the stored per-image results. A new one refits nothing."""

from collections.abc import Callable

import numpy as np

from anchorprobe.task.calibration import ece, smoothed_ece
from probe.scoring import PerImage


def class_accuracies(correct: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each of the `classes` [N] that occurs, in the order of their numbers."""
    sizes = np.bincount(classes)
    return np.bincount(classes, correct)[sizes > 0] / sizes[sizes > 0]


def _nll(scored: PerImage) -> float:
    """Over the images whose class the head knows."""
    known = scored["nll"][~np.isnan(scored["nll"])]
    return known.mean() if len(known) else np.nan


METRICS: dict[str, Callable[[PerImage], float]] = {
    "accuracy": lambda scored: scored["correct"].mean(),
    "balanced_accuracy": lambda scored: class_accuracies(scored["correct"], scored["class"]).mean(),
    "top5": lambda scored: scored["in_top5"].mean(),
    "nll": _nll,
    "brier": lambda scored: scored["brier"].mean(),
    "ece": lambda scored: ece(scored["confidence"], scored["correct"]),
    "smoothed_ece": lambda scored: smoothed_ece(scored["confidence"], scored["correct"]),
}
"""Each takes one draw's columns [N], with `class` numbering the target's own classes."""


def summarise(draws: list[PerImage]) -> dict[str, float | None]:
    """Each metric's mean over the draws; None where it is undefined or infinite."""
    means = {name: float(np.mean([metric(draw) for draw in draws])) for name, metric in METRICS.items()}
    return {name: mean if np.isfinite(mean) else None for name, mean in means.items()}
