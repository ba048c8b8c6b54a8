"""The images that a head is fitted on."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil
from pathlib import Path

import numpy as np

from anchorprobe.study.data.copies import Copies
from anchorprobe.study.data.folds import Folds, dealt
from anchorprobe_core.backbones.seen import Feed
from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.data.sampling import per_class
from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.hashes import among, hash_array, short_hashes
from probe.method import Method


@dataclass(frozen=True, eq=False)
class Source:
    """The domain, or pool of domains, that a head is fitted on."""

    manifest: Manifest
    domains: tuple[str, ...]
    folds: int | None
    """With folds, `train` and `test` are both all of its images."""
    same_name_is_copy: bool | None
    memory: Path
    _groupings: dict[tuple[int | None, int, int], list[str]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return " + ".join(self.domains)

    def parts(self, split: str) -> dict[str, Images]:
        """By domain."""
        manifest = self.manifest
        return {name: manifest.whole(name) if self.folds else manifest.part(name, split) for name in self.domains}

    def pooled(self) -> dict[Images, dict[str, Images]]:
        """The splits of each of its domains that it takes whole."""
        return {self.manifest.whole(name): self.manifest.splits_of(name) for name in self.domains if self.folds}

    @cached_property
    def train(self) -> Images:
        return Images.pool(list(self.parts("train").values()))

    @cached_property
    def test(self) -> Images:
        return self.train if self.folds else Images.pool(list(self.parts("test").values()))

    @cached_property
    def classes(self) -> list[str]:
        """Those that a head fitted here can tell apart."""
        return self.manifest.classes_of(self.train)

    @cached_property
    def class_sizes(self) -> Counter[str]:
        return Counter(self.train.classes)

    @cached_property
    def fitted_class_sizes(self) -> dict[str, int]:
        """The fewest images of each class that a head may be left with."""
        return {name: size - ceil(size / self.folds) if self.folds else size for name, size in self.class_sizes.items()}

    def drawn(self, settings: Method, draw: int, rows: np.ndarray | None = None) -> np.ndarray | slice:
        """The rows of `train` that a head is fitted on, if it may have `rows` or else all."""
        if not settings.shots:
            return slice(None) if rows is None else rows
        chosen = per_class(
            self.train if rows is None else self.train.take(rows), settings.shots, settings.seed, draw, 4
        )
        return chosen if rows is None else rows[chosen]

    def size(self, shots: int | None) -> int:
        """How many distinct images a head is fitted on, at most."""
        distinct, sizes = self.less_a_fold(len(self.train.pictures)), map(self.less_a_fold, self.class_sizes.values())
        return min(distinct, sum(min(shots, size) for size in sizes)) if shots else distinct

    def less_a_fold(self, count: int) -> int:
        return count - count // self.folds if self.folds else count

    def feeds(self) -> tuple[Feed, ...]:
        parts = self.parts("train")
        return tuple(Feed(f'{domain} of "{self.manifest.name}"', part.pictures) for domain, part in parts.items())

    def trains_on(self, images: Images) -> np.ndarray:
        """Flags [N] of those that are byte-identical to one of `train`."""
        return among(self.train.pictures, short_hashes(images.hashes))

    def owns(self, images: Images) -> np.ndarray:
        """Flags [N] of those that are in any split of its domains."""
        hashes, own = short_hashes(images.hashes), np.zeros(len(images), bool)
        for domain in self.manifest.pictures.keys() & self.domains:
            own |= among(self.manifest.pictures[domain], hashes)
        return own

    @cached_property
    def origins(self) -> np.ndarray:
        """Which picture each of `train` is [N]. No target has a say, since a head's key covers this."""
        parts = self.parts("train")
        copies = Copies(parts, (), self.same_name_is_copy, self.memory, self.pooled())
        return np.concatenate([copies.origins[part] for part in parts.values()])

    def groupings(self, settings: Method) -> list[str]:
        """A hash of which rows are copies of which, for each draw that has any."""
        if (draws := (settings.shots, settings.seed, settings.repeats)) not in self._groupings:
            origins, found = self.origins, []
            for draw in range(settings.repeats) if len(np.unique(origins)) < len(origins) else ():
                rows = slice(None) if self.folds else self.drawn(settings, draw)  # Each fold has a draw of its own.
                _, first, inverse = np.unique(origins[rows], return_index=True, return_inverse=True)
                if len(first) < len(inverse):
                    found.append(hash_array(first[inverse].astype("<i8")))
            self._groupings[draws] = found
        return self._groupings[draws]

    @cached_property
    def division(self) -> Folds:
        """Of `train` into its `folds`."""
        count, seed = self.folds, self.manifest.seed
        assert count
        if (pictures := len(np.unique(self.origins))) < count:
            raise UserError(f'folds: "{self.name}" has {pictures} distinct images, too few for {count} folds')
        folds = dealt(self.train, self.origins, count, seed)
        if any(len(set(self.train.classes[folds != fold])) < 2 <= len(self.classes) for fold in range(count)):
            raise UserError(f'folds: without one of its folds, "{self.name}" is left with a single class')
        return Folds(self.train, folds, count, seed)
