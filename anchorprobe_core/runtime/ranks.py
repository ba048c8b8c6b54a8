"""This process's place in a launch, read from the environment that every launcher sets."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

SHARE_VARIABLE = "ANCHORPROBE_SHARE"
"""Private: the cores of one job among several, for it and for the ranks that it starts."""


def is_rank() -> bool:
    """Whether a launcher, ours or another, has started this process."""
    return "WORLD_SIZE" in os.environ and "RANK" in os.environ


def rank() -> int:
    return int(os.environ.get("RANK", 0))


def is_main() -> bool:
    return rank() == 0


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, int(os.environ.get(SHARE_VARIABLE, allowed)))


def own_cores(launching: int = 1) -> int:
    """One process's share, among the ranks on this machine or those that it is `launching`.

    `srun` may have bound it to its share already, so what is divided is the job's part of the machine.
    """
    sharers = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if is_rank() else launching
    bound_by_srun = is_rank() and os.environ.get("SLURM_STEP_NUM_TASKS") == str(world_size())
    pool = int(os.environ.get("SLURM_CPUS_ON_NODE", cores())) if bound_by_srun else cores()
    return max(1, min(cores(), pool // sharers))


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
