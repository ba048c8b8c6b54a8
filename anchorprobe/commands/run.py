"""`anchorprobe run`, and its stages one at a time: `import`, `pretrain`, `extract`, `probe`, `measure` and `report`."""

from anchorprobe.running.division import Jobs
from anchorprobe.running.runner import perform
from anchorprobe.steps.plan import STAGES
from anchorprobe.study.study import Study
from anchorprobe_core.errors import UserError


def run(
    study: Study, command: str, model: str | None, seed: int | None, processes: int | None, jobs: Jobs, debug: bool
) -> None:
    stages = [stage for stage in STAGES if command in ("run", stage)]
    if model is not None or seed is not None:
        # A report of one job of an array would overwrite the whole study's.
        stages = [stage for stage in stages if stage != "report"]
    if not stages:
        raise UserError("the report covers every model and seed; leave out --model and --seed")
    perform(study, study.runs(model, seed), stages, processes=processes, jobs=jobs, debug=debug)
