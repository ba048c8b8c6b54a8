"""Who shares a pretraining or an extraction: this process alone, ranks that it starts, or a launcher's ranks."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from anchorprobe.config.arms import Arm
from anchorprobe.stages.launcher import give_up, launch
from anchorprobe.study.plan import Unit
from anchorprobe.study.study import Run, Study
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.pace import timeout
from anchorprobe_core.runtime.ranks import is_rank, world_size
from anchorprobe_core.runtime.terminal import say

T = TypeVar("T")


class Team:
    """The processes of one command. `asked` is `--processes`. With several `jobs`, they are those of each job."""

    def __init__(self, study: Study, asked: int | None, debug: bool, jobs: int = 1) -> None:
        if is_rank() and jobs > 1:
            raise UserError(f"--jobs is {jobs}, but a launcher has started the processes, and they share every unit")
        if is_rank() and asked not in (None, world_size()):
            raise UserError(f"--processes is {asked}, but the launcher has started {world_size()}")
        self._study, self.asked, self._debug, self.jobs = study, asked, debug, jobs

    def size(self) -> int:
        """Counting GPUs imports torch, so this is asked only when there is work."""
        if is_rank():
            return world_size()
        from anchorprobe_core.runtime.devices import gpu_count

        gpus = gpu_count() and max(1, gpu_count() // self.jobs)
        if self.asked and 0 < gpus < self.asked:
            each = f" for each of {self.jobs} jobs" if self.jobs > 1 else ""
            raise UserError(f"--processes is {self.asked}, but there are only {gpus} GPU(s){each}")
        return self.asked or gpus or 1

    def size_for(self, arm: Arm) -> int:
        """A live module cannot be handed to new processes."""
        return 1 if arm.is_live and not is_rank() else self.size()

    def must_launch(self, unit: Unit) -> bool:
        if is_rank() or self.size() == 1:
            return False
        if is_live := any(run.arm.is_live for run in unit.runs):
            say(f"{unit.subject}: a live module runs in this process alone; name a factory in a file to use them all")
        return not is_live

    def launch(self, unit: Unit, *options: str) -> None:
        """Have new processes do `unit`, through the command `rank`."""
        experiment = self._study.experiment
        flags = [flag for flag, given in (("--everything", unit.everything), ("--debug", self._debug)) if given]
        arguments = ["rank", unit.stage, *run_options(unit), *flags, *options]
        with tempfile.NamedTemporaryFile(suffix=".yaml") as copy:  # The file may have been edited since.
            copy.write(experiment.text)
            copy.flush()
            launch([*arguments, "--", copy.name, *experiment.overrides], self.size())


def run_options(unit: Unit) -> list[str]:
    """For another process, which reads them with `runs_named`."""
    return [word for run in unit.runs for word in (f"--model={run.arm.name}", f"--seed={run.seed}")]


def runs_named(study: Study, arms: list[str], seeds: list[int]) -> tuple[Run, ...]:
    return tuple(Run(study.experiment.arm(name), seed) for name, seed in zip(arms, seeds, strict=True))


def agreed(decide: Callable[[], T]) -> T:
    """The main process's answer, so that all ranks take the same branch. A process that is alone needs no torch."""
    if world_size() == 1:
        return decide()
    from anchorprobe_core.runtime.processes import decided_by_main

    return decided_by_main(decide)


@contextmanager
def together() -> Iterator[None]:
    """Around all that the ranks of a launch do: they join first, and end with a reason if they come to a standstill."""
    timeout()  # A bad value is refused before any work.
    if world_size() == 1:
        yield
        return
    from anchorprobe_core.runtime.processes import join
    from anchorprobe_core.runtime.watchdog import watched

    with watched(give_up):
        join()
        yield


@contextmanager
def others_waiting() -> Iterator[None]:
    """Around the main process's own work, even if it fails: torchrun ends 300 s after one node's ranks have left."""
    try:
        yield
    except Exception:
        agreed(lambda: None)
        raise
    agreed(lambda: None)
