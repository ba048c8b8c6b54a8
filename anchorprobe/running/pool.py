"""Doing steps side by side, each in a job: a process with its own GPUs, whose death takes no other with it."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from multiprocessing.connection import wait
from shutil import which
from typing import Any

from anchorprobe.running import job
from anchorprobe.running.division import Division, Jobs
from anchorprobe.running.doing import do
from anchorprobe.running.failures import Failures
from anchorprobe.running.order import Order
from anchorprobe.running.team import Team
from anchorprobe.steps.plan import Plan
from anchorprobe.steps.reporting import Reporting
from anchorprobe.steps.step import Step
from anchorprobe.study.models.run import Run
from anchorprobe_core.errors import Terminated
from anchorprobe_core.runtime.ranks import cores
from anchorprobe_core.runtime.starting import fork_server_with, users_files_hidden
from anchorprobe_core.runtime.terminal import News, Relayed, console, say
from anchorprobe_core.runtime.termination import asked_to_stop, deferred_termination, obituary

_TICK = 0.05
_PRELOADED = ("anchorprobe.running.job", "feature_cache.extract", "pretrain.loop", "probe.tuning")


def warm_up(plan: Plan, jobs: Jobs) -> None:
    """If there may be jobs, their imports begin now, beside the command's own.

    To ask torch would take a second, so this guesses. A wrong guess costs a few seconds of a core.
    """
    is_likely = jobs != 1 and cores() > 1 and os.environ.get("OMP_NUM_THREADS") != "1" and not which("nvidia-smi")
    if is_likely and sys.platform == "linux" and _are_independent([step for step in plan if step.computes]):
        fork_server_with(*_PRELOADED)


def perform_divided(plan: Plan, division: Division, team: Team, failures: Failures) -> None:
    """Every step of `plan` that computes. Those that need the whole machine, or this process, come first."""
    from anchorprobe_core.runtime.shares import limited_to

    left = [step for step in plan if step.computes]
    pooled = [step for step in left if step in division.shares and not any(run.arm.is_live for run in step.runs)]
    if failures.debug or not _are_independent(pooled):
        pooled = []
    pool = _Pool(division, team.asked, failures)
    try:
        while left:
            if (step := next((one for one in _ready(left) if one not in pooled), None)) is None:
                pool.drain(left, set(pooled), Reporting.warm_up if isinstance(plan[-1], Reporting) else lambda: None)
                continue
            with limited_to(division.shares[step]) if step in division.shares else nullcontext():
                do(step, team, failures)
            left.remove(step)
    finally:
        pool.close()


def _ready(left: Plan) -> Iterator[Step[Run]]:
    """A step waits for any earlier one that has one of its runs."""
    taken: set[Run] = set()
    for step in left:
        if taken.isdisjoint(step.runs):
            yield step
        taken.update(step.runs)


def _are_independent(steps: Plan) -> bool:
    """Whether any two could run at once."""
    return len(list(_ready(steps))) > 1


def _start_method() -> str:
    """A fork of this process would inherit its OpenMP threads' state, and hang. CUDA is safe with `spawn` alone."""
    from anchorprobe_core.runtime.devices import chosen_device

    if chosen_device().is_gpu or sys.platform != "linux":
        return "spawn"
    return fork_server_with(*_PRELOADED)


class _Job:
    """The command's side of one."""

    def __init__(self, brief: job.Brief) -> None:
        context: Any = multiprocessing.get_context(_start_method())
        self.line, theirs = context.Pipe()
        self.process, self._relayed = context.Process(target=job.serve, args=(brief, theirs)), Relayed()
        with users_files_hidden(), theirs:
            self.process.start()

    def start(self, step: Step[Run], share: int) -> None:
        with suppress(OSError):  # `outcome` tells of its death.
            self.line.send((Order.of(step), share))

    def outcome(self) -> News | None:
        """Show its news. Then its answer, if that has come, or its status if it has died."""
        is_alive = self.process.is_alive()
        with suppress(EOFError, OSError):
            while self.line.poll():
                if (news := self.line.recv())[0] in ("done", "stopped"):
                    return news
                self._relayed.show(news)
        return None if is_alive else ("died", self.process.exitcode)

    def close(self) -> None:
        """Whatever it has finished is on disk, and anything else is not to be waited for."""
        self.process.kill()
        self.process.join()
        self._relayed.close()
        self.line.close()


class _Pool:
    """Jobs start when there is a step for them, and stay for the next."""

    def __init__(self, division: Division, processes: int | None, failures: Failures) -> None:
        self._division, self._processes, self._failures = division, processes, failures
        self._jobs: dict[int, _Job] = {}
        self._running: dict[int, Step[Run]] = {}
        self._stops: list[str] = []
        """What the jobs that were stopped have said."""

    def drain(self, left: Plan, pooled: set[Step[Run]], meanwhile: Callable[[], None]) -> None:
        """Do, and take out of `left`, all of `pooled` that waits for no other step."""
        with deferred_termination():
            self._start(left, pooled)
            meanwhile()
            while True:
                is_stopping = asked_to_stop() or bool(self._stops)
                if not is_stopping:
                    self._start(left, pooled)
                if not self._running:
                    break
                for place in self._running if is_stopping else ():
                    self._jobs[place].process.terminate()
                wait([self._jobs[place].line for place in self._running], _TICK)
                for place in list(self._running):
                    if outcome := self._jobs[place].outcome():
                        left.remove(step := self._running.pop(place))
                        self._collect(step, *outcome)
            if asked_to_stop() or self._stops:
                raise Terminated("\n".join(dict.fromkeys(filter(None, self._stops))) or "the same command resumes")

    def close(self) -> None:
        for one in self._jobs.values():
            one.close()

    def _start(self, left: Plan, pooled: set[Step[Run]]) -> None:
        division = self._division
        for step in [step for step in _ready(left) if step in pooled and step not in self._running.values()]:
            place = next((place for place in range(division.room.jobs) if place not in self._running), None)
            if place is None or sum(map(division.shares.__getitem__, [step, *self._running.values()])) > division.cores:
                return
            if runs := self._failures.healthy(step.runs):
                self._job(place).start(step.of(runs), division.shares[step])
                self._running[place] = step
            else:
                left.remove(step)

    def _job(self, place: int) -> _Job:
        if place in self._jobs and not self._jobs[place].process.is_alive():
            self._jobs.pop(place).close()
        if place not in self._jobs:
            self._jobs[place] = _Job(self._brief(place))
        return self._jobs[place]

    def _brief(self, place: int) -> job.Brief:
        from anchorprobe_core.runtime.devices import seeing_only

        shares, gpus = self._division.shares, self._division.gpus_of(place)
        threads = max(1, max(shares.values()) // (self._processes or len(gpus) or 1))
        # Ranks that it starts draw no bars of their own over the command's.
        variables = {"OMP_NUM_THREADS": str(threads), **os.environ, "FORCE_COLOR": "", "TTY_COMPATIBLE": "0"}
        variables |= seeing_only(gpus)
        runs = [run for step in shares for run in step.runs]
        imported = {(run.arm.name, run.imports.name): run.imports.file for run in runs if run.imports}
        study = next(iter(shares)).study
        config = study.experiment.path, study.experiment.text, study.experiment.overrides
        return job.Brief(*config, imported, study.data.fingerprints(), self._processes, variables, console.quiet)

    def _collect(self, step: Step[Run], verb: str, detail: Any) -> None:
        runs = self._failures.healthy(step.runs)
        if verb == "done":
            self._failures.take_over(dict(zip(runs, detail, strict=True)))
        elif verb == "stopped":
            self._stops.append(detail)
        elif asked_to_stop() or detail == -signal.SIGTERM:
            self._stops.append("")
        else:
            self._failures.take_over(dict.fromkeys(runs, obituary(f"its {step.stage} job", detail, "--jobs")))
            say(f"{runs[0]} failed; any other runs go on")
