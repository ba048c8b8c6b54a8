"""Doing the plan. A failed arm is named, and the others go on."""

from collections.abc import Collection

from anchorprobe.report.replacing import retire_report
from anchorprobe.running import closing
from anchorprobe.running.division import Jobs, divide
from anchorprobe.running.doing import do
from anchorprobe.running.failures import Failures, explained
from anchorprobe.running.hardware import announce, cpu_seconds, refuse_long_work_without_gpu
from anchorprobe.running.order import Order
from anchorprobe.running.pool import perform_divided, warm_up
from anchorprobe.running.team import Team, others_waiting, together
from anchorprobe.steps.importing import Importing
from anchorprobe.steps.keeping import keep_defaults
from anchorprobe.steps.plan import STAGES, Plan, computes, dry_run, make_plan, redone
from anchorprobe.steps.pretraining import Pretraining
from anchorprobe.steps.reporting import Reporting
from anchorprobe.steps.step import Step, agreed
from anchorprobe.study.models.run import Run
from anchorprobe.study.study import Study
from anchorprobe_core.errors import UserError, listing
from anchorprobe_core.runtime.ranks import is_main, is_rank, world_size
from anchorprobe_core.runtime.terminal import begin_command, say


def perform(
    study: Study,
    runs: list[Run],
    stages: Collection[str] = STAGES,
    *,
    processes: int | None = None,
    jobs: Jobs = 1,
    debug: bool = False,
) -> None:
    """Do what is left of `stages`, then raise if any run has failed. With `debug`, the first failure is raised."""
    jobs = 1 if jobs == "auto" and is_rank() else jobs
    team, failures = Team(processes, debug, 1 if jobs == "auto" else jobs), Failures(study.experiment.output, debug)
    begin_command()
    with closing.disowning_old_report(study.experiment.output), together():
        study.data.open()
        # Another job may finish a step while the processes look, so only one of them does.
        plan = [order.step(study) for order in agreed(lambda: list(map(Order.of, make_plan(study, runs, stages))))]
        if computes(plan):
            if not debug:
                warm_up(plan, jobs)
            announce("running", plan, team.size(), team.jobs)
        for step in plan:
            if isinstance(step, Importing):
                step.run()
        previews, division = dry_run(runs, plan, team.size_for), None
        if computes(plan):
            refuse_long_work_without_gpu(lambda: cpu_seconds(plan, previews))
            division = divide(runs, plan, previews, jobs, team.size())
        if is_main():
            commit_to(study, plan)
        if division:
            say(str(division))
            perform_divided(plan, division, team, failures)
        in_turn = [] if division else [step for step in plan if step.computes]
        for step in (step for step in in_turn if step.is_shared):
            do(step, team, failures)
        with others_waiting():
            if is_main():
                for step in (step for step in in_turn if not step.is_shared):
                    do(step, team, failures)
                _conclude(study, runs, stages, plan, team, failures)
                failures.raise_any()


def commit_to(study: Study, plan: Plan) -> None:
    """Once `plan` has been tried, and before any of its work."""
    for line in study.experiment.kept:
        say(f"chosen: {line}")
    for line in redone(plan):
        say(f"redone: {line}")
    if computes(plan):
        keep_defaults(study)
        if isinstance(plan[-1], Reporting):
            retire_report(study.experiment.output)


def _conclude(
    study: Study, runs: list[Run], stages: Collection[str], plan: Plan, team: Team, failures: Failures
) -> None:
    if not study.data.evaluations and set(stages) - {Importing.stage, Pretraining.stage}:
        closing.explain_absence(study, runs)
    elif Reporting.stage in stages:
        if plan or not closing.show_finished(study):
            do(Reporting(tuple(runs)), team, failures)
    elif not plan:
        say(f"nothing was left to {listing(stages)}")


def perform_step(step: Step[Run]) -> None:
    """One step of a plan that was made and tried elsewhere."""
    team, failures = Team(world_size(), debug=False), Failures(step.study.experiment.output, debug=False)
    with together():
        step.study.data.open()
        if step.computes:
            announce("running", [step], team.size())
            refuse_long_work_without_gpu(lambda: cpu_seconds([step], dry_run(list(step.runs), [step], team.size_for)))
        do(step, team, failures)
        with others_waiting():
            if is_main():
                failures.raise_any()


def perform_piece(piece: Step[Run]) -> None:
    """One rank's part in what `Team.run` has launched."""
    try:
        with together():
            piece.run()
    except Exception as error:  # The launcher can be handed a line, but not an exception.
        raise UserError(explained(error, piece.study.experiment.output)) from error
