"""`kind: knn`."""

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
        """The log of each class's votes; a class without any gets -inf."""
        cosines, rows = self._index.search(unit_rows(X), min(self.neighbours, len(self.labels)))
        votes = np.zeros((len(X), len(self.classes)))
        weights = np.exp((cosines - cosines[:, :1]).astype(float) / self.temperature)
        np.add.at(votes, (np.arange(len(X))[:, None], self.labels[rows]), weights)
        with np.errstate(divide="ignore"):
            return np.log(votes)


class Neighbours(Method):
    """The nearest training images vote, by the cosine of their features."""

    called = "a nearest-neighbour classifier"
    head = NeighbourHead

    neighbours: Annotated[int, Field(ge=1, le=2048)] = 20
    """How many vote."""
    temperature: PositiveFloat = 0.07
    """A vote weighs exp(cosine / temperature)."""

    def fit(self, examples: Examples) -> NeighbourHead:
        features, labels = examples.features["mean"], examples.labels
        return NeighbourHead(examples.classes, features, labels, self.neighbours, self.temperature)


KIND = Neighbours
