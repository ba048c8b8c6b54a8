"""Doing units side by side, each in a job: a pool of one process, so that one that dies takes no other with it."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import replace
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any

from anchorprobe.stages import job
from anchorprobe.stages.division import Division, Jobs, may_divide
from anchorprobe.stages.failures import Failures
from anchorprobe.stages.team import Team
from anchorprobe.stages.units import compute
from anchorprobe.study.plan import COMPUTING, Unit
from anchorprobe.study.study import Run, Study
from anchorprobe_core.errors import Terminated
from anchorprobe_core.runtime.ranks import environment
from anchorprobe_core.runtime.terminal import Relayed, console, say
from anchorprobe_core.runtime.termination import asked_to_stop, deferred_termination, obituary

_TICK = 0.05
_SAFE_PATH = {"PYTHONSAFEPATH": "1"}
"""As `python -P`, which keeps the working directory, with the user's own `probe.py`, off the path."""


def warm_up(plan: list[Unit], jobs: Jobs) -> None:
    """If there may be jobs, their imports begin now, beside the command's own."""
    if _are_independent([unit for unit in plan if unit.stage in COMPUTING]) and may_divide(jobs):
        _start_method()


def perform_divided(study: Study, plan: list[Unit], division: Division, team: Team, failures: Failures) -> None:
    """Every unit of `plan` that computes. Those that need the whole machine, or this process, come first."""
    from anchorprobe_core.runtime.shares import limited_to

    left = [unit for unit in plan if unit.stage in COMPUTING]
    pooled = [unit for unit in left if unit in division.units and not any(run.arm.is_live for run in unit.runs)]
    if failures.debug or not _are_independent(pooled):
        pooled = []
    pool = _Pool(study, division, team.asked, failures)
    try:
        while left:
            if (unit := next((one for one in _ready(left) if one not in pooled), None)) is None:
                pool.drain(left, set(pooled))
                continue
            with limited_to(division.share) if unit in division.units else nullcontext():
                compute(study, unit, team, failures)
            left.remove(unit)
    finally:
        pool.close()


def _ready(left: list[Unit]) -> Iterator[Unit]:
    """A unit waits for any earlier one that has one of its runs."""
    taken: set[Run] = set()
    for unit in left:
        if taken.isdisjoint(unit.runs):
            yield unit
        taken.update(unit.runs)


def _are_independent(units: list[Unit]) -> bool:
    """Whether any two could run at once."""
    return len(list(_ready(units))) > 1


def _start_method() -> str:
    """A fork of this process would inherit its OpenMP threads' state, and hang. CUDA is safe with `spawn` alone."""
    from anchorprobe_core.runtime.devices import uses_gpu

    if uses_gpu() or sys.platform != "linux":
        return "spawn"
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(["anchorprobe.stages.preloaded"])
    try:
        with environment(_SAFE_PATH), _main_hidden():
            forkserver.ensure_running()
    except OSError:  # Its socket's path is too long under some values of TMPDIR.
        return "spawn"
    return "forkserver"


@contextmanager
def _main_hidden() -> Iterator[None]:
    """Or a new process would import the user's script, and run it again if it has no main guard."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


class _Job:
    """The command's side of one."""

    def __init__(self, brief: job.Brief) -> None:
        context: Any = copy(multiprocessing.get_context(_start_method()))
        make_process = context.Process
        self.process: BaseProcess = make_process()
        """One that is never started stands in until the executor makes its own, which it would not show."""

        def remembered(**arguments: Any) -> BaseProcess:
            self.process = make_process(**arguments)
            return self.process

        context.Process = remembered
        self.news, sender = context.Pipe(duplex=False)
        self._sender, self._relayed = sender, Relayed()  # Held open, so that the news never end in an error.
        self._executor = ProcessPoolExecutor(1, context, job.begin, (brief, sender))

    def start(self, unit: Unit) -> Future[list[str | None]]:
        """The first unit starts its process."""
        arms, seeds = [run.arm.name for run in unit.runs], [run.seed for run in unit.runs]
        try:
            with environment(_SAFE_PATH), _main_hidden():
                return self._executor.submit(job.do, unit.stage, arms, seeds, unit.everything)
        except BrokenProcessPool as death:
            lost: Future[list[str | None]] = Future()
            lost.set_exception(death)
            return lost

    def show_news(self) -> None:
        while self.news.poll():
            self._relayed.show(self.news.recv())

    def close(self) -> None:
        """Once its process is killed, or has died."""
        self._executor.shutdown()
        self._relayed.close()
        self.news.close()
        self._sender.close()


class _Pool:
    """Jobs start when there is a unit for them, and stay for the next."""

    def __init__(self, study: Study, division: Division, processes: int | None, failures: Failures) -> None:
        self._study, self._division, self._processes, self._failures = study, division, processes, failures
        self._jobs: dict[int, _Job] = {}
        self._running: dict[int, tuple[Unit, Future[list[str | None]]]] = {}
        self._stops: list[str] = []
        """What the jobs that were stopped have said."""

    def drain(self, left: list[Unit], pooled: set[Unit]) -> None:
        """Do, and take out of `left`, all of `pooled` that waits for no other unit."""
        with deferred_termination():
            while True:
                is_stopping = asked_to_stop() or bool(self._stops)
                if not is_stopping:
                    self._start(left, pooled)
                if not self._running:
                    break
                for place in self._running if is_stopping else ():
                    self._jobs[place].process.terminate()
                wait([self._jobs[place].news for place in self._running], _TICK)
                for place, (unit, future) in list(self._running.items()):
                    is_done = future.done()
                    self._jobs[place].show_news()
                    if is_done:
                        self._collect(place)
                        left.remove(unit)
            if asked_to_stop() or self._stops:
                raise Terminated("\n".join(dict.fromkeys(filter(None, self._stops))) or "the same command resumes")

    def close(self) -> None:
        """Whatever they have finished is on disk, and anything else is not to be waited for."""
        for one in self._jobs.values():
            if one.process.is_alive():
                one.process.kill()
        for one in self._jobs.values():
            one.close()

    def _start(self, left: list[Unit], pooled: set[Unit]) -> None:
        begun = {unit for unit, _ in self._running.values()}
        waiting = [unit for unit in _ready(left) if unit in pooled and unit not in begun]
        free = (place for place in range(self._division.jobs) if place not in self._running)
        for unit, place in zip(waiting, free, strict=False):
            if runs := self._failures.healthy(unit.runs):
                self._running[place] = unit, self._job(place).start(replace(unit, runs=runs))
            else:
                left.remove(unit)

    def _job(self, place: int) -> _Job:
        if place in self._jobs and not self._jobs[place].process.is_alive():
            self._jobs.pop(place).close()
        if place not in self._jobs:
            self._jobs[place] = _Job(self._brief(place))
        return self._jobs[place]

    def _brief(self, place: int) -> job.Brief:
        experiment, share, gpus = self._study.experiment, self._division.share, self._division.gpus_of(place)
        threads = max(1, share // (self._processes or len(gpus) or 1))
        # Ranks that it starts draw no bars of their own over the command's.
        variables = {"OMP_NUM_THREADS": str(threads), **os.environ, "FORCE_COLOR": "", "TTY_COMPATIBLE": "0"}
        variables |= {"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if gpus else {}
        config = experiment.path, experiment.text, experiment.overrides
        arms = {run.arm for unit in self._division.units for run in unit.runs}
        imported = {arm.name: self._study.imported(arm) for arm in arms if arm.imports}
        return job.Brief(
            *config, imported, job.fingerprints(self._study), share, self._processes, variables, console.quiet
        )

    def _collect(self, place: int) -> None:
        unit, future = self._running.pop(place)
        runs = self._failures.healthy(unit.runs)
        try:
            self._failures.take_over(dict(zip(runs, future.result(), strict=True)))
        except Terminated as stop:
            self._stops.append(str(stop))
        except BrokenProcessPool:
            (dead := self._jobs.pop(place)).close()
            if asked_to_stop() or dead.process.exitcode == -signal.SIGTERM:
                self._stops.append("")
                return
            line = obituary(f"its {unit.stage} job", dead.process.exitcode or 0, "--jobs")
            self._failures.take_over(dict.fromkeys(runs, line))
            say(f"{runs[0]} failed; any other runs go on")
