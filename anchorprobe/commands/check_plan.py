"""The end of `anchorprobe check`: the work that is left, and the time and the disk that it needs."""

from anchorprobe.report.tables import Table
from anchorprobe.report.terminal import print_table
from anchorprobe.running.division import divide
from anchorprobe.running.estimate import estimate
from anchorprobe.running.hardware import announce, refuse_long_work_without_gpu
from anchorprobe.running.team import Team
from anchorprobe.steps.importing import Importing
from anchorprobe.steps.plan import Plan, computes
from anchorprobe.steps.pretraining import Pretraining
from anchorprobe.steps.previews import Previews
from anchorprobe.steps.step import Cost
from anchorprobe.study.models.run import Run
from anchorprobe.study.study import Study
from anchorprobe_core.errors import UserError, counted, listing
from anchorprobe_core.runtime.terminal import say
from anchorprobe_core.storage.atomic import free_bytes


def show_plan(study: Study, runs: list[Run], plan: Plan, previews: Previews) -> None:
    untried = [arm.name for arm in previews.cards if not previews.knows(arm)]
    previews.guess(runs)
    notes = []
    if computes(plan):
        announce("here, it would run", plan, processes := Team(None, debug=False).size())
        if division := divide(runs, plan, previews, "auto"):
            say(str(division))
        needed = estimate(plan, previews, division, processes)
        try:
            refuse_long_work_without_gpu(lambda: needed)
        except UserError as refusal:
            say(f"warning: here, `run` would stop: {refusal}")
        if any(map(previews.knows, previews.cards)):
            notes.append(f"Here it would take {needed}{', besides downloads' * bool(untried)}.")
    if untried:
        notes.append(
            f"Not tried, since the weights need a download: {listing(untried)}. `anchorprobe import` fetches them."
        )
    if uncounted := [arm.name for arm in previews.cards if not previews.knows(arm)]:
        notes.append(f"Until then, neither the time nor the disk that {listing(uncounted)} will need is known.")
    print_table(_work_left(study, plan, previews, notes))


def _work_left(study: Study, plan: Plan, previews: Previews, last_notes: list[str]) -> Table:
    numbers = {step: str(number) for number, step in enumerate(plan, 1)}
    costs = {step: step.cost(previews) for step in plan}
    rows = [
        [numbers[step], step.stage, step.subject, _worded(costs[step]), listing(map(numbers.get, step.after), 4)]
        for step in plan
    ]
    disk, free = sum(cost.disk for cost in costs.values()), free_bytes(study.experiment.cache_dir)
    notes = [f"Disk still needed: about {disk / 1e6:,.0f} MB, of {free / 1e6:,.0f} MB free."]
    if download := sum(cost.download for cost in costs.values()):
        notes.append(f"Downloads take {download / 1e6:,.0f} MB of that.")
    if tokens := sum(cost.tokens for cost in costs.values()):
        notes.append(f"Patch tokens take {tokens / 1e6:,.0f} MB of that; features.grid would pool them.")
    if (pixels := study.pixels(len(study.runs()) > 1)).budget and any(step.passes for step in plan):
        from anchorprobe_core.runtime.devices import chosen_device

        limit = pixels.feeding(gpu=chosen_device().is_gpu).size_in_words
        notes.append(f"Pixels that models share may take up to {limit} more (pixel_cache_gb), if there is room.")
    if more := len(study.possible_runs()) - len(study.runs()):
        notes.append(f"If comparisons stay undecided, seeds: auto adds up to {counted(more, 'run')}.")
    if any(isinstance(step, Importing | Pretraining) for step in plan):
        notes.append("Stored work of weights that are not here yet cannot be looked up, and is skipped if found.")
    return Table("work", "Work left", ["job", "stage", "of", "work", "after"], rows, 5, " ".join(notes + last_notes))


def _worded(cost: Cost) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in cost.counts.items())
