"""The metrics that put images in order, where each fold's scores come from another head.

Those scores cannot be pooled. The more positives a fold holds, the fewer its head was fitted on and the lower it scores
every image, so even noise would land far below chance. Rescaling each fold by its negatives is no way out: that lifts
average precision by an amount that the jackknife does not see.
"""

from collections.abc import Iterator

import numpy as np

from anchorprobe.task.jackknife import Measure, Measured, ratio


def paired_folds(flags: np.ndarray, folds: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """The rows of each fold that has pairs of a positive and a negative image, and the number of those."""
    for rows in (np.flatnonzero(folds == fold) for fold in np.unique(folds)):
        positives = np.count_nonzero(flags[rows])
        if pairs := int(positives * (len(rows) - positives)):
            yield rows, pairs


def within_folds(measure: Measure, flags: np.ndarray, scores: np.ndarray, folds: np.ndarray) -> Measured | None:
    """Its mean over the folds, weighted by their pairs.

    Were they weighted alike, a patient who has all the positives of a fold would add nothing to the interval.
    """
    total, count = 0.0, 0
    changes, lost = np.zeros((2, len(flags)))
    for rows, pairs in paired_folds(flags, folds):
        found, sides = measure(flags[rows], scores[rows]), flags[rows].astype(int)
        assert found
        total, count = total + pairs * found.score, count + pairs
        lost[rows] = np.bincount(sides)[1 - sides]
        changes[rows] = (pairs - lost[rows]) * np.nan_to_num(found.without) - pairs * found.score
    return Measured(total / count, ratio(total + changes, count - lost), lost / (2 * count)) if count else None
