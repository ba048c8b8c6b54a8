"""Exact nearest neighbours on FAISS: the same answer whatever the query batch or the device."""

import sys
from functools import cache
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

import numpy as np

from anchorprobe_core.runtime.devices import Device  # And so torch before FAISS, which then uses torch's OpenMP.
from anchorprobe_core.runtime.nearest import LargestProducts
from anchorprobe_core.storage.atomic import is_intact, write_sealed
from feature_cache.faiss_apart import apart, kmeans, searches_on, small_resources

MAY_IMPORT_FAISS = sys.platform != "darwin"
"""Its wheel for macOS brings an OpenMP of its own, which crashes beside torch's."""
_MARGIN = 8
_GPU_MAX_K = 2048


class ExactIndex:
    """Squared distances to float64 `keys` [N, D], which should be centred. FAISS proposes, float64 decides."""

    def __init__(self, keys: np.ndarray, file: Path | None, device: Device) -> None:
        self.keys, self.reach = keys, np.square(keys).sum(1).max()
        self.index = _faiss_index(keys, file, device) if MAY_IMPORT_FAISS else _TorchIndex(keys, device)

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Distances and rows [Q, k], nearest first; the lower row wins a tie."""
        proposals = min(k + _MARGIN, len(self.keys), _GPU_MAX_K)
        distances, rows = np.empty((len(queries), k)), np.empty((len(queries), k), int)
        unsure = np.ones(len(queries), bool)
        if proposals >= k:
            rough, proposed = self.index.search(queries.astype(np.float32), proposals)
            distances, rows = self._rank(queries, np.sort(proposed, 1), k)
            # If float32 rounding could have pushed a true neighbour off the list, look at every key.
            slack = 1e-4 * (np.square(queries).sum(1) + self.reach)
            unsure = rough[:, -1] - slack <= distances[:, -1]
        for query in np.flatnonzero(unsure & (proposals < len(self.keys))):
            distances[query], rows[query] = self._rank(queries[[query]], np.arange(len(self.keys))[None], k)
        return distances, rows

    def _rank(self, queries: np.ndarray, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        distances = np.empty(rows.shape)
        for chunk in (slice(start, start + 64) for start in range(0, len(rows), 64)):
            distances[chunk] = np.square(self.keys[rows[chunk]] - queries[chunk, None]).sum(2)
        best = np.argsort(distances, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(distances, best, 1), np.take_along_axis(rows, best, 1)


def kmeans_centres(keys: np.ndarray, count: int, seed: int) -> np.ndarray:
    """FAISS's on every platform, since another k-means would choose other references."""
    return kmeans(keys, count, seed) if MAY_IMPORT_FAISS else apart(kmeans, keys, count, seed)


def _faiss_index(keys: np.ndarray, file: Path | None, device: Device) -> Any:
    import faiss

    saved = next(filter(is_intact, file.parent.glob(f"{file.stem}-*.faiss")), None) if file else None
    if saved:
        index = faiss.read_index(str(saved))
    else:
        index = faiss.IndexFlatL2(keys.shape[1])
        index.add(keys.astype(np.float32))
        if file:
            write_sealed(file, faiss.serialize_index(index).tobytes())
    gpu = device.faiss_gpu()
    if gpu is not None and hasattr(faiss, "StandardGpuResources") and (resources := _resources(gpu)):
        return faiss.index_cpu_to_gpu(resources, gpu, index)
    return index


@cache
def _resources(gpu: int) -> Any:
    """Shared by all the indexes of a process. None if FAISS cannot use that GPU."""
    try:
        return small_resources() if apart(searches_on, gpu) else None
    except CalledProcessError:
        return None


class _TorchIndex:
    """Proposes as FAISS's flat index does, by |q - k|² = |q|² - 2 (q, -1/2) · (k, |k|²)."""

    def __init__(self, keys: np.ndarray, device: Device) -> None:
        self._products = LargestProducts(np.column_stack([keys, np.square(keys).sum(1)]), device)

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        products, rows = self._products.search(np.column_stack([queries, np.full(len(queries), -0.5)]), k)
        return np.square(queries).sum(1, keepdims=True) - 2 * products, rows
