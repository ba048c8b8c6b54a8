"""How many jobs fit in the memory of the machine and of its GPUs."""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from anchorprobe.steps.plan import Plan
from anchorprobe.steps.previews import Previews
from anchorprobe.steps.step import Step
from anchorprobe.study.models.run import Run

_PROCESS_BYTES = 1 << 30
"""What a process takes before any work: its libraries in the machine's memory, and as much on a GPU."""


class Room(NamedTuple):
    jobs: int
    reason: str = ""
    """Why they are fewer than were asked for."""


def room_for(jobs: int, processes: int, steps: Plan, previews: Previews) -> Room:
    """For jobs of so many `processes`. Any steps may come to run together, so the largest must fit, or else one."""
    from anchorprobe_core.runtime.devices import chosen_device
    from anchorprobe_core.runtime.shares import usable_memory

    device, sizes = chosen_device(), dict.fromkeys(steps, 0)
    for step in steps:
        with suppress(Exception):  # The step names its own fault, and the others go on.
            sizes[step] = step.memory(previews)
    own = device.own_memory()
    on_host = {step: size if own is None or step.reads_features else 0 for step, size in sizes.items()}
    room = _within(usable_memory(), _needs(on_host, processes), jobs, "this machine")
    if own is not None:
        on_each = _within(own, _needs(sizes, 1), jobs, "a GPU")
        if (on_all := on_each.jobs * len(device.gpus())) < room.jobs:
            return Room(on_all, on_each.reason)
    return room


def _needs(sizes: dict[Step[Run], int], processes: int) -> list[int]:
    """Largest first, one for each checkpoint, since its steps wait for each other."""
    largest = defaultdict[str, int](int)
    for step, size in sizes.items():
        largest[step.runs[0].identity] = max(largest[step.runs[0].identity], size)
    return sorted((size + processes * _PROCESS_BYTES for size in largest.values()), reverse=True)


def _within(memory: int, needs: list[int], jobs: int, where: str) -> Room:
    for count in range(2, min(jobs, len(needs)) + 1):
        if (needed := sum(needs[:count])) > memory:
            return Room(
                count - 1, f"{count} would take about {needed / 1e9:.1f} GB, and {where} has {memory / 1e9:.1f}"
            )
    return Room(jobs)
