"""Doing the plan. A failed arm is named, and the others go on."""

from collections.abc import Collection
from functools import partial

from anchorprobe.report.replacing import retire_report
from anchorprobe.running import closing
from anchorprobe.running.division import Jobs, divide
from anchorprobe.running.doing import do
from anchorprobe.running.estimate import estimate
from anchorprobe.running.failures import Failures, explained
from anchorprobe.running.hardware import announce, refuse_long_work_without_gpu
from anchorprobe.running.order import Order
from anchorprobe.running.pool import perform_divided, warm_up
from anchorprobe.running.team import Team, others_waiting, together
from anchorprobe.steps.extraction import Extraction
from anchorprobe.steps.importing import Importing
from anchorprobe.steps.keeping import keep_defaults, keep_precision
from anchorprobe.steps.plan import STAGES, Plan, computes, dry_run, make_plan, redone
from anchorprobe.steps.pretraining import Pretraining
from anchorprobe.steps.reporting import Reporting
from anchorprobe.steps.seeds import seeds_called_for
from anchorprobe.steps.step import Step, agreed
from anchorprobe.study.models.run import Run
from anchorprobe.study.study import Study
from anchorprobe_core.errors import UserError, counted, listing
from anchorprobe_core.runtime.ranks import is_main, is_rank, world_size
from anchorprobe_core.runtime.terminal import begin_command, say

_WORTH_SAYING = 20
"""Seconds."""


def perform(
    study: Study,
    runs: list[Run],
    stages: Collection[str] = STAGES,
    *,
    processes: int | None = None,
    jobs: Jobs = 1,
    debug: bool = False,
) -> None:
    """Do what is left of `stages`, then raise if any run has failed. With `debug`, the first failure is raised.

    If `runs` are all of the study's, `seeds: auto` adds to them.
    """
    jobs = 1 if jobs == "auto" and is_rank() else jobs
    team, failures = Team(processes, debug, 1 if jobs == "auto" else jobs), Failures(study.experiment.output, debug)
    begin_command()
    with closing.disowning_old_report(study.experiment.output), together():
        study.data.open()
        is_whole = runs == study.runs()
        if is_whole:
            _add_seeds(study, failures)
            runs = study.runs()
        plan = _work(study, runs, stages, jobs, team, failures)
        while is_whole and computes(plan) and (added := _add_seeds(study, failures)):
            models, runs = listing(dict.fromkeys(run.arm.name for run in added)), study.runs()
            if not set(STAGES).issubset(stages):
                say(f"still undecided, so {models} need more seeds; repeat the stages before `report`, or use `run`")
                break
            say(f"still undecided, so {counted(len(added), 'run')} with new seeds follow, of {models}")
            _work(study, added, stages, jobs, team, failures)
        with others_waiting():
            if is_main():
                _conclude(study, runs, stages, plan, team, failures)
                failures.raise_any()


def _add_seeds(study: Study, failures: Failures) -> list[Run]:
    """Under `seeds: auto`, give the study those that its stored results call for. Returns the new runs."""
    before = set(study.runs())
    study.seed_counts = agreed(lambda: seeds_called_for(study, {run.arm for run in failures.by_run}))
    return [run for run in study.runs() if run not in before]


def _work(study: Study, runs: list[Run], stages: Collection[str], jobs: Jobs, team: Team, failures: Failures) -> Plan:
    """Do all of the plan for `runs` but its report, and return it."""
    # Another job may finish a step while the processes look, so only one of them does.
    plan = [order.step(study) for order in agreed(lambda: list(map(Order.of, make_plan(study, runs, stages))))]
    if computes(plan):
        if not failures.debug:
            warm_up(plan, jobs)
        announce("running", plan, team.size(), team.jobs)
    for step in plan:
        if isinstance(step, Importing):
            step.run()
    previews, division = dry_run(runs, plan, team.size_for), None
    if computes(plan):
        division = divide(runs, plan, previews, jobs, team.size())
        needed = agreed(partial(estimate, plan, previews, division, team.size()))
        refuse_long_work_without_gpu(lambda: needed)
        if needed.seconds > _WORTH_SAYING:
            say(f"this should take {needed}")
        previews.let_go()
    if is_main():
        commit_to(study, plan)
    if division:
        say(str(division))
        perform_divided(plan, division, team, failures)
    in_turn = [] if division else [step for step in plan if step.computes]
    for step in (step for step in in_turn if step.is_shared):
        do(step, team, failures)
    with others_waiting():
        for step in (step for step in in_turn if is_main() and not step.is_shared):
            do(step, team, failures)
    return plan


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
        if isinstance(step, Extraction):  # Before anything asks, so that it follows any job that came first.
            agreed(partial(keep_precision, step.study))
        _add_seeds(step.study, failures)
        needed = [run for run in step.study.runs() if run in step.runs]
        if not needed:
            return say(f"{step.stage} {step.subject}: not needed: the earlier seeds have settled it, or one has failed")
        step = step.of(needed)
        if step.computes:
            announce("running", [step], team.size())
            refuse_long_work_without_gpu(lambda: estimate([step], dry_run(list(step.runs), [step], team.size_for)))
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
