"""Which steps run side by side, and on what share of the machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from anchorprobe.running.room import Room, room_for
from anchorprobe.steps.plan import Plan
from anchorprobe.steps.previews import Previews
from anchorprobe.steps.step import Step
from anchorprobe.study.models.run import Run
from anchorprobe_core.errors import counted
from anchorprobe_core.runtime.ranks import cores

Jobs = int | Literal["auto"]
_JOB_BYTES = 2 << 30
"""What a small step takes, with its process, its data and the libraries."""
_UNEVEN = 1.2
"""How far a step may exceed a job's fair part of the load. Alone, it would not use all cores all the time either."""


@dataclass(frozen=True)
class Division:
    """Up to `jobs` steps run at a time, while their `shares` fit into `cores`. Any other has the machine to itself."""

    jobs: int
    cores: int
    shares: Mapping[Step[Run], int]
    room: Room
    """How many of the jobs may run at once. Their shares stay as they are, so that memory has no say in any weights."""
    gpus: tuple[str, ...] = ()
    is_chosen: bool = False
    """For the user, who has not given `--jobs`."""

    def gpus_of(self, job: int) -> tuple[str, ...]:
        """Equal parts, so that every run has as many processes; or one, which several jobs may have."""
        each = max(1, len(self.gpus) // self.jobs)
        return tuple(self.gpus[(job * each + place) % len(self.gpus)] for place in range(each) if self.gpus)

    def __str__(self) -> str:
        gpus = counted(len(self.gpus_of(0)), "GPU") if self.jobs <= len(self.gpus) else "a part of a GPU"
        least, most = min(self.shares.values()), max(self.shares.values())
        share = (f"{least} to " if least < most else "") + counted(most, "core") + (f" and {gpus}" if self.gpus else "")
        text = f"up to {self.room.jobs} at a time, with {share} each"
        if self.room.reason:
            text += f"; not {self.jobs}, since {self.room.reason}"
        if self.is_chosen:
            return f"{counted(len(self.shares), 'small job')}: {text}; --jobs 1 gives every job all cores"
        return f"{counted(len(self.shares), 'job')}: {text}"


def _may_divide(jobs: Jobs) -> bool:
    """On GPUs, only if asked: a batch may not fit on one."""
    if jobs != "auto":
        return jobs > 1
    from anchorprobe_core.runtime.devices import chosen_device
    from anchorprobe_core.runtime.shares import usable_cores

    return not chosen_device().is_gpu and usable_cores() > 1


def divide(runs: list[Run], plan: Plan, previews: Previews, jobs: Jobs, processes: int = 1) -> Division | None:
    """None if every step is to have the whole machine.

    A step that names its `threads` gets those, whatever else is in the study or is left to do.
    """
    steps = [step for step in plan if step.computes and not step.is_timed]
    if not steps or not _may_divide(jobs):
        return None
    from anchorprobe_core.runtime.devices import chosen_device
    from anchorprobe_core.runtime.shares import usable_cores, usable_memory

    if jobs != "auto":
        share, gpus = max(1, cores() // jobs), chosen_device().gpus()
        return Division(
            jobs, jobs * share, dict.fromkeys(steps, share), room_for(jobs, processes, steps, previews), gpus
        )
    usable = usable_cores()
    if (room := min(usable, usable_memory() // _JOB_BYTES)) < 2:
        return None
    count = min(room, len({run.identity for run in runs}))
    loads = {step: step.load(previews) for step in steps if _is_small(step, previews)}
    heavy, shares = _heavy(loads, count), {}
    for step in loads:
        if threads := step.threads(previews, usable):
            shares[step] = threads
        elif count > 1 and step not in heavy:
            shares[step] = usable // count
    return Division(count, usable, shares, Room(count), is_chosen=True) if shares else None


def _heavy(loads: Mapping[Step[Run], int], jobs: int) -> set[Step[Run]]:
    """Those that would still be running when all that are lighter have ended, and would keep their cores idle."""
    left, heavy = sum(loads.values()), set()
    for step in sorted(loads, key=loads.__getitem__, reverse=True):
        if loads[step] <= _UNEVEN * left / jobs:
            break
        heavy.add(step)
        left -= loads[step]
    return heavy


def _is_small(step: Step[Run], previews: Previews) -> bool:
    """Features without a model are held whole, and a job would read a factory's file anew, perhaps after an edit."""
    if any(run.arm.factory or previews.cards[run.arm] is None for run in step.runs):
        return False
    try:
        return step.is_small(previews)
    except Exception:  # A finished model is first tried here. Its own step names the fault, and the others go on.
        return False
