"""Exact nearest neighbours on FAISS: the same answer whatever the query batch or the device."""

from pathlib import Path

import numpy as np
import torch  # noqa: F401  # Before FAISS, so that both use torch's OpenMP.

import faiss  # isort: skip

from anchorprobe_core.storage.atomic import is_intact, write_sealed

_MARGIN = 8
_GPU_MAX_K = 2048


class ExactIndex:
    """Squared distances to float64 `keys` [N, D], which should be centred. FAISS proposes, float64 decides."""

    def __init__(self, keys: np.ndarray, file: Path | None, gpu: int | None) -> None:
        self.keys, self.reach = keys, np.square(keys).sum(1).max()
        saved = next(filter(is_intact, file.parent.glob(f"{file.stem}-*.faiss")), None) if file else None
        if saved:
            self.index = faiss.read_index(str(saved))
        else:
            self.index = faiss.IndexFlatL2(keys.shape[1])
            self.index.add(keys.astype(np.float32))
            if file:
                write_sealed(file, faiss.serialize_index(self.index).tobytes())
        if gpu is not None and faiss.get_num_gpus() > gpu:
            self.resources = faiss.StandardGpuResources()
            self.resources.setTempMemory(64 << 20)
            self.index = faiss.index_cpu_to_gpu(self.resources, gpu, self.index)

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
    kmeans = faiss.Kmeans(keys.shape[1], count, niter=25, seed=seed, min_points_per_centroid=1)
    kmeans.train(keys.astype(np.float32))
    return kmeans.centroids.astype(np.float64)
