"""How often an interval holds the truth where the head's few training images matter. The heads are the product's own.

python -m benchmarks.small_data folds|ranked|refits|auroc|calibration [trials]
"""

import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import beta, ndtr
from threadpoolctl import threadpool_limits

from anchorprobe.config.settings import VerdictSettings
from anchorprobe.findings.anomalies import auroc
from anchorprobe.findings.intervals import Estimate, Scores
from anchorprobe.findings.safety import calibration
from anchorprobe.findings.verdicts import Rule
from anchorprobe.task.metrics import METRICS, Metric, Scale
from anchorprobe_core.data.sampling import resamples
from probe import LinearProbe

CLASSES = 3
Sample = tuple[list[np.ndarray], np.ndarray]
"""Each of two models' features [N, width], and the labels."""


class Case(NamedTuple):
    images: int = 150
    folds: int = 5
    width: int = 32
    signals: tuple[float, float] = (1.5, 1.5)
    """How far apart the classes are in each model's features."""
    shared: float = 0.5
    """The correlation between the two models' noise."""


FOLDS = {
    "a clear gain": Case(signals=(1.5, 2.2)),
    "equally good, unrelated": Case(shared=0),
    "equally good, near twins": Case(shared=0.95),
    "features of pure noise": Case(signals=(0, 0), shared=0),
    "more columns than images": Case(width=192, signals=(2.5, 3.0)),
    "2 folds": Case(folds=2, signals=(1.0, 1.2)),
    "10 folds": Case(folds=10, signals=(1.0, 1.2)),
    "600 images": Case(images=600, signals=(1.0, 1.2)),
}
REFITS = {
    "150 images": Case(),
    "150 images, 192 columns": Case(width=192, signals=(2.5, 2.5)),
    "1,500 images": Case(images=1500),
}


def sample(case: Case, count: int, rng: np.random.Generator, is_shifted: bool = False) -> Sample:
    """In an order that stratifies folds by their remainder. A shift is the same for both models, in other columns."""
    labels = np.sort(np.arange(count) % CLASSES)
    common, centres = rng.standard_normal((count, case.width)), np.eye(CLASSES, case.width)[labels]
    models = []
    for place, signal in enumerate(case.signals):
        noise = case.shared**0.5 * common + (1 - case.shared) ** 0.5 * rng.standard_normal(common.shape)
        shift = 3 * np.eye(case.width)[CLASSES + 4 * place + labels] if is_shifted else 0
        models.append(signal * centres + noise + shift)
    return models, labels


def cross_validated(case: Case, fresh: Sample, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """The difference on each image [N], and what these very heads differ by on `fresh` images."""
    (models, labels), folds = sample(case, case.images, rng), np.arange(case.images) % case.folds
    right, truth = np.zeros((2, case.images)), np.zeros(2)
    for model, X in enumerate(models):
        for fold in range(case.folds):
            head = LinearProbe(device="cpu").fit(X[folds != fold], labels[folds != fold])
            right[model, folds == fold] = head.predict(X[folds == fold]) == labels[folds == fold]
            truth[model] += head.score(fresh[0][model], fresh[1]) / case.folds
    return right[1] - right[0], truth[1] - truth[0]


def fold_coverage(case: Case, trials: int, fresh_images: int = 12_000) -> Iterator[float]:
    """Without the factor and with it: for these heads, and for the mean over training sets of this size."""
    rng = np.random.default_rng(0)
    fresh = sample(case, fresh_images, rng)
    gaps, truths = zip(*(cross_validated(case, fresh, rng) for _ in range(trials)), strict=True)
    for factor in (1, METRICS["accuracy"].overlap):
        estimates = [Estimate.of([Scores(gap[None, None], np.arange(len(gap)), factor)]) for gap in gaps]
        means, widths = np.array([(one.mean, one.half_width()) for one in estimates]).T
        yield from (float(np.mean(abs(means - truth) <= widths)) for truth in (truths, np.mean(truths)))


def ranked(metric: Metric, signal: float, rng: np.random.Generator) -> Scores:
    """One model's cross-validated score, where a fifth of 600 images are positive."""
    rows, answers = np.arange(600), np.empty((600, 1))
    flags, folds = rows < 120, rows % 5
    X = rng.standard_normal((600, 64)) + signal * np.outer(flags, np.eye(64)[0])
    for fold in range(5):
        head = LinearProbe(0.01, device="cpu").fit(X[folds != fold], flags[folds != fold])
        answers[folds == fold, 0] = head.decision_function(X[folds == fold])
    found = metric.measure(flags[:, None].astype(float), answers, folds)
    assert found
    return Scores(found.values()[None, None], rows, weights=found.weights, bias=found.bias(), scale=Scale(metric))


def ranked_coverage(metric: Metric, signal: float, trials: int) -> Iterator[float]:
    """Of the difference between two equally good, unrelated models: with accuracy's factor, and with AUROC's."""
    rng = np.random.default_rng(0)
    pairs = [[ranked(metric, signal, rng) for _ in range(2)] for _ in range(trials)]
    for factor in (METRICS["accuracy"].overlap, METRICS["auroc"].overlap):
        estimates = [[Estimate.of([one._replace(overlap=factor)]) for one in pair] for pair in pairs]
        yield float(np.mean([abs((gap := one - other).mean) <= gap.half_width() for one, other in estimates]))


def called_different(case: Case, rng: np.random.Generator, test_images: int = 2000) -> list[bool]:
    """Of two equal models, in distribution and then out of it, each without the refits and with them."""
    (models, labels), alone = sample(case, case.images, rng), np.arange(test_images)
    names = rng.integers(2**62, size=case.images)
    resampled = resamples(names, names, labels, VerdictSettings().refits)
    heads = [[LinearProbe(device="cpu").fit(X, labels)] for X in models]
    for X, own in zip(models, heads, strict=True):
        own += [LinearProbe(own[0].C_, device="cpu").fit(X[rows], labels[rows], rows) for rows in resampled]
    found = []
    for tests, truth in (sample(case, test_images, rng, is_shifted) for is_shifted in (False, True)):
        right = [np.array([[head.predict(X) == truth for head in own]]) for X, own in zip(tests, heads, strict=True)]
        for has_refits in (False, True):
            one, other = (
                Estimate.of([Scores(r[:, :1], alone, refits=r[:, 1:] if has_refits else None)]) for r in right
            )
            found.append(Rule(1, 0.01).verdict(one - other) in ("better", "worse"))
    return found


def false_verdicts(case: Case, trials: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.mean([called_different(case, rng) for _ in range(trials)], 0)


def auroc_coverage(normal: int, anomalous: int, distance: float, trials: int) -> float:
    """For Gaussian scores that lie `distance` apart."""
    rng, truth, covered = np.random.default_rng(0), ndtr(distance / 2**0.5), []
    groups = np.arange(normal), normal + np.arange(anomalous)
    for _ in range(trials):
        found = auroc([(rng.normal(0, 1, (1, 1, normal)), rng.normal(distance, 1, (1, 1, anomalous)), *groups)])
        covered.append(abs(found.mean - truth) <= found.half_width())
    return float(np.mean(covered))


class Confident(NamedTuple):
    """A classifier whose confidence c is Beta(`sure`, 1.5), and which is right with probability c ** `power`."""

    sure: float
    power: float = 1

    def measured(self, images: int, rng: np.random.Generator) -> Estimate:
        confidence = rng.beta(self.sure, 1.5, (1, 1, images))
        return Estimate.of([calibration(confidence, rng.random(images) < confidence**self.power, np.arange(images))])

    @property
    def true_error(self) -> float:
        """It errs to one side only, so no smoothing changes that."""
        return abs(self.sure / (self.sure + 1.5) - beta(self.sure + self.power, 1.5) / beta(self.sure, 1.5))


CALIBRATIONS = {
    "both calibrated": (Confident(4), Confident(4)),
    "both calibrated, 73% and 98% right": (Confident(4), Confident(70)),
    "calibrated against 4 points off": (Confident(4), Confident(4, 1.2)),
    "11 against 19 points off": (Confident(4, 1.6), Confident(4, 2.2)),
}


def calibration_coverage(pair: tuple[Confident, Confident], images: int, trials: int) -> float:
    """Of the difference in smECE."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(trials):
        gap = pair[0].measured(images, rng) - pair[1].measured(images, rng)
        covered.append(abs(gap.mean - (pair[0].true_error - pair[1].true_error)) <= gap.half_width())
    return float(np.mean(covered))


def rows(part: str, trials: int) -> Iterator[tuple[str, list[float]]]:
    if part == "folds":
        yield from ((name, list(fold_coverage(case, trials))) for name, case in FOLDS.items())
    elif part == "ranked":
        metrics = METRICS["auroc"], METRICS["average_precision"]
        for signal in (0, 0.5, 1.5):
            yield f"{signal}", [share for metric in metrics for share in ranked_coverage(metric, signal, trials)]
    elif part == "refits":
        yield from ((name, list(false_verdicts(case, trials))) for name, case in REFITS.items())
    elif part == "calibration":
        for name, pair in CALIBRATIONS.items():
            yield name, [calibration_coverage(pair, images, trials) for images in (200, 2000, 10_000)]
    else:
        for anomalous in (20, 200, 1000):
            yield f"{anomalous} anomalies", [auroc_coverage(1000, anomalous, far, trials) for far in (0.5, 2, 3, 4)]


def main(part: str, trials: str = "500") -> None:
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for name, shares in rows(part, int(trials)):
            print("|", name, *(f"| {100 * share:.1f}" for share in shares), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
