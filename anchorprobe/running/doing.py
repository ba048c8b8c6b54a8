"""Doing one step, in this process or through ranks that it starts. Every executor comes here."""

import time
from contextlib import suppress
from functools import partial
from operator import call

from anchorprobe.running.failures import Failures, explained
from anchorprobe.running.team import Team
from anchorprobe.steps.step import Step, agreed
from anchorprobe.study.models.run import Run
from anchorprobe.study.timings import stored_timing, timing_file
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.ranks import is_main, world_size
from anchorprobe_core.runtime.terminal import say, say_detail
from anchorprobe_core.storage.formats import write_document


def do(step: Step[Run], team: Team, failures: Failures) -> None:
    """For those of its runs that have not failed. It looks again at what is missing, since other jobs go on."""
    start, lacking, decide = time.monotonic(), set(), agreed if step.is_shared else call
    for run in failures.healthy(step.runs):
        with failures.attempt(run):
            if decide(partial(step.lacks, run)):
                lacking.add(run)
    step = step.surviving(failures.by_run)
    left = step.of(run for run in step.runs if run in lacking)
    if not step.computes:
        if left.runs:
            left.run()
        return
    images = sum(_attempt(piece, team, failures) for piece in left.pieces()) if left.runs else 0
    step = step.surviving(failures.by_run)
    if step.runs and images and is_main():
        _record(step, time.monotonic() - start, images)
    if step.runs:
        is_longest = step.is_vital or (step.is_shared and not step.runs[0].trainings)  # Of its runs' steps.
        tell = say if is_longest and left.runs else say_detail
        tell(f"{step.done} {step.subject}" if left.runs else f"{step.stage} {step.subject}: found done")


def _attempt(piece: Step[Run], team: Team, failures: Failures) -> int:
    """Returns how many images it has taken. Ranks cannot agree on falling back, since one may fail alone."""
    if piece.fallback() and world_size() == 1 and not failures.debug:
        try:
            return team.run(piece)
        except Exception as error:
            say(f"{piece.subject}: the shared passes failed, so each tries alone: {explained(error, failures.output)}")
        return sum(_attempt(part, team, failures) for part in piece.fallback())
    with failures.attempt(*piece.runs, together=piece.is_shared):
        return team.run(piece)
    return 0


def _record(step: Step[Run], seconds: float, images: int) -> None:
    """Added to what earlier commands have spent on the step. No result hangs on it, so it fails no run."""
    with suppress(UserError):
        file = timing_file(step.stage, step.runs[0])
        before = stored_timing(file)
        totals = {"seconds": before.get("seconds", 0) + seconds, "images": before.get("images", 0) + images}
        write_document(file, "timing", {"stage": step.stage, "of": step.subject, **totals})
