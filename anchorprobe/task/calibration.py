"""How far confidence is from accuracy, always over a whole split."""

import numpy as np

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
