"""Fitted heads, and the file that each is kept in."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from anchorprobe_core.storage.atomic import write_file
from anchorprobe_core.storage.formats import pack_arrays, read_arrays


def unit_rows(X: np.ndarray) -> np.ndarray:
    return X / np.maximum(np.linalg.norm(X, axis=-1, keepdims=True), np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class LinearHead:
    """A softmax layer on the features as they are cached."""

    has_scale: ClassVar[bool] = True
    """Whether its logits mean more than their order, as likelihood and energy need."""
    classes: list[str]
    """The name of each row of `coef`. A pretrained classifier may give one name to several."""
    coef: np.ndarray
    intercept: np.ndarray
    l2: bool = False
    fit: dict[str, Any] = field(default_factory=dict)
    """How the fit went: `n_train`, `C`, `iterations`, `converged`, `at_edge`."""

    def logits(self, X: np.ndarray) -> np.ndarray:
        """From features [..., D] to float64 [..., C], in the order of `names`. Rows of one name add their odds."""
        logits = (unit_rows(X) if self.l2 else X) @ self.coef.T + self.intercept
        if len(self.names) == len(self.classes):
            return logits
        places = np.array([self.names.index(name) for name in self.classes])
        order = np.argsort(places, kind="stable")
        return np.logaddexp.reduceat(logits[..., order], np.searchsorted(places[order], range(len(self.names))), -1)

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.classes))


@dataclass(frozen=True)
class NeighbourHead:
    """The source's features, which vote."""

    has_scale: ClassVar[bool] = False
    classes: list[str]
    features: np.ndarray
    labels: np.ndarray
    neighbours: int
    temperature: float
    fit: dict[str, Any] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return self.classes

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


Head = LinearHead | NeighbourHead


def save_head(path: Path, head: Head) -> None:
    values = {item.name: getattr(head, item.name) for item in fields(head)}
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    header = {name: value for name, value in values.items() if name not in arrays}
    write_file(path, pack_arrays("head", arrays, header))


def load_head(path: Path) -> Head:
    arrays, header = read_arrays(path, "head")
    values: dict[str, Any] = arrays | header
    return LinearHead(**values) if "coef" in arrays else NeighbourHead(**values)
