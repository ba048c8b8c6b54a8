"""A column of a table, as text."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from anchorprobe_core.data.names import canonical


@dataclass(frozen=True)
class Column:
    """Text [N] with few distinct values."""

    codes: np.ndarray
    values: list[str]

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Column":
        known = {text: code for code, text in enumerate(dict.fromkeys(texts))}
        codes = np.fromiter(map(known.__getitem__, texts), np.min_scalar_type(len(known)), len(texts))
        return cls(codes, [canonical(text) for text in known])

    @classmethod
    def filled(cls, text: str, count: int) -> "Column":
        return cls(np.zeros(count, np.uint8), [text])

    @classmethod
    def join(cls, parts: Sequence["Column"]) -> "Column":
        every = cls.of([value for part in parts for value in part.values])
        own = np.split(every.codes, np.cumsum([len(part.values) for part in parts[:-1]], dtype=int))
        return cls(np.concatenate([codes[part.codes] for codes, part in zip(own, parts, strict=True)]), every.values)

    def __getitem__(self, row: int) -> str:
        return self.values[self.codes[row]]

    def take(self, rows: np.ndarray) -> Iterator[str]:
        return map(self.values.__getitem__, memoryview(self.codes[rows]))

    def sizes(self) -> Counter[str]:
        """How many rows have each value."""
        found = Counter[str]()
        for value, count in zip(self.values, np.bincount(self.codes, minlength=len(self.values)).tolist(), strict=True):
            found[value] += count
        return +found

    def first_row(self, value: str) -> int:
        return int(np.argmax(np.array([own == value for own in self.values])[self.codes]))

    def texts(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.array(self.values, object)[self.codes[rows]]


def as_text(value: object) -> str:
    """A cell of a format that has types. A gap turns a column of integers into floats, so 3.0 is 3."""
    if value is None or value != value:
        return ""
    if isinstance(value, list):
        return json.dumps(list(map(as_text, value)), ensure_ascii=False)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
