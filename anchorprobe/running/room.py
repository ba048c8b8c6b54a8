"""How many jobs fit in the memory of the machine and of its GPUs."""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from anchorprobe.steps.plan import Plan
from anchorprobe.steps.previews import Previews

_PROCESS_BYTES = 1 << 30
"""What a process takes before any work: its libraries in the machine's memory, and as much on a GPU."""


class Room(NamedTuple):
    jobs: int
    reason: str = ""
    """Why they are fewer than were asked for."""


def room_for(jobs: int, steps: Plan, previews: Previews) -> Room:
    """Any of the steps may come to run together, so the largest must fit. One job is always tried."""
    from anchorprobe_core.runtime.devices import chosen_device
    from anchorprobe_core.runtime.shares import usable_memory

    device, largest = chosen_device(), defaultdict[str, int](int)
    for step in steps:
        owner = step.runs[0].identity  # The steps of one checkpoint wait for each other.
        largest[owner] += 0
        with suppress(Exception):  # The step names its own fault, and the others go on.
            largest[owner] = max(largest[owner], step.memory(previews))
    needs = sorted((size + _PROCESS_BYTES for size in largest.values()), reverse=True)
    if (own := device.own_memory()) is None:
        return _within(usable_memory(), needs, jobs, "this machine")
    on_each = _within(own, needs, jobs, "a GPU")
    on_gpus = Room(min(jobs, on_each.jobs * len(device.gpus())), on_each.reason)
    room = min(on_gpus, _within(usable_memory(), [_PROCESS_BYTES] * len(needs), jobs, "this machine"))
    return room if room.jobs < jobs else Room(jobs)


def _within(memory: int, needs: list[int], jobs: int, where: str) -> Room:
    """`needs` come largest first."""
    for count in range(2, min(jobs, len(needs)) + 1):
        if (needed := sum(needs[:count])) > memory:
            return Room(
                count - 1, f"{count} would take about {needed / 1e9:.1f} GB, and {where} has {memory / 1e9:.1f}"
            )
    return Room(jobs)
