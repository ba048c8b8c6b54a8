"""How long a plan will take on this machine."""

from collections import defaultdict
from contextlib import nullcontext
from typing import NamedTuple

from anchorprobe.running.division import Division
from anchorprobe.steps.plan import Plan
from anchorprobe.steps.previews import Previews
from anchorprobe.steps.speeds import Speeds
from anchorprobe_core.errors import counted

_UNITS = {"day": 86_400, "hour": 3600, "minute": 60}


class Estimate(NamedTuple):
    seconds: float
    is_whole: bool = True
    """Whether every step could be timed."""

    def __str__(self) -> str:
        """No more exact than it is."""
        unit = next((unit for unit, length in _UNITS.items() if self.seconds >= 2 * length), None)
        count = round(self.seconds / _UNITS[unit]) if unit else max(10, int(round(self.seconds, -1)))
        return f"{'about' if self.is_whole else 'at least'} {counted(count, unit or 'second')}"


def estimate(plan: Plan, previews: Previews, division: Division | None = None, processes: int = 1) -> Estimate:
    """Without downloads, and without the models that are not known before one."""
    from anchorprobe_core.backbones.factories.modules import seeded
    from anchorprobe_core.runtime.shares import limited_to

    shares, alone, chains, is_whole = division.shares if division else {}, 0.0, defaultdict[str, float](float), True
    with seeded(0), Speeds(processes, for_others=processes > 1 or division is not None) as speeds:
        for step in plan:
            try:
                with limited_to(shares[step]) if step in shares else nullcontext():
                    seconds = step.seconds(previews, speeds)
            except Exception:  # The step names its own fault, and the others go on.
                seconds, is_whole = 0, False
            if step in shares:
                chains[step.runs[0].identity] += seconds
            else:
                alone += seconds
    jobs = division.room.jobs if division else 1
    return Estimate(alone + max([sum(chains.values()) / jobs, *chains.values()]), is_whole)
