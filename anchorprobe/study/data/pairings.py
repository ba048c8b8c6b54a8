"""Which images may be copies of which, going by their names and their order."""

import os
import re
from collections.abc import Iterator

import numpy as np

from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.names import loose
from anchorprobe_core.storage.hashes import find_rows

Pairing = tuple[np.ndarray, np.ndarray]
"""Rows of one set, ascending, and the rows of their partners."""
_LEADING_WORDS = re.compile(r"(?:.*[-_. ])?")


class FileNames:
    """The class and file name of `rows`, less folders and suffix, as numbers that hold in this process only."""

    def __init__(self, images: Images, rows: np.ndarray) -> None:
        self.rows, images = rows, images if len(rows) == len(images) else images.take(rows)
        stems = [path.rpartition("/")[2].rsplit(".", 1)[0] for path in images.ids]
        start, end = _shared_words(stems), _shared_words([stem[::-1] for stem in stems])
        self.classes = images.classes
        self._whole = self._bare = _numbers(images, stems)
        if start or end:
            self._bare = _numbers(images, [stem[start : len(stem) - end] for stem in stems])

    def same_as(self, other: "FileNames") -> Pairing:
        return self._with(other, _equal(self._whole, other._whole))

    def same_but_for_affixes(self, other: "FileNames") -> Iterator[Pairing]:
        """As `0001_fog.png` and `0001.png` are, where all files of a set begin or end alike."""
        if self._bare is not self._whole or other._bare is not other._whole:
            yield self._with(other, _equal(self._bare, other._bare))

    def by_order(self, other: "FileNames") -> Iterator[Pairing]:
        """For the rows of arrays and tables, which have no names."""
        if np.array_equal(self.classes, other.classes):
            yield self.rows, other.rows

    def repeated(self) -> Pairing:
        """Within the set: each row whose name came before, in another subfolder, and the first with that name."""
        rows, firsts = _equal(self._whole, self._whole)
        return self._with(self, (rows[rows != firsts], firsts[rows != firsts]))

    def _with(self, other: "FileNames", places: Pairing) -> Pairing:
        return self.rows[places[0]], other.rows[places[1]]


def _shared_words(stems: list[str]) -> int:
    """How many characters of whole words they all begin with."""
    match = _LEADING_WORDS.match(os.path.commonprefix(stems))  # noqa: RUF071  # These are names, not paths.
    return match.end() if match else 0


def _numbers(images: Images, stems: list[str]) -> np.ndarray:
    return np.fromiter(map(hash, zip(map(loose, images.classes), stems, strict=True)), np.int64, len(stems))


def _equal(own: np.ndarray, theirs: np.ndarray) -> Pairing:
    partners = find_rows(theirs, own)
    return np.flatnonzero(partners >= 0), partners[partners >= 0]
