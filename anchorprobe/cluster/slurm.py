"""What we ask of SLURM's own commands. submitit would ask `sacct`, which needs a database that not every site has."""

import os
import re
import subprocess
from typing import NamedTuple

from anchorprobe_core.errors import UserError, unknown


class Node(NamedTuple):
    cores: int
    gpus: int


class Queued(NamedTuple):
    id: str
    state: str
    """With the reason, if it waits."""


def nodes_of(partition: str | None) -> list[Node]:
    """Of those partitions, or of the default one."""
    rows = [line.split("|", 2) for line in _ask("sinfo", "--all", "--Node", "--noheader", "--format=%P|%c|%G")]
    names = dict.fromkeys(name.rstrip("*") for name, _, _ in rows)
    wanted = partition.split(",") if partition else [name.rstrip("*") for name, _, _ in rows if name.endswith("*")]
    if strangers := [name for name in wanted if name not in names]:
        raise UserError(unknown("partition", strangers[0], names))
    return [
        Node(int(cores), sum(map(int, re.findall(r"\bgpu:(?:[^:,(]+:)?(\d+)(?=[(,]|$)", resources))))
        for name, cores, resources in rows
        if name.rstrip("*") in (wanted or names)
    ]


def queued_jobs() -> dict[str, Queued]:
    """The user's unfinished jobs, by name."""
    options = ["--all", "--noheader", f"--user={os.getuid()}", "--format=%i|%T|%r|%j"]
    jobs = {}
    for job, state, reason, name in (line.split("|", 3) for line in _ask("squeue", *options) if line.count("|") >= 3):
        jobs[name] = Queued(job, state.lower() + (f": {reason}" if reason != "None" else ""))
    return jobs


def state_of(job: str) -> tuple[str, bool]:
    """The job's state, and whether it has been picked for pre-emption."""
    (line,) = _ask("squeue", "--noheader", "--states=all", f"--jobs={job}", "--Format=State,PreemptTime,Reason")
    state, picked, reason, *_ = line.split()
    return "TIMEOUT" if reason == "TimeLimit" else state, picked[0].isdigit()


def cancel(job: str) -> None:
    _ask("scancel", "--quiet", job)


def requeue(job: str) -> None:
    _ask("scontrol", "requeue", job)


def _ask(*command: str) -> list[str]:
    # A user's own defaults for these commands would filter or reformat the answer.
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("SQUEUE_", "SINFO_"))}
    environment["SLURM_TIME_FORMAT"] = "standard"
    try:
        answer = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment)
    except FileNotFoundError:
        raise UserError(f"SLURM's {command[0]} is not on this machine; `anchorprobe run` needs no scheduler") from None
    if answer.returncode:
        raise UserError(f"{command[0]} failed: {' '.join(answer.stderr.split())}")
    return answer.stdout.splitlines()
