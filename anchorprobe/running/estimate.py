"""How long a plan will take on this machine."""

from collections import defaultdict
from contextlib import nullcontext, suppress

from anchorprobe.running.division import Division
from anchorprobe.steps.plan import Plan
from anchorprobe.steps.previews import Previews
from anchorprobe.steps.speeds import Speeds
from anchorprobe_core.errors import counted

_UNITS = {"day": 86_400, "hour": 3600, "minute": 60}


def seconds_of(plan: Plan, previews: Previews, division: Division | None = None, processes: int = 1) -> float:
    """Without downloads, and without the models that are not known before one."""
    from anchorprobe_core.runtime.shares import limited_to

    shares, alone, chains = division.shares if division else {}, 0.0, defaultdict[str, float](float)
    with Speeds(processes, for_others=processes > 1 or division is not None) as speeds:
        for step in plan:
            # A step names its own fault, and the others go on.
            with suppress(Exception), limited_to(shares[step]) if step in shares else nullcontext():
                seconds = step.seconds(previews, speeds)
                if step in shares:
                    chains[step.runs[0].identity] += seconds
                else:
                    alone += seconds
    jobs = division.room.jobs if division else 1
    return alone + max([sum(chains.values()) / jobs, *chains.values()])


def in_words(seconds: float) -> str:
    """No more exact than it is."""
    for unit, length in _UNITS.items():
        if seconds >= 2 * length:
            return counted(round(seconds / length), unit)
    return counted(max(10, int(round(seconds, -1))), "second")
