"""What every task does: it encodes the targets, fits a linear head, stores its answers, and scores those."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from anchorprobe.task.metrics import METRICS, Metric, Scale
from anchorprobe_core.data.manifest import Images
from probe.heads import Head, LinearHead
from probe.method import Examples, Method
from probe.scoring import PerImage

if TYPE_CHECKING:
    from anchorprobe.study.data.evaluations import Target
    from anchorprobe.study.data.sources import Source
    from probe.kinds.linear import Linear

Heads = Sequence[Sequence[Head]]
"""By draw and by fold."""
Columns = Mapping[str, np.ndarray]
Stored = tuple[PerImage, dict[str, Any]]
"""The arrays and the header of a cell's file."""


class Compared(NamedTuple):
    """What a metric is computed from: classes, or columns."""

    names: list[str]
    truth: np.ndarray
    """Places in `names` [N], or a value for each [N, C]."""
    answers: np.ndarray
    """The same for each draw."""
    folds: np.ndarray
    """Whose head answered [N]."""


class Valued(NamedTuple):
    """A cell's score, taken apart."""

    values: np.ndarray
    """For each image [draws, N]. Their mean is the metric, or NaN if that is undefined."""
    weights: np.ndarray | None = None
    """Each image's share in the evidence [N]. None if the values do not depend on the other images."""
    bias: float = 0.0


@dataclass(frozen=True, eq=False)
class Task:
    """Of one evaluation."""

    kind: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]
    """Those that can decide it."""

    metric: Metric = METRICS["accuracy"]
    point: float = 0.01

    @property
    def scale(self) -> Scale:
        return Scale(self.metric, self.point)

    @property
    def names(self) -> dict[str, Any]:
        """The columns that say what a row's `score` is."""
        return {"task": self.kind, "metric": self.metric.name, "point": self.point}

    def head_marks(self, method: Method) -> list[str]:
        """What decides a head, besides its images and its settings."""
        return [self.kind]

    @property
    def cell_marks(self) -> list[str]:
        """What a cell's file must hold, beyond what any does."""
        return []

    @property
    def refit_marks(self) -> list[str]:
        """The same for its refits."""
        return []

    def require_comparable(self, outputs: list[str], owner: str, target: "Target") -> None:
        raise NotImplementedError

    def source_warnings(self, source: "Source", targets: list["Target"], shots: int) -> Iterator[str]:
        raise NotImplementedError

    def encoded(self, images: Images, outputs: list[str]) -> tuple[list[str], np.ndarray]:
        """The `outputs` that can be learnt from `images`, and their `Examples.labels`."""
        raise NotImplementedError

    def fit_linear(self, examples: Examples, settings: "Linear") -> LinearHead:
        raise NotImplementedError

    def predictions(
        self, heads: Heads, folds: np.ndarray, outputs: list[str], features: Columns, target: "Target"
    ) -> Stored:
        """Each image is given to the head of its fold [N]."""
        raise NotImplementedError

    def refitted(self, heads: Sequence[Head], outputs: list[str], features: Columns, target: "Target") -> Stored:
        """What `scores` needs, with each of `heads` in the place of a draw."""
        no_folds = np.zeros(len(target.images), int)
        return self.predictions([[head] for head in heads], no_folds, outputs, features, target)

    def compared(self, stored: Stored, images: Images, metric: Metric) -> Compared:
        raise NotImplementedError

    def measures(self, stored: Stored, images: Images) -> dict[str, Any]:
        """A cell's metrics, as means over the draws, and what else the findings take from it."""
        raise NotImplementedError

    def scores(self, stored: Stored, images: Images, rows: np.ndarray | slice = slice(None)) -> Valued:
        _, truth, answers, folds = self.compared(stored, images, self.metric)
        found = [one for own in answers if (one := self.metric.measure(truth[rows], own[rows], folds[rows]))]
        if len(found) < len(answers):
            return Valued(np.full((len(answers), len(truth[rows])), np.nan))
        weights, bias = np.mean([one.weights for one in found], 0), np.mean([one.bias() for one in found])
        return Valued(np.stack([one.values() for one in found]), weights, float(bias))


def folds_in(stored: Stored, images: Images) -> np.ndarray:
    """Each image's fold [N]; all 0 without folds."""
    return stored[0].get("fold", np.zeros(len(images), int))


def merit_of(metric: Metric, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """For the choice of C. A fold in which the metric is undefined has no say."""
    found = metric.measure(truth, answers)
    return found.values() if found else np.zeros(len(truth))
