"""How often the 95% interval under `folds` covers the true difference between two arms, by simulation."""

import sys
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from anchorprobe.findings.intervals import Difference, PairedCell
from anchorprobe.study.data.folds import overlap_factor

CLASSES = 3


class Case(NamedTuple):
    images: int
    folds: int
    width: int
    signals: tuple[float, float]
    """How far apart the classes are in each arm's features."""
    shared: float
    """The correlation between the two arms' noise."""


CASES = {
    "a clear gain": Case(150, 5, 32, (1.5, 2.2), 0.5),
    "equally good, unrelated": Case(150, 5, 32, (1.5, 1.5), 0.0),
    "equally good, near twins": Case(150, 5, 32, (1.5, 1.5), 0.95),
    "features of pure noise": Case(150, 5, 32, (0, 0), 0.0),
    "more columns than images": Case(150, 5, 192, (2.5, 3.0), 0.5),
    "2 folds": Case(150, 2, 32, (1.0, 1.2), 0.5),
    "10 folds": Case(150, 10, 32, (1.0, 1.2), 0.5),
    "600 images": Case(600, 5, 32, (1.0, 1.2), 0.5),
}


def sample(case: Case, count: int, rng: np.random.Generator) -> tuple[list[np.ndarray], np.ndarray]:
    """Each arm's features [count, width], and the labels, in an order that stratifies folds by their remainder."""
    labels = np.sort(np.arange(count) % CLASSES)
    common, centres = rng.standard_normal((count, case.width)), np.eye(CLASSES, case.width)[labels]
    noises = [
        case.shared**0.5 * common + (1 - case.shared) ** 0.5 * rng.standard_normal(common.shape) for _ in range(2)
    ]
    return [signal * centres + noise for signal, noise in zip(case.signals, noises, strict=True)], labels


def trial(case: Case, fresh: tuple[list[np.ndarray], np.ndarray], rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """The difference on each image [N], and what these very heads differ by on `fresh` images."""
    (arms, labels), folds = sample(case, case.images, rng), np.arange(case.images) % case.folds
    right, truth = np.zeros((2, case.images)), np.zeros(2)
    for arm, X in enumerate(arms):
        for fold in range(case.folds):
            head = LogisticRegression(C=0.1).fit(X[folds != fold], labels[folds != fold])
            right[arm, folds == fold] = head.predict(X[folds == fold]) == labels[folds == fold]
            truth[arm] += np.mean((fresh[0][arm] @ head.coef_.T + head.intercept_).argmax(1) == fresh[1]) / case.folds
    return right[1] - right[0], truth[1] - truth[0]


def coverage(case: Case, trials: int, fresh_images: int = 12_000) -> dict[str, tuple[float, float]]:
    """With and without the factor: for these heads, and for the mean over training sets of this size."""
    rng = np.random.default_rng(0)
    fresh = sample(case, fresh_images, rng)
    gaps, truths = zip(*(trial(case, fresh, rng) for _ in range(trials)), strict=True)
    found = {}
    for name, factor in (("independent", 1.0), ("widened", overlap_factor(case.folds))):
        intervals = [Difference.of([PairedCell(gap[None, None], np.arange(len(gap)), factor)]) for gap in gaps]
        means, widths = np.array([(one.mean, one.half_width()) for one in intervals]).T
        found[name] = (
            float(np.mean(abs(means - truths) <= widths)),
            float(np.mean(abs(means - np.mean(truths)) <= widths)),
        )
    return found


def main() -> None:
    with threadpool_limits(1):
        for name, case in CASES.items():
            found = coverage(case, int(sys.argv[1]) if sys.argv[1:] else 1000)
            print(name, *(f"| {how}: {own:.1%}, {mean:.1%}" for how, (own, mean) in found.items()), flush=True)


if __name__ == "__main__":
    main()
