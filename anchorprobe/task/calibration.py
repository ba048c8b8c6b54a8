"""What else is reported of classes, such as how far confidence is from accuracy. Each is over a whole split."""

from collections.abc import Callable

import numpy as np

from probe.scoring import PerImage

BINS = 15
_MESH = 4096
_NOISE_DRAWS = 16


def reliability(confidence: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """For each of 15 equal bins, its count, summed confidence and number correct: [15, 3]."""
    bins = (np.ceil(confidence * BINS).astype(int) - 1).clip(0, BINS - 1)
    columns = (np.ones(len(bins)), confidence, correct.astype(float))
    return np.stack([np.bincount(bins, column, BINS) for column in columns], 1)


def ece(confidence: np.ndarray, correct: np.ndarray) -> float:
    _, confident, right = reliability(confidence, correct).T
    return float(np.abs(confident - right).sum() / len(confidence))


class SmoothedErrors:
    """Confidence less correctness [N], under a Gaussian kernel as wide as the total of the smoothed error itself.

    That total is the smECE of Błasiok and Nakkiran.
    """

    def __init__(self, confidence: np.ndarray, correct: np.ndarray) -> None:
        self._cells, self._errors = np.minimum((confidence * _MESH).astype(int), _MESH - 1), confidence - correct
        on_mesh = np.bincount(self._cells, self._errors, _MESH) / len(confidence)
        low, high = 0.0, 1.0
        for _ in range(20):
            self._width = (low + high) / 2
            self._curve = self._smoothed(on_mesh)
            self.total = float(np.abs(self._curve).sum())
            low, high = (self._width, high) if self.total > self._width else (low, self._width)

    def _smoothed(self, on_mesh: np.ndarray) -> np.ndarray:
        from scipy.fft import dct, idct

        # A Gaussian reflected at 0 and 1 is diagonal in the cosine basis.
        return idct(dct(on_mesh) * np.exp(-((np.pi * np.arange(_MESH) * self._width) ** 2) / 2))

    def of_images(self) -> np.ndarray:
        """Each image's error, signed as the curve is around its confidence [N]. Their mean is the total."""
        return self._smoothed(np.sign(self._curve))[self._cells] * self._errors

    def bias(self) -> float:
        """How much of the total is noise, which counts as error wherever the true curve is near zero.

        Adding as much noise again makes a curve of pure noise √2 times as large, and leaves a clear error as it is.
        """
        deviations = np.bincount(self._cells, self._errors**2, _MESH) ** 0.5 / len(self._errors)
        noise = self._smoothed(deviations * np.random.default_rng(0).standard_normal((_NOISE_DRAWS, _MESH)))
        with_more = np.maximum(np.abs(self._curve), np.abs(noise)).sum(1).mean()  # The mean of curve ± noise.
        return float((with_more - self.total) / (2**0.5 - 1))


def smoothed_ece(confidence: np.ndarray, correct: np.ndarray) -> float:
    return SmoothedErrors(confidence, correct).total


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
