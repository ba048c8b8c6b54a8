"""`kind: knn`."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field, PositiveFloat

from probe.heads import Head, unit_rows
from probe.method import Examples, Method

if TYPE_CHECKING:
    from anchorprobe_core.runtime.nearest import LargestProducts


@dataclass(frozen=True)
class NeighbourHead(Head):
    """The source's features, which vote."""

    has_scale = False
    features: np.ndarray
    labels: np.ndarray
    neighbours: int
    temperature: float

    @cached_property
    def _index(self) -> "LargestProducts":
        from anchorprobe_core.runtime.devices import chosen_device
        from anchorprobe_core.runtime.nearest import LargestProducts

        return LargestProducts(unit_rows(self.features), self.device or chosen_device())

    def logits(self, X: np.ndarray) -> np.ndarray:
        """For classes, the log of each one's votes; a class without any gets -inf."""
        cosines, rows = self._index.search(unit_rows(X), min(self.neighbours, len(self.labels)))
        weights = np.exp((cosines - cosines[:, :1]).astype(float) / self.temperature)
        with np.errstate(divide="ignore"):
            if self.task == "classes":
                votes = np.zeros((len(X), len(self.classes)))
                np.add.at(votes, (np.arange(len(X))[:, None], self.labels[rows]), weights)
                return np.log(votes)
            means = self._means(rows, weights)
            return means if self.task == "regression" else np.log(means) - np.log1p(-means)

    def _means(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Of the known values [N, C] of each image's neighbours [N, k], or of all images if those have none."""
        sums, totals = np.zeros((2, len(rows), len(self.classes)))
        for neighbours, own in zip(rows.T, weights.T[..., None], strict=True):
            sums += own * np.nan_to_num(self.labels[neighbours])
            totals += own * ~np.isnan(self.labels[neighbours])
        return np.divide(sums, totals, out=np.tile(np.nanmean(self.labels, 0), (len(rows), 1)), where=totals > 0)


class Neighbours(Method):
    """The nearest training images vote, by the cosine of their features. Labels and quantities are averaged."""

    called = "a nearest-neighbour classifier"
    head = NeighbourHead

    neighbours: Annotated[int, Field(ge=1, le=2048)] = 20
    """How many vote."""
    temperature: PositiveFloat = 0.07
    """A vote weighs exp(cosine / temperature)."""

    def require_task(self, task: str, metrics: Collection[str]) -> None:
        """It takes any."""

    def fit(self, examples: Examples) -> NeighbourHead:
        features, labels = examples.features["mean"], examples.labels
        return NeighbourHead(
            examples.classes, features, labels, self.neighbours, self.temperature, task=examples.task.kind
        )


KIND = Neighbours
