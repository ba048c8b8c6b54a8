"""Sets of heavily altered copies, as `fog_1/` and `fog_2/` are.

Equal names or an equal order suggest them, and a sample of the pixels decides, since many datasets number the files
of each class from 1.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from anchorprobe_core.data.groups.likeness import SAMPLE, are_copies, sample, traits
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.names import loose, stem_of
from anchorprobe_core.storage.hashes import find_rows, first_rows

Parts = Mapping[tuple[str, str], Images]
"""By domain and split. Rows are counted through all of them."""
_LEADING_WORDS = re.compile(r"(?:.*[-_. ])?")
_TRIED = 2
"""Earlier sets that a set is tested against, for each trait. Testing all would grow with the square of the domains."""


class _Naming(NamedTuple):
    """Numbers for what might tell a row's partner [N], which hold in this process only."""

    names: np.ndarray
    """The class and the file's name, less folders and suffix."""
    bare: np.ndarray
    """Less the words that all files of its part begin or end with, as in `0001_fog.png`."""
    places: np.ndarray
    """For the rows of arrays, which have no names: its place, in a part with this very sequence of classes."""

    @classmethod
    def of(cls, images: Images) -> "_Naming":
        stems, classes = list(map(stem_of, images.ids)), list(map(loose, images.classes))
        start, end = _shared_words(stems), _shared_words([stem[::-1] for stem in stems])
        bare, sequence = (stem[start : len(stem) - end] for stem in stems), hash(tuple(classes))
        names, bare_names = (_numbers(zip(classes, own, strict=True)) for own in (stems, bare))
        return cls(names, bare_names, _numbers((sequence, row) for row in range(len(images))))


def altered_copies(parts: Parts, signatures: np.ndarray, rows_in_signatures: np.ndarray) -> np.ndarray:
    """Pairs of rows [M, 2]."""
    images, namings = Images.join(list(parts.values())), list(map(_Naming.of, parts.values()))
    sets = [rows[np.argsort(rows_in_signatures[rows], kind="stable")] for rows in _sets(parts, namings)]
    found, tried = [np.empty((0, 2), np.int64)], set()

    def signed(rows: np.ndarray) -> np.ndarray:
        return signatures[rows_in_signatures[rows]]

    for keys in map(np.concatenate, zip(*namings, strict=True)):
        holders = _Holders(keys, sets)
        for place, rows in enumerate(sets):
            own, theirs = holders.earlier(rows[:SAMPLE], place)
            for other in _likeliest(signed(own), signed(theirs), holders.set_of[theirs]):
                partners = find_rows(keys[sets[other]], keys[rows])
                pairs = np.stack([rows, sets[other][partners]], 1)[partners >= 0]
                if (pairing := hash(pairs.tobytes())) not in tried:
                    tried.add(pairing)
                    chosen = [pairs[places] for places in sample(images.classes[pairs[:, 0]])]
                    if chosen and are_copies([(signed(one[:, 0]), signed(one[:, 1])) for one in chosen]):
                        found.append(pairs)
    return np.concatenate(found)


def namesakes(parts: Parts) -> np.ndarray:
    """Pairs [M, 2] of each row and the first with its class and name. Splits that each count from 1 stay apart."""
    names = {key: _Naming.of(images).names for key, images in parts.items()}
    splits = defaultdict(list)
    for (domain, _), own in names.items():
        splits[domain].append(np.unique(own))
    restarts = {domain: len(np.unique(np.concatenate(own))) < sum(map(len, own)) for domain, own in splits.items()}
    keys = np.concatenate(
        [own ^ hash(split if restarts[domain] and split != "test" else "") for (domain, split), own in names.items()]
    )
    pairs = np.stack([np.arange(len(keys)), first_rows(keys)], 1)
    return pairs[pairs[:, 0] != pairs[:, 1]]


def _sets(parts: Parts, namings: list[_Naming]) -> Iterator[np.ndarray]:
    """The rows of each part. Where a name repeats, in subfolders of a class, each repeat is in a further set."""
    start = 0
    for images, naming in zip(parts.values(), namings, strict=True):
        seen, layers = Counter[int](), defaultdict(list)
        for row in np.argsort(images.ids, kind="stable").tolist():
            seen[naming.names[row]] += 1
            layers[seen[naming.names[row]]].append(start + row)
        yield from map(np.array, layers.values())
        start += len(images)


class _Holders:
    """The rows that have each key."""

    def __init__(self, keys: np.ndarray, sets: list[np.ndarray]) -> None:
        self.set_of = np.empty(len(keys), np.int64)
        for place, rows in enumerate(sets):
            self.set_of[rows] = place
        self._keys, self._order = keys, np.lexsort((self.set_of, keys))
        self._sorted = keys[self._order]

    def earlier(self, rows: np.ndarray, place: int) -> tuple[np.ndarray, np.ndarray]:
        """Each of `rows`, once for each row of an earlier set that has its key; and those rows."""
        starts, ends = (np.searchsorted(self._sorted, self._keys[rows], side) for side in ("left", "right"))
        theirs = np.concatenate([self._order[start:end] for start, end in zip(starts, ends, strict=True)])
        is_earlier = self.set_of[theirs] < place
        return np.repeat(rows, ends - starts)[is_earlier], theirs[is_earlier]


def _likeliest(own: np.ndarray, theirs: np.ndarray, sets: np.ndarray) -> list[int]:
    """From the signatures of rows and of their partners, and the set of each partner."""
    candidates, places = np.unique(sets, return_inverse=True)
    if len(candidates) <= 2 * _TRIED:
        return candidates.tolist()
    both = zip(traits(own), traits(theirs), strict=True)
    scores = (np.bincount(places, ((first - first.mean(0)) * second).sum(1)) for first, second in both)
    return np.unique([candidates[np.argsort(-abs(score), kind="stable")[:_TRIED]] for score in scores]).tolist()


def _shared_words(stems: list[str]) -> int:
    """How many characters of whole words they all begin with."""
    match = _LEADING_WORDS.match(os.path.commonprefix(stems))  # noqa: RUF071  # These are names, not paths.
    return match.end() if match else 0


def _numbers(values: Iterable[Hashable]) -> np.ndarray:
    return np.fromiter(map(hash, values), np.int64)
