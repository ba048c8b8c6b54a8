"""Fitted heads, and the file that each is kept in."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.atomic import write_file
from anchorprobe_core.storage.formats import pack_arrays, read_arrays, read_metadata
from probe.method import kinds

if TYPE_CHECKING:
    from torch import nn

    from anchorprobe_core.runtime.devices import Device


def unit_rows(X: np.ndarray) -> np.ndarray:
    return X / np.maximum(np.linalg.norm(X, axis=-1, keepdims=True), np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Head:
    """From cached features to a score for each class. Its fields, arrays or JSON, are what is stored of it."""

    has_scale: ClassVar[bool] = True
    """Whether its logits mean more than their order, as likelihood and energy need."""
    classes: list[str]
    """The name of each output. A pretrained classifier may give one name to several."""
    task: str = field(default="classes", kw_only=True)
    """Its logits are those of a softmax; for `multilabel` of a sigmoid each, and for `regression` the quantities."""
    fit: dict[str, Any] = field(default_factory=dict, kw_only=True)
    """How the fit went: `n_train`, and any of `C`, `learning_rate`, `iterations`, `converged` and `at_edge`."""
    device: "Device | None" = field(default=None, kw_only=True, compare=False)
    """Where a head that needs torch computes; by default, where the process does. This alone is not stored."""

    def logits(self, X: np.ndarray) -> np.ndarray:
        """From features [..., D] to [..., C], in the order of `names`."""
        raise NotImplementedError

    def module(self) -> "nn.Module":
        """`logits`, on tensors."""
        from probe.modules import InNumPy

        return InNumPy(self.logits)

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.classes))


@dataclass(frozen=True)
class LinearHead(Head):
    """A linear layer on the features as they are cached."""

    coef: np.ndarray
    intercept: np.ndarray
    l2: bool = False

    def logits(self, X: np.ndarray) -> np.ndarray:
        """Rows of one name add their odds."""
        logits = (unit_rows(X) if self.l2 else X) @ self.coef.T + self.intercept
        if len(self.names) == len(self.classes):
            return logits
        places = np.array([self.names.index(name) for name in self.classes])
        order = np.argsort(places, kind="stable")
        return np.logaddexp.reduceat(logits[..., order], np.searchsorted(places[order], range(len(self.names))), -1)

    def module(self) -> "nn.Module":
        from torch import nn

        from probe.modules import UnitRows, linear_layer

        if len(self.names) < len(self.classes):
            return super().module()
        layer = linear_layer(self.coef, self.intercept)
        return nn.Sequential(UnitRows(), layer) if self.l2 else layer


def save_head(path: Path, head: Head, kind: str, made_from: dict[str, Any]) -> None:
    values = {item.name: getattr(head, item.name) for item in fields(head) if item.name != "device"}
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    header = {name: value for name, value in values.items() if name not in arrays}
    write_file(path, pack_arrays("head", arrays, header | {"kind": kind, "made_from": made_from}))


def load_head(path: Path, device: "Device | None" = None) -> Head:
    arrays, header = read_arrays(path, "head")
    if header["kind"] not in kinds():
        raise UserError(f'{path} is a head of kind "{header["kind"]}", which this release lacks; upgrade anchorprobe')
    head = kinds()[header["kind"]].head
    values: dict[str, Any] = arrays | header | {"device": device}
    return head(**{item.name: values[item.name] for item in fields(head)})


def made_from(path: Path) -> dict[str, Any] | None:
    """A stored head's settings and the hashes of its inputs. None if it has no record of them."""
    return read_metadata(path, "head")["header"]["made_from"]
