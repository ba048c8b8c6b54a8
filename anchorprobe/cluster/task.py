"""What each task of a SLURM job runs: it starts the step's process, and has the job requeued if that is stopped."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

import submitit

from anchorprobe.cluster import slurm
from anchorprobe.running.launcher import TERMINATED, tell, wait_for
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.starting import PYTHON
from anchorprobe_core.runtime.terminal import say


def run_task(arguments: list[str], stores: list[Path]) -> NoReturn:
    """Run `anchorprobe <arguments>`, which keeps its work in subfolders of `stores`."""
    job, before = submitit.JobEnvironment(), _last_write(stores)
    if job.num_tasks > 1:
        submitit.helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False, overwrite=True)
    else:
        os.environ.update(RANK="0", WORLD_SIZE="1")
    os.environ.setdefault("OMP_NUM_THREADS", os.environ["SLURM_CPUS_PER_TASK"])
    status, stopped = wait_for([subprocess.Popen([*PYTHON, "-m", "anchorprobe", *arguments])])
    if not (stopped and status):
        sys.exit(status)
    if job.global_rank:
        sys.exit(0)  # Or srun would kill the first task, which is still saving.
    try:
        _requeue(job.job_id, has_stored=_last_write(stores) != before)
    except UserError as error:
        tell("error", f"{error}; `anchorprobe submit` resumes")
    sys.exit(TERMINATED)


def _requeue(job: str, has_stored: bool) -> None:
    state, is_preempted = slurm.state_of(job)
    if state not in ("RUNNING", "TIMEOUT"):
        return  # SLURM has requeued it already, or someone has cancelled it.
    if not has_stored and not is_preempted:
        raise UserError("the job stored nothing before it was stopped, and might never do; give it more --time")
    say(f"requeueing job {job}")
    slurm.requeue(job)


def _last_write(stores: list[Path]) -> int:
    return max((folder.stat().st_mtime_ns for store in stores for folder in store.glob("[!.]*")), default=0)
