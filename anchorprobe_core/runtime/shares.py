"""How much of this machine a command may use, and keeping a job to its share of that."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import joblib
import psutil
import torch
from threadpoolctl import threadpool_limits

from anchorprobe_core.runtime.ranks import SHARE_VARIABLE, cores, environment

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def usable_cores() -> int:
    """joblib knows a container's quota, and torch the physical cores and `OMP_NUM_THREADS`."""
    return min(cores(), joblib.cpu_count(), torch.get_num_threads())


def usable_memory() -> int:
    """In bytes: the machine's, its container's or the SLURM job's. What is free just now has no say in any result."""
    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    for name, count in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", cores())):
        with suppress(KeyError, ValueError):
            limits.append(int(os.environ[name]) * count << 20)
    return min(filter(None, limits))


@contextmanager
def limited_to(share: int) -> Iterator[None]:
    """Inside, threads, loader workers and ranks are chosen as if the machine had `share` cores."""
    threads = min(share, torch.get_num_threads())
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.enter_context(environment({SHARE_VARIABLE: str(share)}))
        undo.enter_context(threadpool_limits(threads))
        torch.set_num_threads(threads)
        yield
