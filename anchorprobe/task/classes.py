"""The task of giving each image one of several classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from anchorprobe.task import matching
from anchorprobe.task.calibration import of_confidence, reliability
from anchorprobe.task.metrics import METRICS, Metric
from anchorprobe.task.relabelling import relabelled_accuracy
from anchorprobe.task.task import Columns, Compared, Heads, Stored, Task, Valued, folds_in, merit_of
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.names import respelt
from anchorprobe_core.errors import UserError
from probe.heads import Head, LinearHead
from probe.method import Examples, Method
from probe.scoring import PerImage, score_by_fold

if TYPE_CHECKING:
    from anchorprobe.study.data.evaluations import Target
    from anchorprobe.study.data.sources import Source
    from probe.kinds.linear import Linear

FEW_CLASSES = 32
"""Up to here, every class's probability is stored without being asked for."""


@dataclass(frozen=True, eq=False)
class Classes(Task):
    kind = "classes"
    metrics = ("accuracy", "balanced_accuracy", "macro_f1", "auroc", "average_precision")

    positive: str | None = None
    """Of two classes. With more, each is set against the rest."""
    probabilities: bool = False
    """Whether those of all classes are asked for."""
    _numbers: dict[Images, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def head_marks(self, method: Method) -> list[str]:
        return [self.positive] if self.positive and method.tuned_for == "average_precision" else []

    @property
    def cell_marks(self) -> list[str]:
        return ["outputs"] if self.probabilities or self.metric.is_of_order else []

    @property
    def refit_marks(self) -> list[str]:
        return [] if self.metric.name == "accuracy" else ["outputs" if self.metric.is_of_order else "prediction"]

    def require_comparable(self, outputs: list[str], owner: str, target: "Target") -> None:
        matching.require_shared_classes(outputs, owner, target)

    def source_warnings(self, source: "Source", targets: list["Target"], shots: int) -> Iterator[str]:
        return matching.source_warnings(source, targets, shots)

    def encoded(self, images: Images, outputs: list[str]) -> tuple[list[str], np.ndarray]:
        """A fold may hold all of a class."""
        present = [name for name in outputs if name in images.class_names]
        if len(present) < 2:
            raise UserError(f"a probe needs at least two classes, but the source has {len(present)}")
        return present, images.labels(present)

    def fit_linear(self, examples: Examples, settings: "Linear") -> LinearHead:
        from probe.tuning import softmax_head

        name = settings.tuned_for or "accuracy"
        merit = partial(self._merit, METRICS[name], examples.classes) if name != "accuracy" else None
        return softmax_head(examples, settings, merit)

    def _merit(self, metric: Metric, classes: list[str], labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
        if metric.of_classes:
            return merit_of(metric, labels, logits.argmax(1))
        places = self._against_the_rest(classes)
        logs = logits - np.logaddexp.reduce(logits, 1, np.float64, keepdims=True)
        return merit_of(metric, np.equal.outer(labels, places).astype(np.float32), logs[:, places])

    def _against_the_rest(self, classes: list[str]) -> list[int]:
        """The places of those that an order of the images is scored for."""
        positive = self.positive and respelt(self.positive, classes)
        return [place for place, name in enumerate(classes) if positive in (None, name)]

    def predictions(
        self, heads: Heads, folds: np.ndarray, outputs: list[str], features: Columns, target: "Target"
    ) -> Stored:
        images, keeps_all = target.images, len(outputs) <= FEW_CLASSES or bool(self.cell_marks)
        labels = images.labels(outputs)
        arrays = _scored(heads, folds, outputs, features, labels, target.restricted, keeps_all)
        if len(heads[0]) > 1:
            known = np.array([np.isin(outputs, head.names) for head in heads[0]])
            labels = np.where(known[folds, labels], labels, -1)
        # The accuracy is for whoever looks into the file. The report computes its own.
        header = {"task": self.kind, "classes": outputs, "accuracy": arrays["correct"].mean()}
        if (labels < 0).any():
            names, arrays["unknown"] = np.unique(images.classes[labels < 0], return_inverse=True)
            header["unknown_classes"] = names.tolist()
        return arrays | {"label": labels}, header

    def refitted(self, heads: Sequence[Head], outputs: list[str], features: Columns, target: "Target") -> Stored:
        arrays, _ = super().refitted(heads, outputs, features, target)
        return {name: arrays[name] for name in ("correct", *self.refit_marks)}, {"classes": outputs}

    def _numbered(self, images: Images) -> tuple[np.ndarray, np.ndarray]:
        """Their own classes, and each one's place among those [N]."""
        if images not in self._numbers:
            self._numbers[images] = np.unique(images.classes.astype(str), return_inverse=True)
        return self._numbers[images]

    def compared(self, stored: Stored, images: Images, metric: Metric) -> Compared:
        """By the images' own classes. One that the head lacks is never guessed, and orders the images by chance."""
        (arrays, header), (names, classes) = stored, self._numbered(images)
        outputs = images.take(np.unique(classes, return_index=True)[1]).labels(header["classes"])
        if metric.of_classes:
            places = np.full(len(header["classes"]), -1)
            places[outputs[outputs >= 0]] = np.flatnonzero(outputs >= 0)
            guesses = places[arrays["prediction"]]
            answers = np.where(arrays["correct"], classes, np.where(guesses == classes, -1, guesses))
            return Compared(names.tolist(), classes, answers, folds_in(stored, images))
        kept = self._against_the_rest(names.tolist())
        logs = np.where(outputs[kept] >= 0, log_probabilities(stored)[..., outputs[kept]], -np.inf)
        flags = np.equal.outer(classes, kept).astype(np.float32)
        return Compared(names[kept].tolist(), flags, logs, folds_in(stored, images))

    def scores(self, stored: Stored, images: Images, rows: np.ndarray | slice = slice(None)) -> Valued:
        if self.metric.name == "accuracy":
            return Valued(stored[0]["correct"][:, rows].astype(np.int8))
        return super().scores(stored, images, rows)

    def measures(self, stored: Stored, images: Images) -> dict[str, Any]:
        arrays, (names, classes) = stored[0], self._numbered(images)
        correct, sizes = arrays["correct"], np.bincount(classes)
        recalls = np.bincount(classes, correct.mean(0)) / sizes
        guessed = self.compared(stored, images, METRICS["macro_f1"])
        is_ordered = self.metric.is_of_order or (self.positive and len(stored[1]["classes"]) == 2)
        ordered = self.compared(stored, images, METRICS["auroc"]) if is_ordered else None
        main = ordered if ordered and self.metric.is_of_order else guessed
        return {
            **of_confidence(arrays),
            "accuracy": float(correct.mean()),
            "balanced_accuracy": float(recalls.mean()),
            "macro_f1": METRICS["macro_f1"].mean(*guessed[1:]),
            **{name: ordered and METRICS[name].mean(*ordered[1:]) for name in ("auroc", "average_precision")},
            "chance": self.metric.chance(main.truth, main.answers[0], main.folds),
            "n_unknown_class": int((arrays["label"] < 0).sum()),
            "relabelled": relabelled_accuracy(arrays["prediction"][0], classes, correct[0]),
            "bins": reliability(arrays["confidence"].ravel(), correct.ravel()),
            "class_names": names,
            "class_accuracies": recalls,
            "columns": ordered,
        }


def unlabelled(heads: Heads, folds: np.ndarray, outputs: list[str], features: Columns) -> PerImage:
    """What is known of each image without its class [draws, N]."""
    return _scored(heads, folds, outputs, features, np.full(len(folds), -1), restricted=False, keeps_all=False)


def log_probabilities(stored: Stored) -> np.ndarray:
    """[draws, N, C], of a cell that has `outputs`, or two classes."""
    arrays, header = stored
    if "outputs" in arrays:
        return arrays["outputs"]
    assert len(header["classes"]) == 2
    confidence = arrays["confidence"][..., None]
    with np.errstate(divide="ignore"):
        return np.log(np.where(arrays["prediction"][..., None] == [0, 1], confidence, 1 - confidence))


def _scored(
    heads: Heads,
    folds: np.ndarray,
    outputs: list[str],
    features: Columns,
    labels: np.ndarray,
    restricted: bool,
    keeps_all: bool,
) -> PerImage:
    draws = [score_by_fold(own, folds, outputs, features, labels, restricted, keeps_all) for own in heads]
    return {name: np.stack([draw[name] for draw in draws]) for name in draws[0]}
