"""What runs in a job's own process: one unit after another, with all that it says sent to the command."""

import ctypes
import multiprocessing
import os
import platform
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
from anchorprobe_core.errors import UserError, changed_meanwhile
from anchorprobe_core.runtime.terminal import console, relay_to, silenced
from anchorprobe_core.runtime.termination import expect_repeats


@dataclass(frozen=True)
class Brief:
    """All that a job is told. The config, the weights' files and the data may have changed meanwhile."""

    path: Path
    text: bytes
    overrides: tuple[str, ...]
    imported: dict[str, Path]
    """By arm."""
    data: list[str]
    """As `fingerprints` gives them."""
    share: int
    processes: int | None
    environment: dict[str, str]
    quiet: bool


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_brief: Brief
_study: Study


def begin(brief: Brief, news: Connection) -> None:
    """Before its first unit. It may have been forked from a server that an earlier command started."""
    global _brief, _study
    os.environ.clear()
    os.environ.update(brief.environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command ends its jobs itself.
    expect_repeats()
    _keep_freed_memory()
    threading.Thread(target=_exit_with_command, daemon=True).start()
    multiprocessing.set_start_method(None, force=True)  # Loader workers start as they do anywhere else.
    relay_to(news.send)
    console.quiet = brief.quiet
    _brief, _study = brief, Study(parsed_experiment(brief.text, brief.path, brief.overrides), brief.imported)


def do(stage: Stage, arms: list[str], seeds: list[int], everything: bool) -> list[str | None]:
    """For each run, the line that says why it failed, if it did."""
    from anchorprobe_core.runtime.shares import limited_to

    unit = Unit(stage, runs_named(_study, arms, seeds), everything=everything)
    failures = Failures(_study.experiment.output, debug=False)
    try:
        with limited_to(_brief.share):
            with silenced(True):  # The command has said all that there is to say about the data.
                _study.open_data()
            if fingerprints(_study) != _brief.data:
                raise UserError(changed_meanwhile("the data"))
            compute(_study, unit, Team(_study, _brief.processes, debug=False), failures)
    except Exception as error:
        return [explained(error, failures.output)] * len(unit.runs)
    return list(map(failures.line_of, unit.runs))


def fingerprints(study: Study) -> list[str]:
    return [images.fingerprint for manifest in study.manifests for images in manifest.parts.values()]


def _keep_freed_memory() -> None:
    """glibc gives a batch's activations back to the system, and faulting them in again slows a pass by a fifth."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, 256 << 20) or mallopt(_M_MMAP_THRESHOLD, 32 << 20):  # Older ones allow no more.
            mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def _exit_with_command() -> None:
    command = multiprocessing.parent_process()
    assert command is not None
    command.join()
    os._exit(1)
