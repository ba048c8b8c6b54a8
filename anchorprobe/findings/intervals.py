"""The interval around a paired difference in accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass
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

    @classmethod
    def of(cls, cells: Sequence[PairedCell]) -> "Difference":
        means = np.mean([cell.differences.mean(2) for cell in cells], 0)
        pulls = []
        for cell in cells:
            values = cell.differences.mean((0, 1))
            size = len(values)
            pulls.append(
                (values - values.mean()) * np.sqrt(cell.overlap) / np.sqrt(size * max(1, size - 1)) / len(cells)
            )
        # Summed for each picture first, because its errors in different cells are not independent.
        _, picture = np.unique(np.concatenate([cell.origins for cell in cells]), return_inverse=True)
        return cls(means.mean(1), means.mean(0), float(np.linalg.norm(np.bincount(picture, np.concatenate(pulls)))))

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
