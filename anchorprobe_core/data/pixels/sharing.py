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
    store = cache.store(preprocessing)
    pixels = StoredPixels(store, images, preprocessing)
    if not cache.budget or not pixels.missing.any():
        return pixels
    wanted = [rows[pixels.missing[rows]] for rows in _chunks(len(images), preprocessing) if pixels.missing[rows].any()]
    sizes = np.cumsum([_shard_bytes(rows, preprocessing) for rows in wanted])
    chunks = wanted[: np.searchsorted(sizes, cache.room(), "right")]
    if chunks:
        say_once(f"models share resized pixels in {store.folder.parent}, which may take {cache.budget / 1e9:g} GB")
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
        if outcome == "taken":  # If its taker fails or is slow, the reader decodes those images itself.
            with suppress(OSError), _lock(cache, images.hashes[rows], preprocessing).acquire(timeout() / 4):
                pass
    if len(chunks) < len(wanted) or "full" in outcomes:
        say_once(
            f"{store.folder.parent} has no room for all pixels, so each model decodes the rest again; "
            "it is limited by pixel_cache_gb and by the disk, and may be deleted at any time to start afresh"
        )
    return StoredPixels(store, images, preprocessing)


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
    """Of about 4 MB or more, so that the files are few, and yet of no more than a few seconds' decoding."""
    row = preprocessing.image_bytes
    size = max(1, min(max(256, (4 << 20) // row), 1024, (64 << 20) // row))
    return np.split(np.arange(count), range(size, count, size))


def _shard_bytes(rows: np.ndarray, preprocessing: Preprocessing) -> int:
    return len(rows) * (preprocessing.image_bytes + _ROW_OVERHEAD) + _OVERHEAD


def _decoders(asked: int | None, chunks: int) -> int:
    """No model runs meanwhile, so every core may decode."""
    count = min(MOST_WORKERS, own_cores(), chunks // 2) if asked is None else min(asked, chunks)
    return count if count > 1 or asked else 0
