"""The reference bank, and the five protocols that choose from it."""

from functools import cached_property
from itertools import pairwise, product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from anchorprobe_core.backbones.checkpoint import References
from anchorprobe_core.errors import counted
from anchorprobe_core.runtime.terminal import say_remade
from anchorprobe_core.storage.damage import is_sound
from anchorprobe_core.storage.formats import read_document, write_document
from anchorprobe_core.storage.hashes import HASH
from feature_cache.settings import TRANSDUCTIVE_CANDIDATES, ReferenceSettings

if TYPE_CHECKING:
    from anchorprobe_core.runtime.devices import Device
    from feature_cache.index import ExactIndex

_THUMBNAIL = 8
_RESIDUALS = 4096


def thumbnails(pixels: np.ndarray) -> np.ndarray:
    """Block means [N, 192] of uint8 `pixels` [N, H, W, 3]. They are linear: key(x - r) = key(x) - key(r)."""
    rows, columns = map(_edges, pixels.shape[1:3])
    sums = np.add.reduceat(np.add.reduceat(pixels, rows[:-1], 1, np.uint32), columns[:-1], 2)
    return (sums / (255.0 * np.outer(np.diff(rows), np.diff(columns))[..., None])).reshape(len(pixels), -1)


def blurred(pixels: np.ndarray) -> np.ndarray:
    """Images [N, H, W, 3] that show nothing but their `thumbnails`, which stay exactly as they are."""
    result = np.empty_like(pixels)
    for (top, bottom), (left, right) in product(*(pairwise(_edges(side)) for side in pixels.shape[1:3])):
        block = pixels[:, top:bottom, left:right]
        places = np.arange(block[0, ..., 0].size).reshape(*block.shape[1:3], 1)
        level, rest = np.divmod(block.sum((1, 2), keepdims=True, dtype=int), places.size)
        result[:, top:bottom, left:right] = level + (places < rest)
    return result


def _edges(side: int) -> np.ndarray:
    return np.unique(np.arange(_THUMBNAIL + 1) * side // _THUMBNAIL)


class Bank:
    """Chooses references for images. Its FAISS indexes are kept in `folder`, if one is given."""

    def __init__(
        self, references: References, settings: ReferenceSettings, folder: Path | None, device: "Device | None" = None
    ) -> None:
        self.references, self.settings, self.folder, self.device = references, settings, folder, device

    @cached_property
    def pixels(self) -> np.ndarray:
        """The images that `choose` indexes."""
        pixels = self.references.pixels
        return pixels.mean(0, keepdims=True).astype(np.float32) if self.settings.protocol == "mean" else pixels

    def choose(self, pixels: np.ndarray, hashes: np.ndarray) -> np.ndarray:
        """Rows [B, K] of `self.pixels`, best first, for the images `pixels` [B, H, W, 3]."""
        if self.settings.is_shared:
            return np.tile(self.shared, (len(pixels), 1))
        keys, count = thumbnails(pixels) - self._centre, self.settings.count
        if self.settings.protocol == "nearest":
            return self._without_self(self._images.search(keys, count + 1)[1], hashes, count)
        order = np.tile(self._permutation[: TRANSDUCTIVE_CANDIDATES + 1], (len(keys), 1))
        candidates = self._without_self(order, hashes, TRANSDUCTIVE_CANDIDATES)
        residuals = (keys[:, None] - self._keys[candidates]).reshape(candidates.size, -1)
        distances = self._residuals.search(residuals, 1)[0].reshape(candidates.shape)
        ranked = np.take_along_axis(candidates, np.argsort(distances, axis=1, kind="stable"), 1)
        return self._without_self(ranked, hashes, count)

    @cached_property
    def shared(self) -> np.ndarray:
        """The rows [K] of a protocol that gives every image the same references."""
        settings = self.settings
        if settings.protocol != "diverse":
            return self._permutation[: settings.count] if settings.protocol == "random" else np.zeros(1, int)
        # Kept, because k-means may round differently on another machine that shares this cache.
        kept = self._file(f"diverse-{settings.count}-{settings.seed}.json")
        if kept and is_sound(kept, read_document, "cache"):
            return np.array(read_document(kept, "cache")["rows"])
        from feature_cache.index import kmeans_centres

        rows: list[int] = []
        centres = kmeans_centres(self._keys, settings.count, settings.seed)
        for nearest in self._images.search(centres, settings.count)[1].tolist():
            rows.append(next(row for row in nearest if row not in rows))
        if kept:
            say_remade(kept)
            write_document(kept, "cache", {"rows": rows})
        return np.array(rows)

    def for_export(self) -> tuple[References, str]:
        """No more of the training images than its protocol reads, and what that is. Shared ones come in their order."""
        whole, protocol = self.references, self.settings.protocol
        unread = self._permutation[TRANSDUCTIVE_CANDIDATES + 1 :] if protocol == "transductive" else np.zeros(0, int)
        if protocol == "mean":
            pixels, hashes, what = (
                self.pixels,
                np.zeros(1, HASH),
                f"the mean of {counted(len(whole), 'training image')}",
            )
        else:
            rows = self.shared if self.settings.is_shared else np.arange(len(whole))
            pixels, hashes = whole.pixels[rows], whole.hashes[rows]
            what = f"{counted(len(rows) - len(unread), 'training image')}, pixel for pixel"
        if len(unread):
            pixels[unread] = blurred(pixels[unread])
            what += f", and {_THUMBNAIL} x {_THUMBNAIL} thumbnails of {len(unread):,}"
        is_whole = not self.settings.is_shared and not len(unread)
        return References(pixels, hashes, whole.geometry, None if is_whole else self.settings.choice), what

    def residual_pairs(self) -> np.ndarray:
        """Rows [P, 2] of the indexed residuals. A sample: with every pair, all candidates would tie."""
        size = len(self.references)
        pairs = size * (size - 1)
        rng = np.random.default_rng([self.settings.seed, 1])
        first, gap = np.divmod(rng.choice(pairs, min(_RESIDUALS, max(1, pairs // 4)), replace=False), size - 1)
        return np.stack([first, (first + gap + 1) % size], 1)

    def _without_self(self, rows: np.ndarray, hashes: np.ndarray, count: int) -> np.ndarray:
        own = self.references.hashes[rows] == hashes[:, None]
        return np.take_along_axis(rows, np.argsort(own, axis=1, kind="stable"), 1)[:, :count]

    def _file(self, name: str) -> Path | None:
        return self.folder / self.references.fingerprint / name if self.folder else None

    def _index(self, keys: np.ndarray, name: str) -> "ExactIndex":
        from anchorprobe_core.runtime.devices import CPU
        from feature_cache.index import ExactIndex

        return ExactIndex(keys, self._file(f"{name}.faiss"), self.device or CPU)

    @cached_property
    def _permutation(self) -> np.ndarray:
        return np.random.default_rng(self.settings.seed).permutation(len(self.references))

    @cached_property
    def _centre(self) -> np.ndarray:
        return thumbnails(self.references.pixels).mean(0)

    @cached_property
    def _keys(self) -> np.ndarray:
        return thumbnails(self.references.pixels) - self._centre

    @cached_property
    def _images(self) -> "ExactIndex":
        return self._index(self._keys, "images")

    @cached_property
    def _residuals(self) -> "ExactIndex":
        first, second = self.residual_pairs().T
        return self._index(self._keys[first] - self._keys[second], f"residuals-{self.settings.seed}")
