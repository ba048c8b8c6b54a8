"""Doing the plan's units in order. A failed arm is named, and the others go on."""

from collections.abc import Collection
from dataclasses import replace

from anchorprobe.report.replacing import retire_report
from anchorprobe.stages import extraction, pretraining, probing, reporting
from anchorprobe.stages.dry_run import dry_run
from anchorprobe.stages.failures import Failures
from anchorprobe.stages.hardware import announce, computes
from anchorprobe.stages.importing import import_weights
from anchorprobe.stages.team import Team, agreed, others_waiting, together
from anchorprobe.study.plan import STAGES, Stage, Unit, make_plan
from anchorprobe.study.study import Run, Study
from anchorprobe_core.errors import listing
from anchorprobe_core.runtime.ranks import is_main, world_size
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
    with reporting.disowning_old_report(study.experiment.output), together():
        study.open_data()
        plan = _shared_plan(study, runs, stages)
        planned = {unit.stage for unit in plan}
        if computes(plan):
            announce("running", plan, team.size())
        for unit in plan:
            if unit.stage == "import":
                import_weights(study, unit)
        dry_run(study, runs, plan, team.size_for)
        if is_main() and "report" in planned and computes(plan):
            retire_report(study.experiment.output)
        _perform_all(study, plan, ["pretrain", "extract"], team, failures)
        with others_waiting():
            if is_main():
                _perform_all(study, plan, ["probe"], team, failures)
                _conclude(study, runs, stages, planned, failures)
                failures.raise_any()


def perform_unit(study: Study, unit: Unit) -> None:
    """One unit of a plan that was made and tried elsewhere."""
    team, failures = Team(study, world_size(), debug=False), Failures(study.experiment.output, debug=False)
    with together():
        study.open_data()
        if unit.stage == "report":
            reporting.report(study, list(unit.runs), failures)
        else:
            announce("running", [unit], team.size())
            _perform(study, unit, team, failures)
        with others_waiting():
            if is_main():
                failures.raise_any()


def _perform_all(study: Study, plan: list[Unit], stages: Collection[Stage], team: Team, failures: Failures) -> None:
    for unit in plan:
        if unit.stage in stages and (healthy := failures.healthy(unit.runs)):
            _perform(study, replace(unit, runs=healthy), team, failures)


def _conclude(
    study: Study, runs: list[Run], stages: Collection[Stage], planned: set[Stage], failures: Failures
) -> None:
    if not study.evaluations and not {"extract", "probe", "report"}.isdisjoint(stages):
        reporting.explain_absence(study, runs)
    elif "report" in stages:
        if "report" in planned or not reporting.show_finished(study):
            reporting.report(study, runs, failures)
    elif not planned:
        say(f"nothing was left to {listing(stages)}")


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
            worked = probing.probe(study, unit, failures)
    if healthy := failures.healthy(unit.runs):
        subject = replace(unit, runs=healthy).subject
        say(f"{_DONE[unit.stage]} {subject}" if worked else f"{unit.stage} {subject}: found done")
