"""The tasks in which an image has a value in each of several columns: labels of 0 and 1, or quantities."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from anchorprobe.task.jackknife import known
from anchorprobe.task.metrics import METRICS, Metric
from anchorprobe.task.task import Columns, Compared, Heads, Stored, Task, folds_in, merit_of
from anchorprobe_core.data.manifest import LABELLED, Images, varies
from anchorprobe_core.data.names import as_matches, respellings
from anchorprobe_core.errors import UserError, listing
from probe.heads import LinearHead
from probe.method import Examples
from probe.scoring import PerImage, outputs_by_fold

if TYPE_CHECKING:
    from anchorprobe.study.data.evaluations import Target
    from anchorprobe.study.data.sources import Source
    from probe.kinds.linear import Linear


class _Values(Task):
    column: ClassVar[str]
    """What one is called."""
    stored_as: ClassVar[tuple[type, type]]
    """The types of the truth and of the answers."""
    unlearnt: ClassVar[float]
    """The answer in a column that a head lacks."""

    def require_comparable(self, outputs: list[str], owner: str, target: "Target") -> None:
        own = target.images.targets
        if not outputs:
            raise UserError(f"no {self.column} varies among the training images of {owner}, so nothing can be learnt")
        if own.keys().isdisjoint(outputs) and not respellings(own, outputs):
            raise UserError(
                f'each {self.column} is matched by name, and "{target.name}" ({listing(own, 3)}) shares none with '
                f"{owner} ({listing(outputs, 3)})"
            )

    def source_warnings(self, source: "Source", targets: list["Target"], shots: int) -> Iterator[str]:
        variants, lacking = dict[str, str](), dict[str, None]()
        for own in (target.images.targets for target in targets):
            variants |= respellings(own, source.classes)
            lacking |= {name: None for name in own if name not in (*source.classes, *variants) and varies(own[name])}
        if lacking:
            yield f"these do not vary in the training images of {source.name}, and are not scored: {listing(lacking)}"
        if variants:
            yield f"names that differ only in spelling are matched with those of {source.name}: {as_matches(variants)}"
        sizes = source.fitted_class_sizes
        if short := [name for name, size in sizes.items() if size < shots and (name != LABELLED or len(sizes) == 1)]:
            which = "" if short == [LABELLED] else f" whose rarest label is {listing(short)}"
            yield f"{source.name} has fewer than {shots} training images{which}"

    def encoded(self, images: Images, outputs: list[str]) -> tuple[list[str], np.ndarray]:
        """A fold or a draw may lack a rare label."""
        present = [name for name in outputs if self._can_learn(images.targets[name])]
        if not present:
            raise UserError(f"no {self.column} can be learnt from these {len(images):,} training images")
        return present, images.values(present)

    def _can_learn(self, values: np.ndarray) -> bool:
        raise NotImplementedError

    def predictions(
        self, heads: Heads, folds: np.ndarray, outputs: list[str], features: Columns, target: "Target"
    ) -> Stored:
        """A label that a draw lacks is never named, which scores as chance.

        Beside the answers of other folds that would score below chance, so there those images are left out for it.
        """
        answers = np.stack([outputs_by_fold(own, folds, outputs, features["mean"]) for own in heads])
        if len(heads[0]) == 1:
            answers[np.isnan(answers)] = self.unlearnt
        truth = target.images.values(outputs)
        arrays: PerImage = {"truth": truth.astype(self.stored_as[0]), "outputs": answers.astype(self.stored_as[1])}
        if "spread" in features:
            arrays["spread"] = np.tile(features["spread"], (len(heads), 1))
        return arrays, {"task": self.kind, "classes": outputs}

    def compared(self, stored: Stored, images: Images, metric: Metric) -> Compared:
        arrays, header = stored
        truth: np.ndarray = arrays["truth"].astype(self.stored_as[1])
        return Compared(header["classes"], truth, arrays["outputs"], folds_in(stored, images))

    def measures(self, stored: Stored, images: Images) -> dict[str, Any]:
        _, truth, answers, folds = columns = self.compared(stored, images, self.metric)
        return {
            **{name: METRICS[name].mean(truth, answers, folds) for name in self.metrics},
            "chance": self.metric.chance(truth, answers[0], folds),
            "n_unknown_class": 0,
            "columns": columns,
        }


class Labels(_Values):
    """An image has any number of them."""

    kind, column, stored_as, unlearnt = "multilabel", "label", (np.float16, np.float32), -np.inf
    metrics = ("average_precision", "auroc", "macro_f1")

    def _can_learn(self, values: np.ndarray) -> bool:
        return varies(values)

    def fit_linear(self, examples: Examples, settings: "Linear") -> LinearHead:
        from probe.multilabel import sigmoid_head

        name = settings.tuned_for
        return sigmoid_head(examples, settings, partial(merit_of, METRICS[name]) if name else None)

    def measures(self, stored: Stored, images: Images) -> dict[str, Any]:
        """Accuracy is the exact match: the share of images whose known labels are all answered right."""
        found = super().measures(stored, images)
        _, truth, answers, _ = found["columns"]
        asked = known(truth, answers)
        is_right = ~(asked & ((answers > 0) != truth)).any(2)[asked.any(2)]
        return found | {"accuracy": float(is_right.mean()) if is_right.size else None}


class Quantities(_Values):
    """An image has a number for each."""

    kind, column, stored_as, unlearnt = "regression", "quantity", (np.float64, np.float64), np.nan
    metrics = ("r2", "mae")

    def _can_learn(self, values: np.ndarray) -> bool:
        return not np.isnan(values).all()

    def fit_linear(self, examples: Examples, settings: "Linear") -> LinearHead:
        from probe.ridge import ridge_head

        return ridge_head(examples, settings)

    def measures(self, stored: Stored, images: Images) -> dict[str, Any]:
        found = super().measures(stored, images)
        defined = [one for one in rank_correlations(found["columns"]) if one is not None]
        return found | {"rank_correlation": float(np.mean(defined)) if defined else None}


def rank_correlations(compared: Compared) -> list[float | None]:
    """Spearman's for each column, as a mean over folds and draws. None where the truth or the answers do not vary."""
    from scipy.stats import spearmanr

    def of(truth: np.ndarray, answers: np.ndarray) -> float:
        folds = (known(truth, answers) & (compared.folds == fold) for fold in np.unique(compared.folds))
        parts = [rows for rows in folds if varies(truth[rows]) and varies(answers[rows])]
        found = [spearmanr(truth[rows], answers[rows])[0] for rows in parts]
        return np.average(found, weights=np.sum(parts, 1)) if found else np.nan

    means = np.mean([list(map(of, compared.truth.T, draw.T)) for draw in compared.answers], 0)
    return [None if np.isnan(mean) else float(mean) for mean in means]
