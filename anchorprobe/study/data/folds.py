"""Cross-validation: the fold of each image, whose head is the one that has not seen it."""

from dataclasses import dataclass

import numpy as np

from anchorprobe_core import dividing
from anchorprobe_core.data.made_splits import class_numbers, parted
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.settings import DatasetSettings
from anchorprobe_core.storage.hashes import find_rows, hash_bytes


def dealt(images: Images, together: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A fold for each image [N]. Each class is dealt out in turn, and rows that are equal in `together` go as one.

    Only the pictures and their classes decide, and not their order or their names.
    """
    salt = f" fold {seed}".encode()
    luck = np.array([hash_bytes(content, salt) for content in images.hashes])
    order = np.lexsort((luck, np.unique(images.classes.astype(str), return_inverse=True)[1]))
    _, first, picture = np.unique(together[order], return_index=True, return_inverse=True)
    folds = np.empty(len(images), np.int64)
    folds[order] = np.argsort(np.argsort(first))[picture] % count
    return folds


@dataclass(frozen=True, eq=False)
class Folds:
    """A source's images, divided."""

    of_rows: np.ndarray
    count: int
    seed: int

    @classmethod
    def drawn(cls, images: Images, count: int, settings: DatasetSettings) -> "Folds":
        """Unless `split_by` is `class` they are dealt out, as long as that parts no group."""
        for together in () if settings.split_by == "class" else (images.hashes, images.origins):
            if not parted(images.groups, folds := dealt(images, together, count, settings.seed)).any():
                return cls(folds, count, settings.seed)
        return cls(dividing.folds(class_numbers(images), images.groups, count, settings.seed), count, settings.seed)

    def of(self, scored: Images, own: Images) -> np.ndarray:
        """For each of `scored` [N], the fold of its group among the source's `own` images; the rest are dealt out."""
        rows = find_rows(own.hashes, scored.hashes)
        rows = np.where(rows >= 0, rows, find_rows(own.groups, scored.groups))
        folds, strangers = self.of_rows[rows], rows < 0
        if strangers.any():
            folds[strangers] = dealt(scored.take(strangers), scored.groups[strangers], self.count, self.seed)
        return folds
