"""How often each metric's interval holds the truth: for a score, a paired difference and the worst subgroup.

python -m benchmarks.metrics [trials]
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from anchorprobe.findings.intervals import Estimate, Scores, worst_of
from anchorprobe.task.metrics import METRICS, Scale

IMAGES, SUBJECTS = 600, 50
_POPULATION = 400_000
Sample = tuple[np.ndarray, list[np.ndarray]]
"""The truth, and two models' answers."""


class Noise:
    """Standard normal values for each image. With subjects, a third of their variance is the subject's."""

    def __init__(self, rng: np.random.Generator, images: int, is_grouped: bool) -> None:
        self._rng, self._shared = rng, is_grouped / 3
        sizes = rng.gamma(4, size=images * SUBJECTS // IMAGES)
        self.groups = rng.choice(len(sizes), images, p=sizes / sizes.sum()) if is_grouped else np.arange(images)

    def __call__(self, width: int) -> np.ndarray:
        of_subjects, own = self._rng.standard_normal((2, len(self.groups), width))
        return self._shared**0.5 * of_subjects[self.groups] + (1 - self._shared) ** 0.5 * own

    def of_two_models(self, width: int) -> list[np.ndarray]:
        """They share half of it."""
        common = self(width)
        return [(common + self(width)) / 2**0.5 for _ in range(2)]


def classes(shares: tuple[float, ...], noise: Noise, skill: float = 1) -> Sample:
    truth = np.searchsorted(ndtri(np.cumsum(shares)[:-1]), noise(1)[:, 0])
    signal, errors = skill * np.eye(len(shares))[truth], noise.of_two_models(len(shares))
    return truth, [(size * signal + own).argmax(1) for size, own in zip((1.5, 1.8), errors, strict=True)]


def labels(shares: tuple[float, ...], noise: Noise, skill: float = 1) -> Sample:
    truth, errors = (noise(len(shares)) < ndtri(shares)).astype(float), noise.of_two_models(len(shares))
    return truth, [skill * size * truth + own - 1.2 for size, own in zip((1.2, 1.5), errors, strict=True)]


def quantities(is_skewed: bool, noise: Noise, skill: float = 1) -> Sample:
    signal = noise(1)
    answers = [signal + size / skill * own for size, own in zip((0.8, 0.7), noise.of_two_models(1), strict=True)]
    return (np.exp(signal / 3), [np.exp(own / 3) for own in answers]) if is_skewed else (signal, answers)


class Case(NamedTuple):
    metric: str
    sample: Callable[..., Sample]
    folds: int = 1


_UNEVEN, _LABELS = partial(classes, (0.7, 0.2, 0.1)), partial(labels, tuple(np.geomspace(0.4, 0.05, 10)))
CASES = {
    "balanced accuracy, classes of 70, 20 and 10%": Case("balanced_accuracy", _UNEVEN),
    "macro F1, the same": Case("macro_f1", _UNEVEN),
    "AUROC, 20% positive": Case("auroc", partial(labels, (0.2,))),
    "AUROC, 5% positive": Case("auroc", partial(labels, (0.05,))),
    "average precision, 20% positive": Case("average_precision", partial(labels, (0.2,))),
    "average precision, 5% positive": Case("average_precision", partial(labels, (0.05,))),
    "mAP, 10 labels of 5 to 40%": Case("average_precision", _LABELS),
    "mAP, 20 labels of 2 to 40%": Case("average_precision", partial(labels, tuple(np.geomspace(0.4, 0.02, 20)))),
    "mean AUROC, the 10 labels": Case("auroc", _LABELS),
    "macro F1, the 10 labels": Case("macro_f1", _LABELS),
    "R²": Case("r2", partial(quantities, False)),
    "R², skewed": Case("r2", partial(quantities, True)),
    "MAE": Case("mae", partial(quantities, False)),
    "MAE, skewed": Case("mae", partial(quantities, True)),
}
CASES |= {
    f"{name}, in 5 folds": CASES[name]._replace(folds=5)
    for name in ("AUROC, 5% positive", "average precision, 5% positive", "mAP, 20 labels of 2 to 40%")
}
WORST = {
    "accuracy": Case("accuracy", _UNEVEN),
    "AUROC": CASES["AUROC, 20% positive"],
    "MAE": CASES["MAE"],
}
SKILLS = {"all alike": (1, 1, 1, 1), "one a little worse": (0.85, 1, 1, 1), "one far worse": (0.4, 1, 1, 1)}


def estimates(case: Case, noise: Noise, skill: float = 1) -> list[Estimate]:
    truth, models = case.sample(noise, skill)
    metric, found = METRICS[case.metric], []
    scale = Scale(metric, 0.01 * (truth.std() if case.metric == "mae" else 1))
    for answers in models:
        measured = metric.measure(truth, answers, noise.groups % case.folds)
        assert measured
        scores = Scores(measured.values()[None, None], noise.groups, pictures=np.arange(len(truth)), scale=scale)
        found.append(Estimate.of([scores._replace(weights=measured.weights, bias=measured.bias())]))
    return found


def _truths(case: Case, rng: np.random.Generator, skill: float = 1) -> list[float]:
    """Subjects leave each image's own distribution as it is."""
    return [one.mean for one in estimates(case, Noise(rng, _POPULATION, is_grouped=False), skill)]


def coverage(case: Case, trials: int) -> Iterator[float]:
    """Of a score and of a difference, without subjects and then with them."""
    rng = np.random.default_rng(0)
    first, second = _truths(case, rng)
    for is_grouped in (False, True):
        pairs = [estimates(case, Noise(rng, IMAGES, is_grouped)) for _ in range(trials)]
        yield float(np.mean([abs(one.mean - first) <= one.half_width() for one, _ in pairs]))
        yield float(np.mean([abs((gap := b - a).mean - (second - first)) <= gap.half_width() for a, b in pairs]))


def worst_coverage(case: Case, skills: tuple[float, ...], trials: int) -> Iterator[float]:
    """Of the worst subgroup's own interval and of ours, without subjects and then with them."""
    rng = np.random.default_rng(0)
    truth = _truths(case, rng, min(skills))[0]
    for is_grouped in (False, True):
        covered = []
        for _ in range(trials):
            subgroups = [estimates(case, Noise(rng, IMAGES, is_grouped), skill)[0] for skill in skills]
            place, low, high = worst_of(subgroups)
            covered.append([abs(subgroups[place].mean - truth) <= subgroups[place].half_width(), low <= truth <= high])
        yield from np.mean(covered, 0).tolist()


def main(trials: str = "2000") -> None:
    rows = {name: coverage(case, int(trials)) for name, case in CASES.items()}
    for name, case in WORST.items():
        rows |= {f"{name}, {how}": worst_coverage(case, skills, int(trials)) for how, skills in SKILLS.items()}
    for name, shares in rows.items():
        print("|", name, *(f"| {100 * share:.1f}" for share in shares), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
