"""The task of giving each image one of several classes."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from anchorprobe.task import matching
from anchorprobe.task.calibration import reliability
from anchorprobe.task.metrics import METRICS, class_accuracies, summarise
from anchorprobe.task.relabelling import relabelled_accuracy
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.errors import UserError
from probe.heads import Head, LinearHead
from probe.method import Examples
from probe.scoring import PerImage, score, score_by_fold

if TYPE_CHECKING:
    from probe.kinds.linear import Linear

Heads = Sequence[Sequence[Head]]
"""By draw and by fold."""
Columns = Mapping[str, np.ndarray]


class Task:
    """The encoding of the targets, the loss, a score for each image, and the metrics."""

    metrics = tuple(METRICS)
    """Columns of `results.csv`."""
    require_comparable = staticmethod(matching.require_shared_classes)
    source_warnings = staticmethod(matching.source_warnings)
    classifier_warnings = staticmethod(matching.classifier_warnings)

    def __init__(self) -> None:
        self._numbered = cache(_numbered)

    def encoded(self, images: Images, outputs: list[str]) -> tuple[list[str], np.ndarray]:
        """The `outputs` that can be learnt from `images`, and their labels [N]. A fold may hold all of a class."""
        present = [name for name in outputs if name in images.class_names]
        if len(present) < 2:
            raise UserError(f"a probe needs at least two classes, but the source has {len(present)}")
        return present, images.labels(present)

    def fit_linear(self, examples: Examples, settings: "Linear") -> LinearHead:
        from probe.tuning import softmax_head

        return softmax_head(examples, settings)

    def unlabelled(self, heads: Heads, folds: np.ndarray, outputs: list[str], features: Columns) -> PerImage:
        """What is known of each image without its truth [draws, N]. It is given to the head of its fold [N]."""
        return _scored(heads, folds, outputs, features, np.full(len(folds), -1), restricted=False)

    def predictions(
        self, heads: Heads, folds: np.ndarray, outputs: list[str], features: Columns, images: Images, restricted: bool
    ) -> tuple[PerImage, dict[str, Any]]:
        """The arrays and the header that are stored of a cell."""
        labels = images.labels(outputs)
        arrays = _scored(heads, folds, outputs, features, labels, restricted)
        if len(heads[0]) > 1:
            known = np.array([np.isin(outputs, head.names) for head in heads[0]])
            labels = np.where(known[folds, labels], labels, -1)
        # The accuracy is for whoever looks into the file. The report computes its own.
        header = {"classes": outputs, "accuracy": arrays["correct"].mean()}
        if (labels < 0).any():
            names, arrays["unknown"] = np.unique(images.classes[labels < 0], return_inverse=True)
            header["unknown_classes"] = names.tolist()
        return arrays | {"label": labels}, header

    def refitted(self, heads: Sequence[Head], features: Columns, images: Images, restricted: bool) -> PerImage:
        """What `scores` needs, with each of `heads`, which have the same classes, in the place of a draw."""
        labels = images.labels(heads[0].names)
        scored = (score(head, features, labels, labels if restricted else None) for head in heads)
        return {"correct": np.stack([one["correct"] for one in scored])}

    def scores(self, arrays: PerImage) -> np.ndarray:
        """Of each image [draws, N]. Intervals and verdicts are about their mean."""
        return arrays["correct"].astype(np.int8)

    def measures(self, arrays: PerImage, images: Images) -> dict[str, Any]:
        """A cell's `metrics`, as means over the draws, and what the findings pool over cells."""
        (names, classes), correct = self._numbered(images), arrays["correct"]
        by_draw = {name: values for name, values in arrays.items() if values.ndim == 2}
        shared = {"label": arrays["label"], "class": classes}
        draws = [shared | {name: values[draw] for name, values in by_draw.items()} for draw in range(len(correct))]
        return {
            **summarise(draws),
            "chance": float(np.bincount(classes).max() / len(classes)),
            "n_unknown_class": int((arrays["label"] < 0).sum()),
            "relabelled": relabelled_accuracy(arrays["prediction"][0], classes, correct[0]),
            "bins": reliability(arrays["confidence"].ravel(), correct.ravel()),
            "class_names": names,
            "class_accuracies": class_accuracies(correct.mean(0), classes),
        }


def _scored(
    heads: Heads, folds: np.ndarray, outputs: list[str], features: Columns, labels: np.ndarray, restricted: bool
) -> PerImage:
    draws = [score_by_fold(own, folds, outputs, features, labels, restricted) for own in heads]
    return {name: np.stack([draw[name] for draw in draws]) for name in draws[0]}


def _numbered(images: Images) -> tuple[np.ndarray, np.ndarray]:
    """Their own classes, and each one's place among those [N]."""
    return np.unique(images.classes.astype(str), return_inverse=True)
