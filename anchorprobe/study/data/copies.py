"""Which images are altered copies of one picture, as those of `fog_1/` and `fog_2/` are.

Equal names or an equal order suggest it, and a sample of the pixels decides, since many data sets number the files
of each class from 1.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import combinations, product
from pathlib import Path

import numpy as np

from anchorprobe.study.data.pairings import FileNames, Pairing
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels.likeness import are_copies, traits
from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.hashes import among, find_rows, hash_bytes, read_memory, short_hashes, write_memory

_SAMPLE, _SAMPLE_OF_CLASS = 64, 8
_VERSION = b"1"
"""Raise this with any change to `likeness`, whose answers are remembered."""


class Copies:
    """Within and among the `named` sets, and between those and the `others`. `told` is `same_name_is_copy`.

    `pooled` gives the splits of those sets that are whole domains. The splits take their origins from them.
    """

    def __init__(
        self,
        named: Mapping[str, Images],
        others: Iterable[Images],
        told: bool | None,
        memory: Path,
        pooled: Mapping[Images, Mapping[str, Images]],
    ) -> None:
        self.origins: dict[Images, np.ndarray] = {}
        """For each set, short hashes [N] that are equal for copies of one picture."""
        self.copied: list[str] = []
        """The named sets in which copies were found that their source had not declared."""
        self.namesakes: list[str] = []
        """Those whose files are mostly named as an earlier set's are, and yet count as other pictures."""
        self._told, self._memory = told, memory / "copies"
        self._pooled, self._names = pooled, cache(self._names_by_split)
        self._traits = cache(lambda images, row: traits(images.open(row)))
        leaders: dict[bytes, Images] = {}
        for name, images in named.items():
            if (leader := leaders.get(images.origins.tobytes())) is None:
                self._trace(images, list(leaders.values()), name)
                leaders[images.origins.tobytes()] = images
            else:
                self.origins[images] = self.origins[leader]
        for whole, splits in pooled.items():
            if whole not in self.origins:
                self._trace(whole, list(leaders.values()), None)
            for split in splits.values():
                self.origins.setdefault(split, self.origins[whole][find_rows(whole.hashes, split.hashes)])
        for images in others:
            if images not in self.origins:
                self._trace(images, list(leaders.values()), None)

    def _names_by_split(self, images: Images) -> dict[str, FileNames]:
        """All as one, unless it pools splits that use the same names, as those that each count from 1 do."""
        names = FileNames(images, np.arange(len(images)))
        splits = self._pooled.get(images, {})
        if len(splits) < 2 or not len(names.repeated()[0]):
            return {"test": names}
        hashes = short_hashes(images.hashes)
        return {split: FileNames(images, np.flatnonzero(among(own.pictures, hashes))) for split, own in splits.items()}

    def _trace(self, images: Images, earlier: list[Images], name: str | None) -> None:
        """Give each of `images` the origin of its first copy, among `earlier` or itself."""
        origins = self.origins[images] = short_hashes(images.origins)
        if self._told is False:
            return
        names, traced = self._names(images), np.zeros(len(images), bool)
        # A train split and a test split often use the same names, so between those only the pixels count.
        trusts_names = bool(self._told) and name is not None

        def follow(other: Images, pairing: Pairing, is_trusted: bool) -> None:
            rows, partners = (side[~traced[pairing[0]]] for side in pairing)
            is_new = np.any(origins[rows] != self.origins[other][partners])
            if is_new and (is_trusted or self._pixels_agree(images, other, pairing)):
                origins[rows], traced[rows] = self.origins[other][partners], True

        has_namesakes = False
        for other in earlier:
            for (split, own), (other_split, theirs) in product(names.items(), self._names(other).items()):
                if traced[own.rows].all():
                    continue
                exact = own.same_as(theirs)
                has_namesakes |= split == other_split and 2 * len(exact[0]) > len(own.rows)
                follow(other, exact, trusts_names and split == other_split)
                for pairing in (*own.same_but_for_affixes(theirs), *own.by_order(theirs)):
                    follow(other, pairing, False)
        for own in names.values():
            follow(images, own.repeated(), trusts_names)
        for theirs, own in combinations(names.values(), 2):
            follow(images, own.same_as(theirs), False)
        if name is not None and traced.any():
            self.copied.append(name)
        elif name is not None and has_namesakes and not any(np.isin(origins, self.origins[o]).any() for o in earlier):
            self.namesakes.append(name)

    def _pixels_agree(self, images: Images, other: Images, pairing: Pairing) -> bool:
        once = np.sort(np.unique(pairing[1], return_index=True)[1])  # No partner twice.
        rows, partners = pairing[0][once], pairing[1][once]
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


def _sample(classes: np.ndarray) -> Iterator[list[int]]:
    """Places in `classes`: a few of each class, for a few of those that have two."""
    places = defaultdict(list)
    for place, name in enumerate(classes):
        places[name].append(place)
    left, each = _SAMPLE, max(_SAMPLE_OF_CLASS, _SAMPLE // max(1, len(places)))
    for own in places.values():
        if len(own) > 1 and left > 0:
            chosen = own[:: max(1, len(own) // each)][:each]  # Spread out, since neighbours may be frames of one video.
            yield chosen
            left -= len(chosen)
