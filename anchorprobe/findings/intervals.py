"""The interval around an accuracy, or around a paired difference of two."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit


class PairedCell(NamedTuple):
    differences: np.ndarray
    """Model minus baseline, right being 1 and wrong 0: [seeds, few-shot draws, images]."""
    groups: np.ndarray
    """Equal for images that are not independent [images]. Cells may share groups."""
    overlap: np.ndarray | float = 1.0
    """The factor on each image's variance, for the overlap of folds."""
    pictures: np.ndarray | None = None
    """Equal for copies [images]. The groups if unset."""
    seen: np.ndarray | bool = False
    """Flags [images] of those that a model or its head was given."""

    def less(self, baseline: "PairedCell") -> "PairedCell":
        """Fixed weights have one seed, and a full fit one draw; either is set against each of the other's."""
        return self._replace(
            differences=self.differences - baseline.differences,
            overlap=np.maximum(self.overlap, baseline.overlap),
            seen=self.seen | baseline.seen,
        )

    def unseen(self) -> "PairedCell | None":
        """Its other images, if there are any."""
        if not np.any(self.seen):
            return self
        rows = np.flatnonzero(np.logical_not(self.seen))
        pictures = None if self.pictures is None else self.pictures[rows]
        overlap = np.broadcast_to(self.overlap, len(self.groups))[rows]
        return PairedCell(self.differences[..., rows], self.groups[rows], overlap, pictures) if len(rows) else None


@dataclass(frozen=True)
class Difference:
    """The mean over cells of a difference in accuracy, and its three sources of error."""

    by_seed: np.ndarray
    by_draw: np.ndarray
    test_error: float
    """The standard error, by a jackknife that leaves out one group at a time."""
    freedom: float
    """Its degrees: one less than the number of equally large groups that would be as good."""
    groups: int

    @classmethod
    def of(cls, cells: Sequence[PairedCell], weights: Sequence[float] | None = None) -> "Difference":
        """`weights` sum to 1, and are equal if unset."""
        weighted = list(zip(cells, weights or [1 / len(cells)] * len(cells), strict=True))
        means = sum((weight * cell.differences.mean(2) for cell, weight in weighted), np.zeros((1, 1)))
        parts = (_pulls(cell, weight, means.mean()) for cell, weight in weighted)
        groups, pulls, shares = map(np.concatenate, zip(*parts, strict=True))
        # Summed for each group first, because its errors in different cells are not independent.
        group = np.unique(groups, return_inverse=True)[1]
        pulls, shares = np.bincount(group, pulls), np.bincount(group, shares)
        error, freedom = float(np.linalg.norm(pulls)), float(1 / (shares @ shares) - 1)
        return cls(means.mean(1), means.mean(0), error, freedom, len(pulls))

    @property
    def mean(self) -> float:
        return float(self.by_seed.mean())

    def half_width(self, comparisons: int = 1, least: float = 0) -> float:
        """Of the 95% interval; with Bonferroni's correction if it is one of several `comparisons`.

        The term for the images lies between `least` and 1, which it is for a single group.
        """
        level = 1 - 0.025 / comparisons
        of_images = stdtrit(self.freedom, level) * self.test_error if self.groups > 1 else 1
        squared = np.clip(of_images, least, 1) ** 2
        for repeats in (self.by_seed, self.by_draw):
            if len(repeats) > 1:
                squared += stdtrit(len(repeats) - 1, level) ** 2 * repeats.var(ddof=1) / len(repeats)
        return float(np.sqrt(squared))


def _pulls(cell: PairedCell, weight: float, overall: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cell's groups; how far the `overall` mean would move without each; and each one's share of that mean."""
    values = cell.differences.mean((0, 1))
    groups, group, sizes = np.unique(cell.groups, return_inverse=True, return_counts=True)
    if len(groups) > 1:
        sums = np.bincount(group, (values - values.mean()) * np.sqrt(cell.overlap))
        pulls = sums / (len(values) - sizes) * np.sqrt(1 - 1 / len(groups))
    else:  # The whole cell goes with it.
        pulls = np.full(1, (values.mean() - overall) * np.sqrt(np.max(cell.overlap)) / (1 - weight or 1))
    return groups, weight * pulls, weight * sizes / len(values)


def accuracy_half_width(cells: Sequence[PairedCell], weights: Sequence[float] | None = None) -> float:
    """Of the 95% interval of a mean accuracy, which is the difference from a model that is always wrong.

    Where all images agree their variance is zero, so their term is at least Wilson's interval for that case.
    """
    pictures = np.unique(np.concatenate([cell.groups if cell.pictures is None else cell.pictures for cell in cells]))
    squared = ndtri(0.975) ** 2
    return Difference.of(cells, weights).half_width(least=squared / (len(pictures) + squared))
