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
    """Each row's class and file name, less folders and suffix, as numbers that hold in this process only.

    With `in_turn`, for splits that are pooled, the second row of a name is paired with another set's second.
    """

    def __init__(self, images: Images, in_turn: bool) -> None:
        stems = [path.rpartition("/")[2].rsplit(".", 1)[0] for path in images.ids]
        start, end = _shared_words(stems), _shared_words([stem[::-1] for stem in stems])
        self._plain = _numbers(images, stems)
        self._whole = self._bare = _with_turns(self._plain) if in_turn else self._plain
        if start or end:
            bare = _numbers(images, [stem[start : len(stem) - end] for stem in stems])
            self._bare = _with_turns(bare) if in_turn else bare

    def same_as(self, other: "FileNames") -> Pairing:
        return _equal(self._whole, other._whole)

    def same_but_for_affixes(self, other: "FileNames") -> Iterator[Pairing]:
        """As `0001_fog.png` and `0001.png` are, where all files of a set begin or end alike."""
        if self._bare is not self._whole or other._bare is not other._whole:
            yield _equal(self._bare, other._bare)

    def repeated(self) -> Pairing:
        """Within the set: each row whose name came before, in another subfolder, and the first with that name."""
        rows, firsts = _equal(self._plain, self._plain)
        return rows[rows != firsts], firsts[rows != firsts]


def by_order(images: Images, other: Images) -> Iterator[Pairing]:
    """For the rows of arrays and tables, which have no names."""
    if len(images) == len(other) and np.array_equal(images.classes, other.classes):
        yield np.arange(len(images)), np.arange(len(images))


def _shared_words(stems: list[str]) -> int:
    """How many characters of whole words they all begin with."""
    match = _LEADING_WORDS.match(os.path.commonprefix(stems))  # noqa: RUF071  # These are names, not paths.
    return match.end() if match else 0


def _numbers(images: Images, stems: list[str]) -> np.ndarray:
    return np.fromiter(map(hash, zip(map(loose, images.classes), stems, strict=True)), np.int64, len(stems))


def _with_turns(numbers: np.ndarray) -> np.ndarray:
    """Each plus the count of its earlier occurrences."""
    order = np.argsort(numbers, kind="stable")
    turns = np.empty_like(numbers)
    turns[order] = np.arange(len(numbers)) - np.searchsorted(numbers[order], numbers[order])
    return numbers + turns


def _equal(own: np.ndarray, theirs: np.ndarray) -> Pairing:
    partners = find_rows(theirs, own)
    return np.flatnonzero(partners >= 0), partners[partners >= 0]
