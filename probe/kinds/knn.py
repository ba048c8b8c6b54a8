"""`kind: knn`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat

from probe.heads import Head, unit_rows
from probe.method import Examples, Method


@dataclass(frozen=True)
class NeighbourHead(Head):
    """The source's features, which vote."""

    has_scale = False
    features: np.ndarray
    labels: np.ndarray
    neighbours: int
    temperature: float

    @cached_property
    def _index(self) -> Any:
        import torch  # noqa: F401  # Before FAISS, so that both use torch's OpenMP.

        import faiss  # isort: skip

        index = faiss.IndexFlatIP(self.features.shape[1])
        index.add(unit_rows(self.features))
        return faiss.index_cpu_to_all_gpus(index, ngpu=1) if faiss.get_num_gpus() else index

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
