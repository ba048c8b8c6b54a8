"""The images that a head is fitted on."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil

import numpy as np

from anchorprobe.study.data.folds import Folds
from anchorprobe_core.backbones.seen import Feed
from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.data.sampling import per_class
from anchorprobe_core.errors import UserError, counted
from anchorprobe_core.storage.hashes import among, first_rows, hash_array, short_hashes
from probe.method import Method

_NOMINAL = "prompts"


@dataclass(frozen=True, eq=False)
class Source:
    """The domain, or pool of domains, that a head is fitted on."""

    manifest: Manifest
    domains: tuple[str, ...]
    folds: int | None
    """With folds, `train` and `test` are both all of its images."""
    is_nominal: bool = False
    """It stands in where no head has a source."""
    is_whole: bool = False
    """Like one with folds, for a head that is never scored."""
    _partitions: dict[tuple[str, int | None, int, int], list[str]] = field(default_factory=dict)
    _draws: dict[tuple[int, int, int, str | None], np.ndarray] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return _NOMINAL if self.is_nominal else " + ".join(self.domains)

    @property
    def home(self) -> tuple[str, ...]:
        """The domains that are in distribution. Of several, each is outside for some source of any other head."""
        return () if self.is_nominal and len(self.domains) > 1 else self.domains

    def parts(self, split: str) -> dict[str, Images]:
        """By domain."""
        manifest, takes_all = self.manifest, self.folds or self.is_whole
        return {name: manifest.whole(name) if takes_all else manifest.part(name, split) for name in self.domains}

    @cached_property
    def train(self) -> Images:
        return self.manifest.for_drawing(Images.pool(list(self.parts("train").values())))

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
        key = settings.shots, settings.seed, draw, None if rows is None else hash_array(rows)
        if key not in self._draws:
            images = self.train if rows is None else self.train.take(rows)
            chosen = per_class(images, settings.shots, settings.seed, draw, 4, by_group=self.draws_by_group)
            self._draws[key] = chosen if rows is None else rows[chosen]
        return self._draws[key]

    @cached_property
    def draws_by_group(self) -> bool:
        return self.manifest.settings.draw_by == "content" and self.group_count < len(self.train)

    @property
    def group_count(self) -> int:
        return len(self.train.distinct_groups)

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

    def partitions(self, column: str, settings: Method) -> list[str]:
        """A hash of which rows are equal in `origins` or in `groups`, for each draw in which any are."""
        if (draws := (column, settings.shots, settings.seed, settings.repeats)) not in self._partitions:
            values, found = getattr(self.train, column), []
            for draw in range(settings.repeats) if self.group_count < len(self.train) else ():
                rows = slice(None) if self.folds else self.drawn(settings, draw)  # Each fold has a draw of its own.
                first = first_rows(values[rows])
                if (first != np.arange(len(first))).any():
                    found.append(hash_array(first.astype("<i8")))
            self._partitions[draws] = found
        return self._partitions[draws]

    @cached_property
    def division(self) -> Folds:
        """Of `train` into its `folds`."""
        count, is_grouped = self.folds, self.group_count < len(self.train.pictures)
        assert count
        if self.group_count < count:
            units = counted(self.group_count, "group" if is_grouped else "distinct image")
            units += " of subjects and copies" * is_grouped
            raise UserError(f'folds: "{self.name}" has {units}, too few for {count} folds')
        folds = Folds.drawn(self.train, count, self.manifest.settings)
        left = (len(set(self.train.classes[folds.of_rows != fold])) for fold in range(count))
        if self.manifest.task == "classes" and min(left) < 2 <= len(self.classes):
            why = f", since its {self.group_count:,} groups of subjects and copies stay whole" * is_grouped
            raise UserError(f'folds: without one of its folds, "{self.name}" is left with a single class{why}')
        return folds
