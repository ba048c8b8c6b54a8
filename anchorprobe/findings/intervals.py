"""A mean score, or a paired difference of two, with its interval."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from anchorprobe.task.metrics import Scale

_REFIT_FACTOR = 1.25
"""On the variance over refits. With C held fixed, their deviation is only about nine tenths of the true one."""
_WIDEST = 1e6
"""Keeps the square of a half-width finite where there is next to no degree of freedom."""


class Scores(NamedTuple):
    """One model's results in one cell."""

    values: np.ndarray
    """[seeds, few-shot draws, images], whose mean is the metric: for accuracy, 1 if right. NaN if it is undefined."""
    groups: np.ndarray
    """Equal for images that are not independent [images]. Cells may share groups."""
    overlap: np.ndarray | float = 1.0
    """The factor on each image's variance, for the overlap of folds."""
    pictures: np.ndarray | None = None
    """Equal for copies [images]. The groups if unset."""
    seen: np.ndarray | bool = False
    """Flags [images] of those that the model or its head was given."""
    refits: np.ndarray | None = None
    """The values of heads that were fitted on resamples of the training images: [seeds, refits, images]."""
    fitted_share: float = 1.0
    """Of the training images, the part that one head is fitted on. The refits' variance counts in that proportion."""
    weights: np.ndarray | None = None
    """Each image's share in the evidence [images], if they are not equal."""
    bias: float = 0.0
    """Of the metric on so few images."""
    scale: Scale = Scale()
    rescore: Callable[[np.ndarray], "Scores"] | None = None
    """On some flagged images. It is for a metric whose values depend on the other images."""

    @property
    def shares(self) -> np.ndarray:
        return np.full(len(self.groups), 1 / len(self.groups)) if self.weights is None else self.weights

    def beside(self, other: "Scores") -> "Scores":
        """As they are compared with `other`: at the seeds that both have, and with what either model has seen.

        Fixed weights have one seed, which is set against each of the other's.
        """
        seeds = slice(len(other.values) if len(other.values) > 1 else None)
        return self._replace(
            values=self.values[seeds],
            overlap=np.maximum(self.overlap, other.overlap),
            seen=self.seen | other.seen,
            refits=None if self.refits is None else self.refits[seeds],
        )

    def unseen(self) -> "Scores | None":
        """Its other images, if there are any."""
        if not np.any(self.seen):
            return self
        if np.all(self.seen):
            return None
        rows, seeds = np.logical_not(self.seen), slice(len(self.values))
        if self.rescore:
            own = self.rescore(rows)
        else:
            refits = None if self.refits is None else self.refits[..., rows]
            own = Scores(self.values[..., rows], self.groups[rows], refits=refits)
        return self._replace(
            values=own.values[seeds],
            groups=own.groups,
            overlap=np.broadcast_to(self.overlap, len(rows))[rows],
            pictures=None if self.pictures is None else self.pictures[rows],
            seen=False,
            refits=None if own.refits is None else own.refits[seeds],
            weights=own.weights,
            bias=own.bias,
            rescore=None,
        )


@dataclass(frozen=True)
class Estimate:
    """A mean over cells, and what chance does to it. Each part is linear in the scores, so two estimates subtract."""

    means: np.ndarray
    """[seeds, draws]."""
    pulls: np.ndarray
    """How far the mean would move without each group [groups]. Their norm is the jackknife's standard error."""
    freedom: float
    """Its degrees: one less than the number of equally large groups that would be as good."""
    pictures: int
    """How many distinct ones were scored."""
    evidence: float
    """The number of pictures of equal weight that would be as good."""
    refits: np.ndarray = field(default_factory=lambda: np.zeros(1))
    """The mean under each resample of the training images [refits], up to a constant."""
    bias: float = 0.0
    scale: Scale = field(default_factory=Scale)

    @classmethod
    def of(cls, cells: Sequence[Scores], weights: Sequence[float] | None = None) -> "Estimate":
        """The cells weigh equally if `weights` is unset."""
        given = np.ones(len(cells)) if weights is None else np.array(weights)
        weighted = list(zip(cells, given / given.sum(), strict=True))
        means = sum((weight * cell.values.mean(2) for cell, weight in weighted), np.zeros((1, 1)))
        parts = (_pulls(cell, weight, means.mean()) for cell, weight in weighted)
        groups, pulls, shares = map(np.concatenate, zip(*parts, strict=True))
        # Summed for each group first, because its errors in different cells are not independent.
        group = np.unique(groups, return_inverse=True)[1]
        pictures = np.concatenate([cell.groups if cell.pictures is None else cell.pictures for cell in cells])
        of_images = np.concatenate([weight * cell.shares for cell, weight in weighted])
        distinct, picture = np.unique(pictures, return_inverse=True)
        refits = sum((weight * _refits(cell) for cell, weight in weighted), np.zeros(1))
        freedom, evidence = _as_many_equal(group, shares) - 1, _as_many_equal(picture, of_images)
        bias = sum(weight * _bias(cell) for cell, weight in weighted)
        return cls(means, np.bincount(group, pulls), freedom, len(distinct), evidence, refits, bias, cells[0].scale)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """For two on the same images."""
        pulls, refits = self.pulls - other.pulls, self.refits - other.refits
        bias = max(self.bias, other.bias) if self.scale.metric.is_smoothed else self.bias - other.bias
        return replace(self, means=self.means - other.means, pulls=pulls, refits=refits, bias=bias)

    @property
    def mean(self) -> float:
        return float(self.means.mean())

    @property
    def counts(self) -> dict[str, int]:
        """Of each thing that was sampled."""
        return {"seeds": self.means.shape[0], "draws": self.means.shape[1], "images": self.pictures}

    def term(self, sampled: str, comparisons: float = 1, count: int | None = None) -> float:
        """What one of `counts` adds to the square of the half-width, or would add if there were `count` of it."""
        level = 1 - 0.025 / comparisons
        if sampled == "images":
            return self._of_images(level, count / self.pictures if count else 1)
        repeats = self.means.mean(1 if sampled == "seeds" else 0)
        return _spread(repeats, level, count or len(repeats)) / (count or len(repeats))

    @cached_property
    def _freedom(self) -> float:
        """An image can move accuracy only so far. Other metrics may hang on a few groups, and then have fewer."""
        squares = np.square(self.pulls)
        if self.scale.metric.name == "accuracy" or not squares.any():
            return self.freedom
        return min(self.freedom, float(2 * squares.sum() ** 2 / (squares @ squares)))

    def _of_images(self, level: float, growth: float) -> float:
        """For the scored images and the training images, if both sets grow by a factor."""
        whole = 100 * self.scale.point
        if len(self.pulls) == 1 or self.freedom < 1e-9:
            return max(whole, abs(self.mean)) ** 2
        scored = stdtrit((self._freedom + 1) * growth - 1, level) ** 2 * (self.pulls @ self.pulls)
        # Where the models hardly ever err, that is near zero. This is Wilson's interval for no errors at all.
        unobserved = whole * ndtri(level) ** 2 / (self.evidence * growth)
        term = (scored + _spread(self.refits, level, len(self.refits))) / growth + unobserved**2
        bias = self.bias / (growth ** (1 / 3) if self.scale.metric.is_smoothed else growth)
        term += (ndtri(0.975) * bias) ** 2
        return float(min(term, 1 if self.scale.metric.is_fraction else _WIDEST * max(whole, abs(self.mean)) ** 2))

    def half_width(self, comparisons: float = 1) -> float:
        """Of the 95% interval; with Bonferroni's correction if it is one of several `comparisons`."""
        return sum(self.term(sampled, comparisons) for sampled in self.counts) ** 0.5


def estimate(cells: Sequence[Scores | None], weights: Sequence[float] | None = None) -> Estimate | None:
    """A cell in which the metric is undefined is left out."""
    weighted = zip(cells, weights or [1] * len(cells), strict=True)
    left = [(cell, weight) for cell, weight in weighted if cell and not np.isnan(cell.values[..., 0]).any()]
    return Estimate.of([cell for cell, _ in left], [weight for _, weight in left]) if left else None


def on_unseen(cells: Sequence[Scores], weights: Sequence[float] | None = None) -> Estimate | None:
    """So is a cell without unseen images."""
    return estimate(list(map(Scores.unseen, cells)), weights)


def worst_of(estimates: Sequence[Estimate]) -> tuple[int, float, float]:
    """The place of the worst of G, and a 95% interval for the true worst score, whichever has that.

    Its gloomy end is too good only if the truly worst one is overrated, but its hopeful end is too bad if any is
    underrated. So the risk is cut into G + 1 shares: G for the first end, and one for each estimate's other end.
    """
    scale, count = estimates[0].scale, len(estimates)
    sign, means = scale.metric.sign, np.array([one.mean for one in estimates])
    gloomy = min(sign * one.mean - one.half_width((count + 1) / (2 * count)) for one in estimates)
    hopeful = min(sign * one.mean + one.half_width((count + 1) / 2) for one in estimates)
    low, high = np.clip(sorted([sign * gloomy, sign * hopeful]), *scale.metric.limits).tolist()
    return int(np.argmin(sign * means)), low, high


def _spread(repeats: np.ndarray, level: float, count: int) -> float:
    """Their variance, times the square of Student's quantile for `count` of them."""
    return float(stdtrit(count - 1, level) ** 2 * repeats.var(ddof=1)) if len(repeats) > 1 else 0.0


def _as_many_equal(places: np.ndarray, shares: np.ndarray) -> float:
    return float(1 / np.square(np.bincount(places, shares)).sum())


def _refits(cell: Scores) -> np.ndarray:
    return np.zeros(1) if cell.refits is None else (_REFIT_FACTOR * cell.fitted_share) ** 0.5 * cell.refits.mean((0, 2))


def _bias(cell: Scores) -> float:
    """It grows as the variance does, where the images of a group are alike."""
    if not cell.bias:
        return 0.0
    moves = cell.values.mean((0, 1)) - cell.values.mean()
    of_groups = np.bincount(np.unique(cell.groups, return_inverse=True)[1], moves)
    return cell.bias * max(1.0, float(of_groups @ of_groups / (moves @ moves or 1)))


def _pulls(cell: Scores, weight: float, overall: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cell's groups; how far the `overall` mean would move without each; and each one's share of that mean."""
    values = cell.values.mean((0, 1))
    groups, group, sizes = np.unique(cell.groups, return_inverse=True, return_counts=True)
    if len(groups) > 1:
        sums = np.bincount(group, (values - values.mean()) * np.sqrt(cell.overlap))
        pulls = sums / (len(values) - sizes) * np.sqrt(1 - 1 / len(groups))
    else:  # The whole cell goes with it.
        pulls = np.full(1, (values.mean() - overall) * np.sqrt(np.max(cell.overlap)) / (1 - weight or 1))
    return groups, weight * pulls, weight * np.bincount(group, cell.shares)
