"""The plan: the one list of work left, which `check` prints and `run` does.

It is pulled backwards from what was asked for. A report needs per-image results; those that are missing need
features; those need a checkpoint. What nothing missing needs is not looked at, so features may be deleted once they
are scored. Checkpoints may not: the names of everything after them hang on their weights.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from anchorprobe.steps.extraction import Extraction
from anchorprobe.steps.importing import Importing, plan_imports
from anchorprobe.steps.measuring import Measuring
from anchorprobe.steps.pretraining import Pretraining
from anchorprobe.steps.previews import Previews, Processes
from anchorprobe.steps.probing import Probing
from anchorprobe.steps.reporting import Reporting
from anchorprobe.steps.step import Step
from anchorprobe.study.earlier import regrouped, rescaled
from anchorprobe.study.models.run import Run
from anchorprobe.study.models.seeds import require_true_seeds
from anchorprobe.study.study import Study
from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.atomic import free_bytes

STEPS: dict[str, type[Step[Any]]] = {
    kind.stage: kind for kind in (Importing, Pretraining, Extraction, Probing, Measuring, Reporting)
}
"""In their order."""
STAGES = tuple(STEPS)
Plan = list[Step[Run]]


def make_plan(study: Study, runs: list[Run], stages: Collection[str] = STAGES) -> Plan:
    """The steps of `stages` that are not done, each after those that it needs. Imports come with any stage.

    Where a checkpoint does not exist yet, all that follows it is listed, though a shared cache may turn out to hold it.
    """
    study.data.open()
    runs = [run for run in runs if isinstance(run, tuple(STEPS[stage].takes for stage in stages))]
    imports, sharers = plan_imports(runs), defaultdict(list)
    for run in runs:
        with run.blamed():
            sharers[run.sharing()].append(run)
    import_of = {run: step for step in imports for run in step.runs}
    chains = [_chain(own, stages, import_of.get(own[0])) for own in sharers.values()]
    plan: Plan = [*imports, *(step for chain in chains for step in chain)]
    report = Reporting(tuple(runs), tuple([chain[-1] for chain in chains if chain] or imports))
    # Asked for by itself, the report is written again.
    if report.stage in stages and study.data.evaluations and (plan or len(stages) == 1 or _is_left(report.missing)):
        plan.append(report)
    return sorted(plan, key=lambda step: STAGES.index(step.stage))


def _chain(runs: list[Run], stages: Collection[str], first: Importing | None) -> Plan:
    """The steps of one checkpoint's runs. Each waits for the one before it, and the earliest for `first`."""
    chain: Plan = []
    after: tuple[Step[Run], ...] = (first,) if first else ()
    for kind in (kind for stage, kind in STEPS.items() if stage in stages and kind.computes):
        step = kind((), after, everything=Probing.stage not in stages)
        if waiting := [run for run in runs if isinstance(run, kind.takes) and _is_left(partial(step.lacks, run))]:
            chain.append(step.of(waiting))
            after = (chain[-1],)
    return chain


def _is_left(missing: Callable[[], object]) -> bool:
    """Work is also left where it cannot be looked up: for want of a checkpoint, or for a fault that its step names."""
    try:
        return bool(missing())
    except UserError:
        return True


def computes(plan: Plan) -> bool:
    return any(step.computes for step in plan)


def counts_on_stored_features(plan: Plan) -> bool:
    extracted = {run for step in plan if isinstance(step, Extraction) for run in step.runs}
    probed = (run for step in plan if isinstance(step, Probing) for run in step.runs)
    return any(isinstance(run, Extraction.takes) and run not in extracted for run in probed)


def dry_run(runs: list[Run], plan: Plan, processes: Processes) -> Previews:
    """Try the models that `plan` will train or take in, and check every classifier that is to be scored."""
    require_true_seeds(runs)
    previews = Previews(runs, [run for step in plan for run in step.runs if step.stage in run.tried_before], processes)
    _require_room_for_tokens(plan, previews)
    return previews


def _require_room_for_tokens(plan: Plan, previews: Previews) -> None:
    steps = [step for step in plan if isinstance(step, Extraction) and step.has_tokens]
    needed = sum(step.cost(previews).tokens for step in steps)
    if needed and needed > (free := free_bytes(folder := steps[0].study.experiment.cache_dir)):
        raise UserError(
            f"the patch tokens need {needed / 1e9:,.1f} GB, and {folder} has {free / 1e9:,.1f} GB free. Pool them to a "
            "smaller grid with features.grid (7 takes a quarter of a ViT's 14 x 14), or set cache_dir to a larger disk"
        )


def redone(plan: Plan) -> Iterator[str]:
    """Why work that is stored is done again."""
    if computes(plan):
        study = plan[0].study
        for reasons in (regrouped, rescaled):
            yield from reasons(study.experiment, study.beginning.defaults, study.data.manifests)
    for step in plan:
        with suppress(UserError):  # What cannot be looked up has not been done before.
            yield from step.redone()
