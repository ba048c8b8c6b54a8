"""The last guard against classes that are matched wrongly, whatever the cause: the errors then follow a pattern."""

import numpy as np

_GAIN = 0.25
_DEVIATIONS = 4
"""In paired standard errors."""


def relabelled_accuracy(predictions: np.ndarray, classes: np.ndarray, correct: np.ndarray) -> float | None:
    """The accuracy under another one-to-one naming of the head's outputs, if that is far higher.

    The naming comes from one half of each class and is scored on the other, so a head that guesses gains nothing.
    """
    shape = classes.max() + 1, predictions.max() + 1
    order = np.argsort(classes, kind="stable")
    halves = order[::2], order[1::2]
    counts = [
        np.bincount(np.ravel_multi_index((classes[rows], predictions[rows]), shape), minlength=np.prod(shape)).reshape(
            shape
        )
        for rows in halves
    ]
    if (counts[0] + counts[1]).max(1).sum() / len(classes) < correct.mean() + _GAIN:
        return None  # No naming could gain enough.
    from scipy.optimize import linear_sum_assignment

    hits = np.zeros(len(classes), bool)
    for learnt, rows in zip(counts, reversed(halves), strict=True):
        output_of = np.full(shape[0], -1)
        named, outputs = linear_sum_assignment(learnt, maximize=True)
        output_of[named] = outputs
        hits[rows] = output_of[classes[rows]] == predictions[rows]
    gains = hits.astype(int) - correct
    is_clear = gains.mean() >= _GAIN and gains.sum() > _DEVIATIONS * np.linalg.norm(gains - gains.mean())
    return float(hits.mean()) if is_clear and np.count_nonzero(gains) >= _DEVIATIONS**2 else None
