"""The metrics that can decide an evaluation. Each is a function of the stored per-image results."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from anchorprobe.task import jackknife
from anchorprobe.task.folded import within_folds
from anchorprobe.task.jackknife import Measure, Measured


@dataclass(frozen=True)
class Metric:
    name: str
    called: str
    of_classes: Measure | None
    """From each image's class and guess [N]."""
    of_column: Measure | None
    """From one label's or quantity's truth and answers [N]."""
    chance_in: Callable[[np.ndarray], float]
    """From either truth."""
    chance_is: str
    undefined_if: str = ""
    """Completes "where", for a metric that some images do not have."""
    limits: tuple[float, float] = (0, 1)
    sign: int = 1
    """-1 if lower is better."""
    is_of_order: bool = False
    """Whether it goes by the order in which the answers put the images."""
    overlap: float = 1.5
    """The factor on its variance under folds, where each image also trains other heads. See docs/benchmarks.md."""
    is_smoothed: bool = False
    """Its bias is then noise in a curve. That falls only as the cube root of the images, and is known too roughly to
    subtract from another model's, so the larger of the two counts."""

    @property
    def is_fraction(self) -> bool:
        return self.limits == (0, 1)

    def measure(self, truth: np.ndarray, answers: np.ndarray, folds: np.ndarray | None = None) -> Measured | None:
        """Of classes [N], or as a mean over columns [N, C]. `folds` [N] says which head gave each answer."""
        measure = self.of_classes if truth.ndim == 1 else self.of_column
        assert measure
        if self.is_of_order and folds is not None and folds.any():
            return jackknife.over_columns(partial(within_folds, measure), truth, answers, folds)
        return measure(truth, answers) if truth.ndim == 1 else jackknife.over_columns(measure, truth, answers)

    def by_column(self, truth: np.ndarray, answers: np.ndarray, folds: np.ndarray) -> list[float | None]:
        found = (self.measure(truth[:, [column]], answers[:, [column]], folds) for column in range(truth.shape[1]))
        return [one and one.score for one in found]

    def mean(self, truth: np.ndarray, draws: np.ndarray, folds: np.ndarray) -> float | None:
        """Over the answers of all draws. None if any lacks it."""
        scores = [found.score for answers in draws if (found := self.measure(truth, answers, folds))]
        return float(np.mean(scores)) if len(scores) == len(draws) else None

    def chance(self, truth: np.ndarray, answers: np.ndarray, folds: np.ndarray) -> float | None:
        """On what is scored of these `answers`."""
        if truth.ndim == 1:
            return self.chance_in(truth)
        columns = zip(truth.T, jackknife.known(truth, answers).T, self.by_column(truth, answers, folds), strict=True)
        found = [self.chance_in(own[rows]) for own, rows, score in columns if score is not None]
        return float(np.mean(found)) if found else None


def _one_in_classes(classes: np.ndarray) -> float:
    return 1 / len(np.unique(classes))


def _share(flags: np.ndarray) -> float:
    return float(flags.mean())


_ONE_SIDED = "no image is known to be positive, or none to be negative"
_METRICS = (
    Metric(
        *("accuracy", "accuracy", jackknife.accuracy, None),
        chance_in=lambda classes: float(np.bincount(classes).max() / len(classes)),
        chance_is="the share of the commonest class",
    ),
    Metric(
        *("balanced_accuracy", "balanced accuracy", jackknife.balanced_accuracy, None),
        chance_in=_one_in_classes,
        chance_is="one over the number of classes",
    ),
    Metric(
        *("macro_f1", "macro F1", jackknife.macro_f1, jackknife.f1),
        chance_in=lambda truth: _share(truth) if truth.dtype.kind == "f" else _one_in_classes(truth),
        chance_is="guessing each class or label as often as it occurs",
        undefined_if="no image is positive",
    ),
    Metric(
        *("auroc", "AUROC", None, jackknife.auroc),
        chance_in=lambda _: 0.5,
        chance_is="a random order",
        undefined_if=_ONE_SIDED,
        is_of_order=True,
        overlap=2,
    ),
    Metric(
        *("average_precision", "average precision", None, jackknife.average_precision),
        chance_in=_share,
        chance_is="the share of positives",
        undefined_if=_ONE_SIDED,
        is_of_order=True,
    ),
    Metric(
        *("r2", "R²", None, jackknife.r2),
        chance_in=lambda _: 0.0,
        chance_is="always answering the scored images' mean",
        undefined_if="no two true values differ",
        limits=(-np.inf, 1),
    ),
    Metric(
        *("mae", "MAE", None, jackknife.mae),
        chance_in=lambda truth: float(np.abs(truth - np.median(truth)).mean()),
        chance_is="always answering the scored images' median",
        undefined_if="no true value is known",
        limits=(0, np.inf),
        sign=-1,
    ),
)
METRICS = {metric.name: metric for metric in _METRICS}


class Scale(NamedTuple):
    """What a score is of."""

    metric: Metric = METRICS["accuracy"]
    point: float = 0.01
    """How much of it is one point of a margin."""

    def bounds(self, score: float, half_width: float) -> tuple[float, float]:
        """An interval, cut off where the metric ends."""
        lowest, highest = self.metric.limits
        return max(float(lowest), score - half_width), min(float(highest), score + half_width)
