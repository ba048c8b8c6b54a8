"""Resized pixels on disk, found by image content, so that arms with one geometry decode an image once.

The store only saves time. Each row has its own checksum, and whatever is missing or damaged is decoded again.
"""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import PIL
import xxhash

from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.terminal import say
from anchorprobe_core.storage.atomic import free_bytes, write_file
from anchorprobe_core.storage.formats import NewerFormatError, open_arrays, pack_arrays, read_metadata
from anchorprobe_core.storage.hashes import hash_array, hash_json
from anchorprobe_core.storage.rows import RowIndex, hashes_in, read_rows

DECODER_VERSION = 1
"""Raise this with any change to decoding or resizing that alters a pixel."""


@dataclass(frozen=True)
class PixelStore:
    """The pixels of one geometry, as one version of Pillow makes them."""

    folder: Path

    def shards(self) -> list[Path]:
        return sorted(self.folder.glob("shard-*.safetensors"))

    def shard_for(self, hashes: np.ndarray) -> Path:
        return self.folder / f"shard-{hash_array(hashes)}.safetensors"

    def holds(self, hashes: np.ndarray) -> bool:
        """Whether there is a shard of just these."""
        with _unless_damaged():
            return np.array_equal(hashes_in(self.shard_for(hashes), "pixels"), hashes)
        return False

    def add(self, hashes: np.ndarray, pixels: np.ndarray, preprocessing: Preprocessing) -> None:
        arrays = {"hashes": hashes[:, None].view(np.uint8), "checksums": _checksums(hashes, pixels), "pixels": pixels}
        write_file(self.shard_for(hashes), pack_arrays("pixels", arrays, _key(preprocessing)))

    def of_shard(self, images: Images, preprocessing: Preprocessing) -> np.ndarray:
        """Their pixels: from the shard of just these, or else decoded."""
        rows = np.arange(len(images))
        found = _sound_rows(self.shard_for(images.hashes), rows, images.hashes, (*preprocessing.shape, 3))
        return preprocessing.pixels(images, rows) if found is None else found

    def hashes(self) -> dict[Path, np.ndarray]:
        """Of each shard that opens."""
        found = {}
        for shard in self.shards():
            with _unless_damaged():
                found[shard] = hashes_in(shard, "pixels")
        return found

    def header(self) -> dict[str, Any]:
        """Empty if no shard opens."""
        for shard in self.shards():
            with _unless_damaged():
                return read_metadata(shard, "pixels")["header"]
        return {}

    def size(self) -> int:
        """In bytes, with what killed writers have left."""
        total = 0
        with suppress(FileNotFoundError), os.scandir(self.folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if entry.name.startswith("shard-"):
                        total += _size_of_shard(entry.path)
                    elif entry.is_file():
                        total += entry.stat().st_size
        return total


@dataclass(frozen=True)
class PixelCache:
    """The stores under `cache_dir`, which may grow to `budget` bytes in all. With none, they are only read."""

    cache_dir: Path
    budget: float = 0
    is_automatic: bool = False
    """If so, the budget is for a CPU."""

    def feeding(self, *, gpu: bool) -> Self:
        """Decoding cannot keep up with a GPU, so there it is worth as much of the disk as can be spared."""
        return replace(self, budget=math.inf) if gpu and self.is_automatic else self

    @property
    def size_in_words(self) -> str:
        return "a quarter of the free disk" if math.isinf(self.budget) else f"{self.budget / 1e9:g} GB"

    def store(self, preprocessing: Preprocessing) -> PixelStore:
        return PixelStore(self.cache_dir / "pixels" / hash_json(_key(preprocessing)))

    def stores(self) -> list[PixelStore]:
        return [PixelStore(folder) for folder in sorted(self.cache_dir.glob("pixels/[!.]*/"))]

    def room(self) -> int:
        """The bytes that may still be added. Three quarters of the disk's free space are left to the results."""
        if self._marker.exists():
            return 0
        used = sum(store.size() for store in self.stores())
        return max(0, int(min(self.budget, (free_bytes(self.cache_dir) + used) // 4)) - used)

    def give_way(self) -> None:
        """After a write has failed, as under a quota, which does not show in the free space. Results need the room."""
        with suppress(OSError):
            for shard in (shard for store in self.stores() for shard in store.shards()):
                shard.unlink(missing_ok=True)
            self._marker.touch()

    @property
    def _marker(self) -> Path:
        return self.cache_dir / "pixels" / "no-room"


class StoredPixels:
    """Rows of `images` as uint8 [N, H, W, 3], the same as `preprocessing.pixels` gives."""

    def __init__(self, store: PixelStore, images: Images, preprocessing: Preprocessing) -> None:
        self._images, self._preprocessing, self._index = images, preprocessing, RowIndex(store.hashes())
        self.missing = ~self._index.has(images.hashes)
        """Flags [N] of the images that the store lacks."""

    def __call__(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        rows = np.asarray(rows)
        hashes, lacking = self._images.hashes[rows], np.ones(len(rows), bool)
        pixels = np.empty((len(rows), *self._preprocessing.shape, 3), np.uint8)
        for shard, places, inside in self._index.locate(hashes):
            if (found := _sound_rows(shard, inside, hashes[places], pixels.shape[1:])) is not None:
                pixels[places], lacking[places] = found, False
        if lacking.any():
            pixels[lacking] = self._preprocessing.pixels(self._images, rows[lacking])
        return pixels


@cache
def _size_of_shard(path: str) -> int:
    """It never changes, and each of thousands of shards asks for the room before it is added."""
    return os.path.getsize(path)


def _sound_rows(shard: Path, rows: np.ndarray, hashes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """None if the shard has been pruned meanwhile, or is damaged; it is then deleted, to be made again."""
    if not shard.exists():
        return None
    with _unless_damaged(), open_arrays(shard, "pixels") as (file, _):
        pixels, sums = (read_rows(file, name, rows) for name in ("pixels", "checksums"))
        if (pixels.shape[1:], pixels.dtype) == (shape, np.uint8) and np.array_equal(sums, _checksums(hashes, pixels)):
            return pixels
    with suppress(OSError):
        shard.unlink()
        say(f"{shard} is damaged, so its images are decoded again", any_rank=True)
    return None


@contextmanager
def _unless_damaged() -> Iterator[None]:
    try:
        yield
    except NewerFormatError:
        raise
    except (UserError, OSError):
        pass


def _checksums(hashes: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Each also covers its image's hash, so that no damage can pass one picture off as another."""
    pairs = zip(hashes, pixels, strict=True)
    return np.array([xxhash.xxh3_64_intdigest(row, xxhash.xxh3_64_intdigest(name)) for name, row in pairs], np.uint64)


def _key(preprocessing: Preprocessing) -> dict[str, Any]:
    return {"geometry": preprocessing.geometry(), "pillow": PIL.__version__, "decoder": DECODER_VERSION}
