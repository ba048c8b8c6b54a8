"""Which images of an evaluation are altered copies of one picture, as those of `fog_1/` and `fog_2/` are.

Equal names or an equal order suggest it, and a sample of the pixels decides, since many data sets number the files
of each class from 1.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from anchorprobe.study.evaluations import Evaluation
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.names import loose
from anchorprobe_core.data.pixels.likeness import are_copies, traits
from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.hashes import hash_bytes, read_memory, short_hashes, write_memory

_SAMPLE, _SAMPLE_OF_CLASS = 64, 8
_VERSION = b"1"
"""Raise this with any change to `likeness`, whose answers are remembered."""
Pairing = tuple[np.ndarray, np.ndarray]
"""Rows of one set, ascending, and the rows of their partners in another."""


class Copies:
    def __init__(self, evaluation: Evaluation, memory: Path) -> None:
        self.origins: dict[Images, np.ndarray] = {}
        """For the targets and the sources' train splits, as short hashes [N]. Equal for copies of one picture."""
        self.copied: list[str] = []
        """The targets with copies of another's pictures, unless their source had said so."""
        self.namesakes: list[str] = []
        """The targets whose files are mostly named as another's are, and yet count as other pictures."""
        self._told, self._memory = evaluation.same_name_is_copy, memory / "copies"
        self._names, self._traits = cache(_names), cache(lambda images, row: traits(images.open(row)))
        leaders: dict[bytes, Images] = {}
        for target in evaluation.targets:
            leader = leaders.get(target.images.origins.tobytes())
            if leader is None:
                self._trace(target.images, list(leaders.values()), target.name)
                leaders[target.images.origins.tobytes()] = target.images
            else:
                self.origins[target.images] = self.origins[leader]
        for source in evaluation.sources:
            for domain in source.domains:
                train = source.manifest.parts.get((domain, "train"))
                if train is not None and train not in self.origins:
                    self._trace(train, list(leaders.values()), None)

    def _trace(self, images: Images, earlier: list[Images], target: str | None) -> None:
        """Give each of `images` the origin of its first copy among `earlier`."""
        origins, traced = short_hashes(images.origins), np.zeros(len(images), bool)
        has_namesakes = False
        for other in earlier if self._told is not False else ():
            by_name = self._by_name(images, other)
            has_namesakes |= 2 * len(by_name[0]) > len(images)
            for pairing in (by_name, *_by_order(images, other)):
                rows, partners = (side[~traced[pairing[0]]] for side in pairing)
                is_new = np.any(origins[rows] != self.origins[other][partners])
                # A train split and a test split often use the same names, so for those only the pixels count.
                is_told = self._told and target is not None and pairing is by_name
                if is_new and (is_told or self._pixels_agree(images, other, pairing)):
                    origins[rows], traced[rows] = self.origins[other][partners], True
            if traced.all():
                break
        self.origins[images] = origins
        if target is not None and traced.any():
            self.copied.append(target)
        elif target is not None and has_namesakes and not any(np.isin(origins, self.origins[o]).any() for o in earlier):
            self.namesakes.append(target)

    def _by_name(self, images: Images, other: Images) -> Pairing:
        _, rows, partners = np.intersect1d(self._names(images), self._names(other), return_indices=True)
        return np.sort(rows), partners[np.argsort(rows)]

    def _pixels_agree(self, images: Images, other: Images, pairing: Pairing) -> bool:
        rows, partners = pairing
        classes = [(rows[places], partners[places]) for places in _sample(images.classes[rows])]
        if not classes:
            return False
        hashes = (np.append(images.hashes[own], other.hashes[theirs]).tobytes() for own, theirs in classes)
        kept = self._memory / hash_bytes(_VERSION, *hashes)
        if len(answer := read_memory(kept)) == 0:
            try:
                found = are_copies([(self._stack(images, own), self._stack(other, theirs)) for own, theirs in classes])
            except UserError:  # Extraction will name an image that cannot be read.
                return False
            write_memory(kept, answer := np.array([b"yes" if found else b"no"]))
        return answer[0] == b"yes"

    def _stack(self, images: Images, rows: np.ndarray) -> np.ndarray:
        return np.stack([self._traits(images, row) for row in rows.tolist()])


def _names(images: Images) -> np.ndarray:
    """A number for each row's class and file name, and for which of several it is. Good in this process only."""
    met: Counter[int] = Counter()
    numbers = np.empty(len(images), np.int64)
    for row, (path, label) in enumerate(zip(images.ids, images.classes, strict=True)):
        name = hash((loose(label), path.rpartition("/")[2].rsplit(".", 1)[0]))
        numbers[row] = hash((name, met[name]))
        met[name] += 1
    return numbers


def _by_order(images: Images, other: Images) -> Iterator[Pairing]:
    """For rows of arrays and tables, and for files such as `0001_fog.png`."""
    if len(images) == len(other) and np.array_equal(images.classes, other.classes):
        yield np.arange(len(images)), np.arange(len(images))


def _sample(classes: np.ndarray) -> Iterator[list[int]]:
    """Places in `classes`: a few of each class, for a few of those that have two."""
    places = defaultdict(list)
    for place, name in enumerate(classes):
        places[name].append(place)
    left = _SAMPLE
    for own in places.values():
        if len(own) > 1 and left > 0:
            # Spread out, since neighbours may be frames of one video.
            yield (chosen := own[:: max(1, len(own) // _SAMPLE_OF_CLASS)][:_SAMPLE_OF_CLASS])
            left -= len(chosen)
