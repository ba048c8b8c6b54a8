"""`anchorprobe submit`: what needs the network or can be checked is done here, and the rest by SLURM."""

from importlib.util import find_spec

from anchorprobe.cluster.resources import Resources
from anchorprobe.running.runner import commit_to
from anchorprobe.steps.importing import import_missing
from anchorprobe.steps.keeping import keep_precision
from anchorprobe.steps.plan import computes, counts_on_stored_features, dry_run, make_plan
from anchorprobe.steps.pretraining import Pretraining
from anchorprobe.steps.seeds import later_plans, seeds_called_for
from anchorprobe.study.study import Study
from anchorprobe_core.errors import UserError, counted
from anchorprobe_core.runtime.terminal import say


def submit(study: Study, resources: Resources) -> None:
    if find_spec("submitit") is None:
        raise UserError("submit needs the extra `slurm`; pip install submitit")
    from anchorprobe.cluster.submission import log_folder, submit_plans

    logs, output = log_folder(study), study.experiment.output
    study.data.open()
    import_missing(study.possible_runs())
    study.seed_counts = seeds_called_for(study)
    runs = study.runs()
    plan = make_plan(study, runs)
    has_report = bool(study.data.evaluations)
    if not plan:
        say("nothing is left to do" + (f"; the report is {output / 'report.html'}" if has_report else ""))
        return
    dry_run(runs, plan, lambda _: resources.processes(Pretraining))
    commit_to(study, plan)
    partition = f"partition {resources.partition}" if resources.partition else "the default partition"
    say(
        f"on {partition}, with " + (f"a time limit of {resources.time}" if resources.time else "its default time limit")
    )
    later = later_plans(study) if computes(plan) else []
    if any(map(counts_on_stored_features, [plan, *later])):
        keep_precision(study)  # Or a job's GPU might decide on another than they have.
    count = submit_plans(study, [plan, *later], resources)
    if later:
        say("the jobs of later seeds wait for the verdicts before them, and end at once if they are not needed")
    say(f"submitted {counted(count, 'job')}; their logs are in {logs}")
    if has_report:
        say(f"the report will be {output / 'report.html'}")
