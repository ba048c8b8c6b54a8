"""From the options of `submit` to what each step's job asks for."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from anchorprobe.cluster import slurm
from anchorprobe.steps.step import Step
from anchorprobe_core.errors import UserError, counted

_MOST_CORES = 17
"""For a GPU by default: its process and 16 loader workers."""
_CORES_WITHOUT_GPU = 8
_OURS = {
    "partition": "--partition",
    "time": "--time",
    "cpus-per-task": "--cpus",
    "nodes": "--nodes",
    **dict.fromkeys(("gres", "gpus", "gpus-per-node", "gpus-per-task", "ntasks", "ntasks-per-node"), "--gpus"),
    **dict.fromkeys(("job-name", "dependency", "array", "output", "error", "chdir"), ""),
}
"""sbatch's options that `submit` sets itself, with its own option for each."""
Options = dict[str, str | int | bool]
Kind = Step[Any] | type[Step[Any]]


@dataclass(frozen=True)
class Resources:
    partition: str | None
    time: str | None
    nodes: int
    gpus: int
    """On each node."""
    gpu_type: str | None
    cores: int
    """For each process."""
    others: Options
    """Further options of sbatch, for every job."""

    def shape(self, step: Kind) -> tuple[int, int]:
        """Its nodes, and the GPUs on each. A report needs none, but many GPU partitions refuse a job without one."""
        nodes = self.nodes if step.is_vital else 1
        return nodes, self.gpus if step.is_shared else min(self.gpus, 1)

    def processes(self, step: Kind) -> int:
        nodes, gpus = self.shape(step)
        return nodes * max(gpus, 1)

    def options(self, step: Kind) -> Options:
        """Of sbatch."""
        nodes, gpus = self.shape(step)
        gres = ":".join(filter(None, ["gpu", self.gpu_type, str(gpus)])) if gpus else None
        options = {"nodes": nodes, "ntasks-per-node": max(gpus, 1), "cpus-per-task": self.cores, "gres": gres}
        options |= {"partition": self.partition, "time": self.time}
        return {name: value for name, value in options.items() if value} | self.others

    def described(self, step: Kind) -> str:
        nodes, gpus = self.shape(step)
        return ", ".join(
            map(counted, (nodes, nodes * gpus, self.processes(step) * self.cores), ("node", "GPU", "core"))
        )


def resources_for(
    partition: str | None, gpus: str | None, nodes: int, cores: int | None, time: str | None, others: Sequence[str]
) -> Resources:
    """`gpus` is a total, after an optional type, as for sbatch. What is not given follows the partition's nodes."""
    partition = partition or os.environ.get("SBATCH_PARTITION")
    if time is not None and not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", time):
        raise UserError(f'--time is "{time}"; expected minutes, hours:minutes:seconds or days-hours, as for sbatch')
    asked = re.fullmatch(r"(?:([\w.-]+):)?(\d+)", gpus or "0")
    if not asked:
        raise UserError(f'--gpus is "{gpus}"; expected a number, or a type and a number such as a100:8')
    further: Options = dict(map(_option, others))
    machines = slurm.nodes_of(partition)
    most = max((machine.gpus for machine in machines), default=0)
    each, rest = divmod(int(asked[2]), nodes) if gpus else (min(most, 1), 0)
    if rest:
        raise UserError(f"--gpus is the total for a job, and {asked[2]} do not divide among {nodes} nodes")
    if each > most:
        advice = "raise --nodes" if most else "choose another --partition"
        raise UserError(f"that is {each} GPU(s) on a node, and the partition's nodes have at most {most}; {advice}")
    if each:
        usual = min(_MOST_CORES, *(machine.cores // machine.gpus for machine in machines if machine.gpus >= each))
    else:
        usual = min([_CORES_WITHOUT_GPU, *(machine.cores for machine in machines)])
    cores = cores or max(usual, 1)
    # SLURM may accept such a job, and leave it waiting for ever.
    if (fitting := sum(one.gpus >= each and one.cores >= cores * max(each, 1) for one in machines)) < nodes:
        raise UserError(f"that is {nodes} node(s) of {cores * max(each, 1)} core(s), and the partition has {fitting}")
    return Resources(partition, time, nodes, each, asked[1], cores, further)


def _option(text: str) -> tuple[str, str | bool]:
    name, equals, value = text.lstrip("-").partition("=")
    name = name.replace("_", "-")
    if not re.fullmatch(r"[a-z][a-z-]+", name) or not value.isprintable():
        raise UserError(f"--sbatch is {text!r}; expected one of sbatch's long options, such as account=lab")
    if name in _OURS:
        raise UserError(f"submit sets sbatch's {name} itself" + (f"; use {_OURS[name]}" if _OURS[name] else ""))
    return name, value if equals else True
