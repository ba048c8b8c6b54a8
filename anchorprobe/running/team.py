"""Who does a shared step: this process alone, ranks that it starts, or a launcher's ranks."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from anchorprobe.config.arms import Arm
from anchorprobe.running.launcher import give_up, launch
from anchorprobe.running.order import Order
from anchorprobe.steps.step import Step, agreed
from anchorprobe.study.models.run import Run
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.pace import timeout
from anchorprobe_core.runtime.ranks import is_rank, is_started_alone, world_size
from anchorprobe_core.runtime.terminal import say


class Team:
    """The processes of one command. `asked` is `--processes`. With several `jobs`, they are those of each job."""

    def __init__(self, asked: int | None, debug: bool, jobs: int = 1) -> None:
        if is_rank() and jobs > 1:
            raise UserError(f"--jobs is {jobs}, but a launcher has started the processes, and they share every job")
        if is_rank() and asked not in (None, world_size()):
            raise UserError(f"--processes is {asked}, but the launcher has started {world_size()}")
        self.asked, self._debug, self.jobs = asked, debug, jobs

    def size(self) -> int:
        """Counting GPUs imports torch, so this is asked only when there is work."""
        if is_rank():
            return world_size()
        from anchorprobe_core.runtime.devices import chosen_device

        count = len(chosen_device().gpus())
        gpus = count and max(1, count // self.jobs)
        if self.asked and 0 < gpus < self.asked:
            each = f" for each of {self.jobs} jobs" if self.jobs > 1 else ""
            raise UserError(f"--processes is {self.asked}, but there are only {gpus} GPU(s){each}")
        return self.asked or (1 if is_started_alone() else gpus or 1)

    def size_for(self, arm: Arm) -> int:
        """A live module cannot be handed to new processes."""
        return 1 if arm.is_live and not is_rank() else self.size()

    def run(self, piece: Step[Run]) -> int:
        """As `piece.run`, but in new processes if it is shared and this one is not a rank."""
        if not piece.is_shared or is_rank() or self.size() == 1:
            return piece.run()
        if any(run.arm.is_live for run in piece.runs):
            say(f"{piece.subject}: a live module runs in this process alone; name a factory in a file to use them all")
            return piece.run()
        images, experiment = piece.images_left(), piece.study.experiment
        options = ["--piece", *(["--debug"] if self._debug else [])]
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "study.yaml")
            copy.write_bytes(experiment.text)  # The file may have been edited since.
            if piece.missing():
                launch(Order.of(piece).arguments(str(copy), experiment.overrides, *options), self.size())
        return images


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
