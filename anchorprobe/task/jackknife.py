"""Each metric, and what it would be without each image. Intervals and the choice of C rest on those.

A metric of one column takes the truth and the answers [N], and is None where it is undefined.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Measured(NamedTuple):
    score: float
    without: np.ndarray
    """The score if an image is left out [N]; NaN if it would then be undefined."""
    weights: np.ndarray
    """Each image's share in the evidence [N]. That of a rare class is larger."""

    def _moves(self) -> np.ndarray:
        return (len(self.without) - 1) * np.nan_to_num(self.without - self.score)

    def values(self) -> np.ndarray:
        """Pseudo-values [N]: their mean is the score, and its standard error the jackknife's."""
        return self.score + self.bias() - self._moves()

    def bias(self) -> float:
        """How far the score of so few images tends to lie above that of many, as average precision does."""
        return float(self._moves().mean())


Measure = Callable[[np.ndarray, np.ndarray], Measured | None]


def ratio(above: np.ndarray, below: np.ndarray | float) -> np.ndarray:
    return np.divide(above, below, out=np.full(len(above), np.nan), where=np.greater(below, 0))


def _even(count: int) -> np.ndarray:
    return np.full(count, 1 / count)


def _by_class(classes: np.ndarray) -> np.ndarray:
    """Weights under which each class that occurs counts alike."""
    sizes = np.bincount(classes)
    return 1 / (sizes[classes] * np.count_nonzero(sizes))


def _mean(values: np.ndarray) -> Measured:
    return Measured(float(values.mean()), ratio(values.sum() - values, len(values) - 1), _even(len(values)))


def accuracy(classes: np.ndarray, guesses: np.ndarray) -> Measured:
    return _mean((classes == guesses).astype(float))


def balanced_accuracy(classes: np.ndarray, guesses: np.ndarray) -> Measured:
    right, sizes = classes == guesses, np.bincount(classes)
    hits, count = np.bincount(classes, right), np.count_nonzero(sizes)
    recalls = hits / sizes.clip(1)
    rest = recalls.sum() - recalls[classes] + (hits[classes] - right) / (sizes[classes] - 1).clip(1)
    return Measured(float(recalls.sum() / count), ratio(rest, count - (sizes[classes] == 1)), _by_class(classes))


def macro_f1(classes: np.ndarray, guesses: np.ndarray) -> Measured:
    """Over the `classes` that occur. A guess of another, or of -1, only costs the true one."""
    count = int(classes.max()) + 1
    guesses = np.where((guesses >= 0) & (guesses < count), guesses, count)
    right, (sizes, named) = classes == guesses, (np.bincount(own, minlength=count + 1) for own in (classes, guesses))
    hits, both = np.bincount(classes, right, count + 1), sizes + named
    scores = 2 * hits / both.clip(1)
    own = 2 * (hits[classes] - right) / (both[classes] - 1 - right).clip(1) - scores[classes]
    other = ~right * (2 * hits[guesses] / (both[guesses] - 1).clip(1) - scores[guesses])
    present = np.count_nonzero(sizes)
    without = ratio(scores.sum() + own + other, present - (sizes[classes] == 1))
    return Measured(float(scores.sum() / present), without, _by_class(classes))


def f1(flags: np.ndarray, logits: np.ndarray) -> Measured | None:
    is_positive, is_named = flags == 1, logits > 0
    if not is_positive.any():
        return None
    hits, both = 2.0 * (is_positive & is_named), is_positive + is_named.astype(float)
    without = ratio(hits.sum() - hits, (both.sum() - both) * (is_positive.sum() > is_positive))
    return Measured(float(hits.sum() / both.sum()), without, _by_class(is_positive.astype(int)))


def levels(flags: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each image's place [N] among the distinct scores, from the highest; and the positives and negatives of each."""
    places = np.unique(-scores, return_inverse=True)[1]
    return places, np.bincount(places, flags == 1), np.bincount(places, flags == 0)


def auroc(flags: np.ndarray, scores: np.ndarray) -> Measured | None:
    places, positives, negatives = levels(flags, scores)
    if not (positives.any() and negatives.any()):
        return None
    is_positive, pairs = flags == 1, positives.sum() * negatives.sum()
    above, below = positives.cumsum() - positives / 2, negatives.sum() - negatives.cumsum() + negatives / 2
    won, own = positives @ below, np.where(is_positive, below[places], above[places])
    without = ratio(won - own, pairs - np.where(is_positive, negatives.sum(), positives.sum()))
    return Measured(float(won / pairs), without, _by_class(is_positive.astype(int)))


def average_precision(flags: np.ndarray, scores: np.ndarray) -> Measured | None:
    places, positives, negatives = levels(flags, scores)
    if not (positives.any() and negatives.any()):
        return None
    is_positive, found, seen = flags == 1, positives.cumsum(), (positives + negatives).cumsum()
    terms, fewer = positives * found / seen, (seen - 1).clip(1)

    def less_one(precisions: np.ndarray) -> np.ndarray:
        """For each level, the sum of the terms if they have these `precisions` from there down."""
        return terms.cumsum() - terms + (positives * precisions)[::-1].cumsum()[::-1]

    lower = (found - 1) / fewer
    sums = np.where(is_positive, (less_one(lower) - lower)[places], less_one(found / fewer)[places])
    is_defined = is_positive | (negatives.sum() > 1)
    without = ratio(sums, (positives.sum() - is_positive) * is_defined)
    return Measured(float(terms.sum() / positives.sum()), without, _by_class(is_positive.astype(int)))


def r2(truth: np.ndarray, answers: np.ndarray) -> Measured | None:
    if truth.min() == truth.max():
        return None
    errors, deviations = np.square(answers - truth), np.square(truth - truth.mean())
    rest = deviations.sum() - deviations * len(truth) / (len(truth) - 1)
    without = 1 - ratio(errors.sum() - errors, rest * (rest > 1e-12 * deviations.sum()))
    return Measured(float(1 - errors.sum() / deviations.sum()), without, _even(len(truth)))


def mae(truth: np.ndarray, answers: np.ndarray) -> Measured:
    return _mean(np.abs(answers - truth))


def known(truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
    return ~(np.isnan(truth) | np.isnan(answers))


def over_columns(
    measure: Callable[..., Measured | None], truth: np.ndarray, answers: np.ndarray, *more: np.ndarray
) -> Measured | None:
    """Its mean over the columns of [N, C] in which it is defined. Each leaves out the images that have NaN in it.

    The measure is also given its rows of `more` [N].
    """
    count, total = 0, 0.0
    changes, lost, weights = np.zeros((3, len(truth)))
    for own, given in zip(truth.T, answers.T, strict=True):
        rows = np.flatnonzero(known(own, given))
        if len(rows) and (found := measure(*(part[rows] for part in (own, given, *more)))):
            count, total = count + 1, total + found.score
            changes[rows] += np.nan_to_num(found.without) - found.score
            lost[rows] += np.isnan(found.without)
            weights[rows] += found.weights
    return Measured(total / count, ratio(total + changes, count - lost), weights / count) if count else None
