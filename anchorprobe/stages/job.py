"""What runs in a job's own process: one unit after another, with all that it says sent to the command."""

import multiprocessing
import os
import signal
import threading
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from anchorprobe.config.experiment import parsed_experiment
from anchorprobe.stages.failures import Failures, explained
from anchorprobe.stages.team import Team, runs_named
from anchorprobe.stages.units import compute
from anchorprobe.study.plan import Stage, Unit
from anchorprobe.study.study import Study
from anchorprobe_core.runtime.terminal import console, relay_to, silenced
from anchorprobe_core.runtime.termination import expect_repeats


@dataclass(frozen=True)
class Brief:
    """All that a job is told. It holds the config's text, since the file may have been edited since."""

    path: Path
    text: bytes
    overrides: tuple[str, ...]
    share: int
    processes: int | None
    environment: dict[str, str]
    quiet: bool


_brief: Brief
_study: Study


def begin(brief: Brief, news: Connection) -> None:
    """Before its first unit. It may have been forked from a server that an earlier command started."""
    global _brief, _study
    os.environ.clear()
    os.environ.update(brief.environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command ends its jobs itself.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    expect_repeats()
    threading.Thread(target=_exit_with_command, daemon=True).start()
    multiprocessing.set_start_method(None, force=True)  # Loader workers start as they do anywhere else.
    relay_to(news.send)
    console.quiet = brief.quiet
    _brief, _study = brief, Study(parsed_experiment(brief.text, brief.path, brief.overrides))


def do(stage: Stage, arms: list[str], seeds: list[int], everything: bool) -> list[str | None]:
    """For each run, the line that says why it failed, if it did."""
    from anchorprobe_core.runtime.shares import limited_to

    unit = Unit(stage, runs_named(_study, arms, seeds), everything=everything)
    failures = Failures(_study.experiment.output, debug=False)
    try:
        with limited_to(_brief.share):
            with silenced(True):  # The command has said all that there is to say about the data.
                _study.open_data()
            compute(_study, unit, Team(_study, _brief.processes, debug=False), failures)
    except Exception as error:
        return [explained(error, failures.output)] * len(unit.runs)
    return list(map(failures.line_of, unit.runs))


def _exit_with_command() -> None:
    command = multiprocessing.parent_process()
    assert command is not None
    command.join()
    os._exit(1)
