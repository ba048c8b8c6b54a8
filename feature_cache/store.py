"""Features on disk, addressed by image content hash.

A store is a folder with a header and shards. A shard is a safetensors file that carries its checksum in its name,
so there is no index to fall out of step: what is there and intact is the cache.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from anchorprobe_core.errors import UserError, run_first
from anchorprobe_core.storage.atomic import is_intact, write_sealed
from anchorprobe_core.storage.damage import is_damaged, is_sound
from anchorprobe_core.storage.formats import ChecksumError, open_arrays, pack_arrays, read_document, write_document
from anchorprobe_core.storage.hashes import HASH
from anchorprobe_core.storage.rows import RowIndex, hashes_in, read_rows

_HEADER = "manifest.json"


@dataclass(frozen=True)
class Store:
    """The features of one request."""

    folder: Path

    def create(self, key: Mapping[str, Any], model: str) -> None:
        write_document(self.folder / _HEADER, "cache", {"key": key, "model": model})

    def header(self) -> dict[str, Any]:
        return read_document(self.folder / _HEADER, "cache")

    def has_header(self) -> bool:
        return is_sound(self.folder / _HEADER, read_document, "cache")

    def shards(self) -> list[Path]:
        return sorted(self.folder.glob("shard-*.safetensors"))

    def damaged(self) -> list[Path]:
        """Its shards, and its header, that are not as they were written."""
        header = [self.folder / _HEADER] if is_damaged(self.folder / _HEADER, read_document, "cache") else []
        return [*header, *(shard for shard in self.shards() if not _is_intact(shard))]

    def hashes(self) -> np.ndarray:
        """The images in the intact shards."""
        return np.concatenate([np.empty(0, HASH), *(hashes_in(s, "cache") for s in self.shards() if _is_intact(s))])

    def width(self) -> int | None:
        """How many values an image's features have, if any are there."""
        for shard in filter(_is_intact, self.shards()):
            with open_arrays(shard, "cache") as (file, _):
                return math.prod(file.get_slice("mean").get_shape()[1:])
        return None

    def add(self, hashes: np.ndarray, columns: Mapping[str, np.ndarray], provenance: Mapping[str, Any]) -> None:
        arrays = {"hashes": hashes[:, None].view(np.uint8), **columns}
        write_sealed(self.folder / "shard.safetensors", pack_arrays("cache", arrays, provenance))

    def read(self, hashes: np.ndarray, *columns: str) -> dict[str, np.ndarray]:
        """Those of `columns` that the store has, as float32, with a row for each of `hashes`."""
        return OpenStore(self).read(hashes, *columns)


class OpenStore:
    """For many reads: it looks through the shards once, and then takes from them only the rows that are asked for."""

    def __init__(self, store: Store) -> None:
        self.folder = store.folder
        self.index = RowIndex({shard: hashes_in(shard, "cache") for shard in filter(_is_intact, store.shards())})

    def streamed(self, hashes: np.ndarray, *columns: str) -> dict[str, Any]:
        """As `read`, with `mean` left on disk."""
        return self.read(hashes, *(name for name in columns if name != "mean")) | {"mean": Streamed(self, hashes)}

    def read(self, hashes: np.ndarray, *columns: str, as_stored: bool = False) -> dict[str, np.ndarray]:
        """As `Store.read`, or in the type that they have on disk."""
        found, result = np.zeros(len(hashes), bool), dict[str, np.ndarray]()
        for shard, places, rows in self.index.locate(hashes):
            if not _is_intact(shard):
                continue
            found[places] = True
            with open_arrays(shard, "cache") as (file, _):
                for name in set(columns) & set(file.keys()):
                    values = read_rows(file, name, rows)
                    if name not in result:
                        dtype = values.dtype if as_stored else np.float32
                        result[name] = np.empty((len(hashes), *values.shape[1:]), dtype)
                    result[name][places] = values
        if not found.all():
            raise UserError(
                f"the features of {np.sum(~found):,} images are not extracted yet, or are damaged, in {self.folder}; "
                + run_first("extract")
            )
        return result


@dataclass(frozen=True)
class Streamed:
    """Features that need not fit in memory. Indexing chooses rows, and only `np.asarray` reads them."""

    store: OpenStore
    hashes: np.ndarray

    def __len__(self) -> int:
        return len(self.hashes)

    def __getitem__(self, rows: np.ndarray | slice) -> "Streamed":
        return Streamed(self.store, self.hashes[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.store.read(self.hashes, "mean", as_stored=True)["mean"], dtype)


def _is_intact(shard: Path) -> bool:
    """The plan, extraction and every probe ask this of a shard, which is read for it once while it is unchanged."""
    return is_sound(shard, _verify)


def _verify(shard: Path) -> None:
    if not is_intact(shard):
        raise ChecksumError.of(shard)


def stores_in(cache_dir: Path) -> list[Store]:
    return [Store(manifest.parent) for manifest in sorted(cache_dir.glob(f"features/*/{_HEADER}"))]
