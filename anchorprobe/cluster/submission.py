"""A job for each step of the plan that has none yet, waiting for the jobs of the steps before it."""

import io
import os
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from itertools import chain
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError

from anchorprobe.cluster import slurm
from anchorprobe.cluster.resources import Options, Resources
from anchorprobe.cluster.task import run_task
from anchorprobe.running.order import Order
from anchorprobe.steps.plan import Plan
from anchorprobe.steps.step import Step
from anchorprobe.study.models.run import Run
from anchorprobe.study.study import Study
from anchorprobe_core.errors import UserError, listing
from anchorprobe_core.runtime.locks import locked
from anchorprobe_core.runtime.starting import PYTHON
from anchorprobe_core.runtime.terminal import say
from anchorprobe_core.storage.atomic import write_file
from anchorprobe_core.storage.hashes import hash_bytes, hash_json

_DEFAULTS: Options = {"requeue": True, "kill-on-invalid-dep": "yes", "signal": "TERM@90"}
"""With SIGTERM in place of submitit's signal, a time limit and a pre-emption look alike, and kill no loader worker."""
_SITE_DEFAULTS = ("account", "qos", "reservation", "constraint")


def log_folder(study: Study) -> Path:
    folder = study.experiment.output.resolve() / "slurm"
    if not str(folder).isprintable() or set(str(folder)) & set("%\\"):
        raise UserError(
            f'SLURM reads "%", "\\" and control characters in "{folder}" as patterns; choose another output'
        )
    return folder


def submit_plans(study: Study, plans: list[Plan], resources: Resources) -> int:
    """Returns how many jobs are new. Nothing records them: a job's name says which step it does."""
    awaited = _in_turn(plans)
    jobs, new = dict[Step[Run], str](), set[Step[Run]]()
    experiment, folder = study.experiment, log_folder(study)
    config = folder / f"config-{hash_bytes(experiment.text)[:12]}.yaml"  # The file may be edited while a job waits.
    with locked(folder):
        write_file(config, experiment.text)
        names = {step: _name(step) for step in awaited}
        queued = _queued(set(names.values()))
        for step, name in names.items():
            old = queued.get(name)
            if old and new.isdisjoint([*step.after, *awaited[step]]):
                jobs[step], note = old.id, f"queued already, {old.state}"
            else:
                if old:  # It would start before the new job that it needs.
                    slurm.cancel(old.id)
                own: Options = {"job-name": name} | _dependency(step, awaited[step], jobs)
                jobs[step] = _submit(study, step, config, _DEFAULTS | resources.options(step) | own)
                note = resources.described(step) + (f", in place of job {old.id}" if old else "")
                new.add(step)
            say(f"job {jobs[step]}: {step.stage} {step.subject} ({note})")
    return len(new)


def _in_turn(plans: list[Plan]) -> dict[Step[Run], Plan]:
    """Each step, with the last steps of the plan before its own. Several plans have one report, after them all."""
    if len(plans) == 1:
        return {step: [] for step in plans[0]}
    awaited: dict[Step[Run], Plan] = {}
    ends: list[Plan] = [[]]
    for *steps, report in plans:
        awaited |= {step: [] if step.after else ends[-1] for step in steps}
        ends.append(list(report.after) or ends[-1])
    runs = tuple(run for plan in plans for run in plan[-1].runs)
    return awaited | {replace(plans[0][-1], runs=runs, after=tuple(dict.fromkeys(chain(*ends)))): []}


def _queued(names: set[str]) -> dict[str, slurm.Queued]:
    """Only once a job has left its nodes does it show whether it was requeued. One that never does is given up."""
    for second in range(120):
        jobs = {name: job for name, job in slurm.queued_jobs().items() if name in names}
        ending = [job.id for job in jobs.values() if job.state.startswith("completing")]
        if not ending:
            break
        if second == 2:
            say(f"waiting for job {listing(ending)} to end")
        time.sleep(1)
    return {name: job for name, job in jobs.items() if job.id not in ending}


def _name(step: Step[Run]) -> str:
    return f"{step.stage}-{hash_json([str(step.study.experiment.checkpoint_dir.resolve()), step.name()])[:12]}"


def _dependency(step: Step[Run], awaited: Plan, jobs: dict[Step[Run], str]) -> Options:
    """Only a failed pretraining cancels what follows it. As in `run`, the other arms and the report go on."""
    before = _ancestors(step) if step.computes else step.after
    conditions = [f"{'afterok' if one.is_vital and step.computes else 'afterany'}:{jobs[one]}" for one in before]
    conditions += [f"afterany:{jobs[one]}" for one in awaited]
    return {"dependency": ",".join(conditions)} if conditions else {}


def _ancestors(step: Step[Run]) -> Iterator[Step[Run]]:
    for one in step.after:
        yield one
        yield from _ancestors(one)


def _submit(study: Study, step: Step[Run], config: Path, options: Options) -> str:
    experiment = study.experiment
    arguments = Order.of(step).arguments(str(config), experiment.overrides)
    caches = [experiment.cache_dir / name for name in ("features", "pixels")]
    stores = [experiment.checkpoint_dir, *caches, experiment.output / "probes"]
    executor = submitit.SlurmExecutor(config.parent, python=shlex.join(PYTHON))
    # Some versions of srun do not take the cores from sbatch.
    srun = ["--kill-on-bad-exit", f"--cpus-per-task={options['cpus-per-task']}"]
    executor.update_parameters(
        time=None, wckey=None, stderr_to_stdout=True, srun_args=srun, additional_parameters=_with_underscores(options)
    )
    try:
        with _outside_any_job(options), redirect_stderr(io.StringIO()):  # The error repeats what it prints.
            return executor.submit(run_task, arguments, stores).job_id
    except FailedJobError as error:
        raise UserError(
            f"SLURM refused to {step.stage} {step.subject}: {' '.join(str(error).split())}. "
            "Any jobs above stay queued, and submitting again adds only the rest"
        ) from error


def _with_underscores(options: Options) -> Options:
    """So that they replace submitit's own."""
    return {name.replace("-", "_"): value for name, value in options.items()}


@contextmanager
def _outside_any_job(options: Options) -> Iterator[None]:
    """Without the variables of a job that we may be running in, and without those that would overrule `options`."""
    names = [
        "SLURM_CONF",
        "SLURM_CONF_SERVER",
        *(f"SBATCH_{name.upper()}" for name in _SITE_DEFAULTS if name not in options),
    ]
    kept = {name: os.environ[name] for name in names if name in os.environ}
    with submitit.helpers.clean_env():
        os.environ.update(kept)
        yield
