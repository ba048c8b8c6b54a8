"""Finding rows by content hash in a folder of shards, and reading those rows alone."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from anchorprobe_core.storage.formats import open_arrays
from anchorprobe_core.storage.hashes import HASH


def hashes_in(shard: Path, kind: str) -> np.ndarray:
    with open_arrays(shard, kind) as (file, _):
        return file.get_tensor("hashes").view(HASH).ravel()


class RowIndex:
    """Where each hash is, given the hashes of each shard. Of several rows with one hash, the last counts."""

    def __init__(self, shards: Mapping[Path, np.ndarray]) -> None:
        self._shards = list(shards)
        self._starts = np.cumsum([0, *map(len, shards.values())])
        hashes = np.concatenate([np.empty(0, HASH), *shards.values()])
        self._order = np.argsort(hashes, kind="stable")
        self._sorted = hashes[self._order]

    def has(self, hashes: np.ndarray) -> np.ndarray:
        """Flags [N]."""
        return np.searchsorted(self._sorted, hashes, "right") > np.searchsorted(self._sorted, hashes)

    def locate(self, hashes: np.ndarray) -> Iterator[tuple[Path, np.ndarray, np.ndarray]]:
        """Each shard that holds some of `hashes`, with their places in `hashes` and their rows in the shard."""
        places = np.flatnonzero(self.has(hashes))
        rows = self._order[np.searchsorted(self._sorted, hashes[places], "right") - 1]
        order = np.argsort(rows, kind="stable")  # Neighbours are read together.
        places, rows = places[order], rows[order]
        owners = np.searchsorted(self._starts, rows, "right") - 1
        for owner in np.unique(owners):
            own = owners == owner
            yield self._shards[owner], places[own], rows[own] - self._starts[owner]


def read_rows(file: Any, name: str, rows: np.ndarray) -> np.ndarray:
    """`rows` of one array of an open shard, with a slice for each run of neighbours."""
    array, runs = file.get_slice(name), np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    parts = [array[int(run[0]) : int(run[-1]) + 1] for run in runs]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
