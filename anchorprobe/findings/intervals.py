"""The interval around an accuracy, or around a paired difference of two."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit


class PairedCell(NamedTuple):
    differences: np.ndarray
    """Model minus baseline, right being 1 and wrong 0: [seeds, few-shot draws, images]."""
    origins: np.ndarray
    """Which picture each image is [images]. Cells may share pictures, as they are or corrupted."""
    overlap: np.ndarray | float = 1.0
    """The factor on each image's variance, for the overlap of folds."""


@dataclass(frozen=True)
class Difference:
    """The mean over cells of a difference in accuracy, and its three sources of error."""

    by_seed: np.ndarray
    by_draw: np.ndarray
    test_error: float
    pictures: int

    @classmethod
    def of(cls, cells: Sequence[PairedCell], weights: Sequence[float] | None = None) -> "Difference":
        """`weights` sum to 1, and are equal if unset."""
        weights = weights or [1 / len(cells)] * len(cells)
        means, pulls = np.zeros((1, 1)), []
        for cell, weight in zip(cells, weights, strict=True):
            means = means + weight * cell.differences.mean(2)
            values = cell.differences.mean((0, 1))
            size = len(values)
            pulls.append(weight * (values - values.mean()) * np.sqrt(cell.overlap) / np.sqrt(size * max(1, size - 1)))
        # Summed for each picture first, because its errors in different cells are not independent.
        _, picture = np.unique(np.concatenate([cell.origins for cell in cells]), return_inverse=True)
        by_picture = np.bincount(picture, np.concatenate(pulls))
        return cls(means.mean(1), means.mean(0), float(np.linalg.norm(by_picture)), len(by_picture))

    @property
    def mean(self) -> float:
        return float(self.by_seed.mean())

    def half_width(self, comparisons: int = 1) -> float:
        """Of the 95% interval; with Bonferroni's correction if it is one of several `comparisons`."""
        level = 1 - 0.025 / comparisons
        squared = (ndtri(level) * self.test_error) ** 2
        for repeats in (self.by_seed, self.by_draw):
            if len(repeats) > 1:
                squared += stdtrit(len(repeats) - 1, level) ** 2 * repeats.var(ddof=1) / len(repeats)
        return float(np.sqrt(squared))


def accuracy_half_width(cells: Sequence[PairedCell], weights: Sequence[float] | None = None) -> float:
    """Of the 95% interval of a mean accuracy, which is the difference from a model that is always wrong.

    Where all images agree their variance is zero, so their term is at least Wilson's interval for that case.
    """
    found, z = Difference.of(cells, weights), ndtri(0.975)
    return replace(found, test_error=max(found.test_error, z / (found.pictures + z**2))).half_width()
