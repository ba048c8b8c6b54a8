"""Cross-validation: the fold of each image, whose head is the one that has not seen it."""

from dataclasses import dataclass

import numpy as np

from anchorprobe_core.data.manifest import Images
from anchorprobe_core.storage.hashes import find_rows, hash_bytes


def dealt(images: Images, origins: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A fold for each image [N]. Each class is dealt out evenly, and equal `origins` [N] stay together.

    Only the pictures and their classes decide, and not their order or their names.
    """
    salt = f" fold {seed}".encode()
    luck = np.array([hash_bytes(content, salt) for content in images.hashes])
    order = np.lexsort((luck, np.unique(images.classes.astype(str), return_inverse=True)[1]))
    _, first, picture = np.unique(origins[order], return_index=True, return_inverse=True)
    folds = np.empty(len(images), np.int64)
    folds[order] = np.argsort(np.argsort(first))[picture] % count
    return folds


@dataclass(frozen=True, eq=False)
class Folds:
    """A source's images, divided."""

    images: Images
    of_rows: np.ndarray
    count: int
    seed: int

    def of(self, scored: Images, origins: np.ndarray, own_origins: np.ndarray) -> np.ndarray:
        """For each of `scored` [N], the fold of the source's image that it is or copies; the rest are dealt out."""
        rows = find_rows(self.images.hashes, scored.hashes)
        rows = np.where(rows >= 0, rows, find_rows(own_origins, origins))
        folds, strangers = self.of_rows[rows], rows < 0
        if strangers.any():
            folds[strangers] = dealt(scored.take(strangers), origins[strangers], self.count, self.seed)
        return folds


def overlap_factor(count: int) -> float:
    """By which the variance over images is multiplied, since each image also trains the other folds' heads.

    It is Nadeau and Bengio's correction, 1/k + n_test/n_train, over the 1/k of independent folds.
    """
    return 1 + count / (count - 1)
