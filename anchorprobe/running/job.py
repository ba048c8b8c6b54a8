"""What runs in a job's own process: one step after another, with all that it says sent to the command."""

import multiprocessing
import os
import signal
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from anchorprobe.config.experiment import parsed_experiment
from anchorprobe.running.doing import do
from anchorprobe.running.failures import Failures, explained
from anchorprobe.running.order import Order
from anchorprobe.running.team import Team
from anchorprobe.study.study import Study
from anchorprobe_core.errors import Terminated, UserError, changed_meanwhile
from anchorprobe_core.runtime.starting import exit_with_parent
from anchorprobe_core.runtime.terminal import console, relay_to, silenced
from anchorprobe_core.runtime.termination import expect_repeats


@dataclass(frozen=True)
class Brief:
    """All that a job is told. The config, the weights' files and the data may have changed meanwhile."""

    path: Path
    text: bytes
    overrides: tuple[str, ...]
    imported: dict[tuple[str, str], Path]
    """By the names of the arm and of the weights."""
    data: list[str]
    """As `Data.fingerprints` gives them."""
    processes: int | None
    environment: dict[str, str]
    quiet: bool


def serve(brief: Brief, line: Connection) -> None:
    """Do each order that comes, with its share of the cores, and answer it. The command ends this process."""
    _begin(brief, line)
    study = Study(parsed_experiment(brief.text, brief.path, brief.overrides), brief.imported)
    while True:
        try:
            order, share = line.recv()
        except (EOFError, OSError):  # The command has been killed.
            return
        try:
            line.send(("done", _outcome(study, brief, order, share)))
        except Terminated as stop:
            line.send(("stopped", str(stop)))


def _begin(brief: Brief, line: Connection) -> None:
    """It may have been forked from a server that an earlier command started."""
    os.environ.clear()
    os.environ.update(brief.environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command ends its jobs itself.
    expect_repeats()
    exit_with_parent()
    multiprocessing.set_start_method(None, force=True)  # Loader workers start as they do anywhere else.
    relay_to(line.send)
    console.quiet = brief.quiet


def _outcome(study: Study, brief: Brief, order: Order, share: int) -> list[str | None]:
    """For each run, the line that says why it failed, if it did."""
    from anchorprobe_core.runtime.shares import limited_to

    step, failures = order.step(study), Failures(study.experiment.output, debug=False)
    try:
        with limited_to(share):
            with silenced(True):  # The command has said all that there is to say about the data.
                study.data.open()
            if study.data.fingerprints() != brief.data:
                raise UserError(changed_meanwhile("the data"))
            do(step, Team(brief.processes, debug=False), failures)
    except Exception as error:
        return [explained(error, failures.output)] * len(step.runs)
    return list(map(failures.by_run.get, step.runs))
