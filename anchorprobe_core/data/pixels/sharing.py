"""Decoding images once: into the store that arms share, and into memory for those that a run reads many times."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

import numpy as np
from filelock import FileLock, Timeout

from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.data.pixels.store import PixelCache, StoredPixels
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.devices import CPU
from anchorprobe_core.runtime.loading import MOST_WORKERS, load_batches
from anchorprobe_core.runtime.pace import on_the_clock, timeout
from anchorprobe_core.runtime.ranks import own_cores
from anchorprobe_core.runtime.terminal import progress, say_once

Pixels = Callable[[Sequence[int] | np.ndarray], np.ndarray]
"""From rows of some images to their resized pixels, uint8 [N, H, W, 3]."""
_OVERHEAD = 1024
"""Bytes of a shard's header, at most."""
_ROW_OVERHEAD = 40


def shared_pixels(cache: PixelCache, images: Images, preprocessing: Preprocessing, workers: int | None) -> StoredPixels:
    """First adds to the store those of `images` that it lacks, as far as there is room.

    Jobs and ranks that come here at the same time cut the images alike, and each takes the shards that no other has.
    """
    pixels = StoredPixels(cache.store(preprocessing), images, preprocessing)
    if not (chunks := _to_store(cache, pixels, _chunks(len(images), preprocessing), preprocessing)):
        return pixels
    add, outcomes = partial(_add, cache, images, preprocessing), []
    with (
        on_the_clock(),
        load_batches(add, chunks, CPU, _decoders(workers, len(chunks))) as done,
        progress("decode", sum(map(len, chunks))) as advance,
    ):
        for rows, outcome in zip(chunks, done, strict=True):
            outcomes.append(outcome)
            advance(len(rows))
            if outcome == "full":
                break
    for rows, outcome in zip(chunks, outcomes, strict=False):
        if outcome == "taken":
            _await_taker(cache, images.hashes[rows], preprocessing)
    if "full" in outcomes:
        _say_no_room(cache, preprocessing)
    return StoredPixels(cache.store(preprocessing), images, preprocessing)


class SharedAsRead:
    """For a loader: the pixels of each of `batches`, stored as they come, so that no pass waits for them all."""

    def __init__(self, cache: PixelCache, images: Images, preprocessing: Preprocessing, batches: list[range]) -> None:
        self._cache, self._images, self._preprocessing = cache, images, preprocessing
        self._stored = StoredPixels(cache.store(preprocessing), images, preprocessing)
        self.missing = self._stored.missing
        self._is_new = np.zeros(len(images), bool)
        for rows in _to_store(cache, self._stored, list(map(np.asarray, batches)), preprocessing):
            self._is_new[rows] = True

    def __call__(self, batch: range) -> np.ndarray:
        rows, is_new = np.asarray(batch), self._is_new[batch]
        if not is_new.any():
            return self._stored(rows)
        new = self._images.take(rows[is_new])
        if _add(self._cache, self._images, self._preprocessing, rows[is_new]) == "taken":
            _await_taker(self._cache, new.hashes, self._preprocessing)
        pixels = np.empty((len(rows), *self._preprocessing.shape, 3), np.uint8)
        pixels[is_new] = self._cache.store(self._preprocessing).of_shard(new, self._preprocessing)
        pixels[~is_new] = self._stored(rows[~is_new])
        return pixels


def _to_store(
    cache: PixelCache, pixels: StoredPixels, chunks: list[np.ndarray], preprocessing: Preprocessing
) -> list[np.ndarray]:
    """What the store lacks of each chunk, as far as there is room."""
    wanted = [rows[pixels.missing[rows]] for rows in chunks if cache.budget and pixels.missing[rows].any()]
    if not wanted:
        return []
    sizes = np.cumsum([_shard_bytes(rows, preprocessing) for rows in wanted])
    if fitting := wanted[: np.searchsorted(sizes, room := cache.room(), "right")]:
        folder = cache.store(preprocessing).folder.parent
        say_once(f"models share resized pixels in {folder}, which is limited to {cache.size_in_words}")
    if sizes[-1] > room:
        _say_no_room(cache, preprocessing)
    return fitting


def _say_no_room(cache: PixelCache, preprocessing: Preprocessing) -> None:
    say_once(
        f"{cache.store(preprocessing).folder.parent} has no room for all pixels, so each model decodes the rest again; "
        "it is limited by pixel_cache_gb and by the disk, and may be deleted at any time to start afresh"
    )


def _await_taker(cache: PixelCache, hashes: np.ndarray, preprocessing: Preprocessing) -> None:
    """If it fails or is slow, the reader decodes those images itself."""
    with suppress(OSError), _lock(cache, hashes, preprocessing).acquire(timeout() / 8):
        pass


def in_memory(pixels: StoredPixels, preprocessing: Preprocessing, workers: int | None) -> np.ndarray:
    """All of them as one array."""
    chunks = _chunks(len(pixels.missing), preprocessing)
    array = np.empty((len(pixels.missing), *preprocessing.shape, 3), np.uint8)
    decoders = _decoders(workers, len(chunks)) if pixels.missing.any() else 0
    with on_the_clock(), load_batches(pixels, chunks, CPU, decoders) as parts:
        for rows, part in zip(chunks, parts, strict=True):
            array[rows] = part
    return array


def _add(
    cache: PixelCache, images: Images, preprocessing: Preprocessing, rows: np.ndarray
) -> Literal["stored", "taken", "full"]:
    store, hashes = cache.store(preprocessing), images.hashes[rows]
    lock = _lock(cache, hashes, preprocessing)
    try:
        lock.acquire(0)
    except Timeout:
        return "taken"
    except OSError:
        return "full"
    try:
        if store.holds(hashes):
            return "stored"
        pixels = preprocessing.pixels(images, rows)
        if cache.room() < _shard_bytes(rows, preprocessing):  # Other jobs may be adding other pixels.
            return "full"
        try:
            store.add(hashes, pixels, preprocessing)
        except UserError:
            cache.give_way()
            return "full"
        return "stored"
    finally:
        lock.release()


def _lock(cache: PixelCache, hashes: np.ndarray, preprocessing: Preprocessing) -> FileLock:
    shard = cache.store(preprocessing).shard_for(hashes)
    return FileLock(shard.parent / ".locks" / shard.stem)


def _chunks(count: int, preprocessing: Preprocessing) -> list[np.ndarray]:
    size = shard_rows(preprocessing)
    return np.split(np.arange(count), range(size, count, size))


def shard_rows(preprocessing: Preprocessing) -> int:
    """About 4 MB or more, so that the files are few, and yet no more than a few seconds' decoding."""
    row = preprocessing.image_bytes
    return max(1, min(max(256, (4 << 20) // row), 1024, (64 << 20) // row))


def _shard_bytes(rows: np.ndarray, preprocessing: Preprocessing) -> int:
    return len(rows) * (preprocessing.image_bytes + _ROW_OVERHEAD) + _OVERHEAD


def _decoders(asked: int | None, chunks: int) -> int:
    """No model runs meanwhile, so every core may decode."""
    count = min(MOST_WORKERS, own_cores(), chunks // 2) if asked is None else min(asked, chunks)
    return count if count > 1 or asked else 0
