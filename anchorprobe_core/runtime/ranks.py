"""This process's place in a launch, read from the environment that every launcher sets."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

SHARE_VARIABLE = "ANCHORPROBE_SHARE"
"""Private: the cores of one job among several, for it and for the ranks that it starts."""
_PLACE = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_PLACE_UNDER_MPI = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)


def place() -> dict[str, str]:
    """Under the names that torchrun gives it. MPI's tasks are ranks only if they were told where to meet."""
    own = {name: os.environ[name] for name in _PLACE if name in os.environ}
    if "WORLD_SIZE" not in own and "MASTER_ADDR" in os.environ:
        for names in _PLACE_UNDER_MPI:
            if all(name in os.environ for name in names):
                return {ours: os.environ[theirs] for ours, theirs in zip(_PLACE, names, strict=True)}
    return own


def is_rank() -> bool:
    """Whether a launcher, ours or another, has started this process."""
    return place().keys() >= {"WORLD_SIZE", "RANK"}


def is_started_alone() -> bool:
    """Whether `accelerate launch` has started this as its one process."""
    return "ACCELERATE_DYNAMO_MODE" in os.environ and not is_rank()


def is_switched_on(variable: str) -> bool:
    """For one of Accelerate's switches."""
    return os.environ.get(variable, "").lower() in ("1", "true")


def rank() -> int:
    return int(place().get("RANK", 0))


def is_main() -> bool:
    return rank() == 0


def world_size() -> int:
    return int(place().get("WORLD_SIZE", 1))


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, int(os.environ.get(SHARE_VARIABLE, allowed)))


def own_cores(launching: int = 1) -> int:
    """One process's share, among the ranks on this machine or those that it is `launching`.

    `srun` may have bound it to its share already, so what is divided is the job's part of the machine.
    """
    sharers = int(place().get("LOCAL_WORLD_SIZE", 1)) if is_rank() else launching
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
