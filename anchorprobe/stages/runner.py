"""Doing the plan's units in order. A failed arm is named, and the others go on."""

from collections.abc import Collection
from dataclasses import replace

from anchorprobe.stages import extraction, pretraining, probing, reporting
from anchorprobe.stages.dry_run import dry_run
from anchorprobe.stages.failures import Failures
from anchorprobe.stages.importing import import_weights
from anchorprobe.stages.team import Team, agreed
from anchorprobe.study.plan import STAGES, Stage, Unit, make_plan
from anchorprobe.study.study import Run, Study
from anchorprobe_core.runtime.ranks import is_main
from anchorprobe_core.runtime.terminal import say

_DONE = {"pretrain": "pretrained", "extract": "extracted", "probe": "probed"}


def perform(
    study: Study,
    runs: list[Run],
    stages: Collection[Stage] = STAGES,
    *,
    processes: int | None = None,
    debug: bool = False,
) -> None:
    """Do what is left of `stages`, then raise if any run has failed. With `debug`, the first failure is raised."""
    team, failures = Team(study, processes, debug), Failures(study.experiment.output, debug)
    study.open_data()
    plan = _shared_plan(study, runs, stages)
    for unit in plan:
        if unit.stage == "import":
            import_weights(study, unit)
    dry_run(study, runs, plan, team.size)
    for unit in plan:
        if unit.stage in _DONE and (healthy := failures.healthy(unit.runs)):
            _perform(study, replace(unit, runs=healthy), team, failures)
    if not is_main():
        return  # Even after a failure, or the launcher would stop the main process short of its report.
    if "report" in stages and study.evaluations:
        if any(unit.stage == "report" for unit in plan):
            reporting.report(study, runs, failures)
        else:
            reporting.show_finished(study)
    failures.raise_any()


def _shared_plan(study: Study, runs: list[Run], stages: Collection[Stage]) -> list[Unit]:
    """The main process's plan. Another job may finish a unit while the processes look, so only one of them does."""

    def portable_plan() -> list[tuple[Stage, list[int], bool]]:
        place = {run: index for index, run in enumerate(runs)}
        return [(u.stage, [place[run] for run in u.runs], u.everything) for u in make_plan(study, runs, stages)]

    return [
        Unit(stage, tuple(runs[index] for index in places), everything=everything)
        for stage, places, everything in agreed(portable_plan)
    ]


def _perform(study: Study, unit: Unit, team: Team, failures: Failures) -> None:
    match unit.stage:
        case "pretrain":
            worked = pretraining.pretrain(study, unit, team, failures)
        case "extract":
            worked = extraction.extract(study, unit, team, failures)
        case _:
            worked = is_main() and probing.probe(study, unit, failures)
    if healthy := failures.healthy(unit.runs):
        subject = replace(unit, runs=healthy).subject
        say(f"{_DONE[unit.stage]} {subject}" if worked else f"{unit.stage} {subject}: found done")
