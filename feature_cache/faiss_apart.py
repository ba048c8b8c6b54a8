"""What FAISS does in a process of its own, which has no torch, and whose crash ends nothing else."""

import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from anchorprobe_core.runtime.starting import PYTHON

T = TypeVar("T")


def apart(function: Callable[..., T], *arguments: Any) -> T:
    """Call one of this module's functions there. Raises `CalledProcessError` if it fails."""
    order = pickle.dumps((function.__name__, arguments))
    done = subprocess.run([*PYTHON, "-m", __name__], input=order, capture_output=True, check=True)
    return cast(T, pickle.loads(done.stdout))


def kmeans(keys: np.ndarray, count: int, seed: int) -> np.ndarray:
    import faiss

    found = faiss.Kmeans(keys.shape[1], count, niter=25, seed=seed, min_points_per_centroid=1)
    found.train(keys.astype(np.float32))
    return found.centroids.astype(np.float64)


def searches_on(gpu: int) -> bool:
    """FAISS aborts its process if the driver is too old for it, or if it has no kernels for this GPU."""
    import faiss

    if faiss.get_num_gpus() <= gpu:
        return False
    resources, keys = small_resources(), np.eye(8, dtype=np.float32)
    index = faiss.index_cpu_to_gpu(resources, gpu, faiss.IndexFlatL2(8))
    index.add(keys)
    return index.search(keys, 1)[1].ravel().tolist() == list(range(8))


def small_resources() -> Any:
    """By default they reserve up to 1.5 GiB of the GPU."""
    import faiss

    resources = faiss.StandardGpuResources()
    resources.setTempMemory(64 << 20)
    return resources


if __name__ == "__main__":
    name, given = pickle.load(sys.stdin.buffer)
    pickle.dump(globals()[name](*given), sys.stdout.buffer)
