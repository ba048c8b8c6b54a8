"""Saying what the work will run on, and refusing long work on a CPU where a GPU was meant."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from anchorprobe.running.estimate import Estimate
from anchorprobe.steps.plan import Plan
from anchorprobe.steps.step import Stagewise, agreed
from anchorprobe_core.errors import UserError, counted
from anchorprobe_core.runtime.ranks import cores, is_started_alone
from anchorprobe_core.runtime.terminal import say
from feature_cache.settings import FeatureSettings
from pretrain.settings import PretrainSettings

if TYPE_CHECKING:
    from anchorprobe_core.runtime.devices import Device

_LONG_SECONDS = 3600
_NOT_TAKEN = {
    "ACCELERATE_MIXED_PRECISION": ("no", "pretrain.precision and features.precision"),
    "ACCELERATE_DYNAMO_BACKEND": ("no", "pretrain.compile and features.compile"),
    "ACCELERATE_GRADIENT_ACCUMULATION_STEPS": ("1", "pretrain.accumulate"),
}
"""Options of `accelerate launch`, each with its value for "off" and the keys that stand for it."""


def announce(opening: str, plan: Plan, processes: int, jobs: int = 1) -> None:
    """One line with the devices, processes, precisions and workers; and one for each thing that is left unused."""
    from anchorprobe_core.runtime.devices import chosen_device, warn_of_unused_gpu

    passes = [settings for step in plan for settings in step.passes]
    stages: dict[str, list[Stagewise]] = {
        "pretraining": [one for one in passes if isinstance(one, PretrainSettings)],
        "extraction": [plan[0].study.resolved(one) for one in passes if isinstance(one, FeatureSettings)],
    }
    processes = processes if passes else 1
    device = chosen_device(processes=processes)
    parts = [f"{name} {_manner(device, settings, processes * jobs)}" for name, settings in stages.items() if settings]
    where = device.described(processes) + (f" for each of {jobs} jobs" if jobs > 1 else "")
    say("; ".join([f"{opening} on {where}", *parts]))
    for hint in _hints(device, stages["pretraining"], stages["extraction"]):
        say(f"hint: {hint}")
    for warning in _launch_warnings(processes):
        say(f"warning: {warning}")
    warn_of_unused_gpu()


def refuse_long_work_without_gpu(estimate: Callable[[], Estimate]) -> None:
    """If a GPU is there but unusable, and the work would take long on the CPU. Every rank calls this."""
    from anchorprobe_core.runtime.devices import TO_CHOOSE_THE_CPU, why_no_gpu

    def judge() -> None:
        if (cause := why_no_gpu()) and (needed := estimate()).seconds > _LONG_SECONDS:
            raise UserError(
                f"the GPU cannot be used, and on the CPU this would take {needed}. {cause}. "
                f"To run on the CPU anyway, {TO_CHOOSE_THE_CPU}"
            )

    agreed(judge)


def _launch_warnings(processes: int) -> Iterator[str]:
    for variable, (off, keys) in _NOT_TAKEN.items():
        if os.environ.get(variable, off).lower() != off:
            option = variable.removeprefix("ACCELERATE_").lower()
            yield f"accelerate's {option} is not used, since each model may have its own; set {keys}"
    if is_started_alone() and processes == 1:
        import torch

        if "MASTER_ADDR" in os.environ:
            yield (
                "accelerate launch has started one process, and not the number that it was asked for; "
                "give anchorprobe --processes instead"
            )
        if torch.get_num_threads() == 1 < cores():
            yield f"accelerate launch allows one thread; give it --num_cpu_threads_per_process {cores()}"


def _hints(device: "Device", recipes: Sequence[Stagewise], extractions: Sequence[Stagewise]) -> Iterator[str]:
    if not (faster := device.faster_precisions):
        return
    if any(device.precision(recipe.precision) == "fp32" for recipe in recipes):
        yield f"pretraining is in fp32; pretrain.precision: {faster[-1]} is faster on this GPU, and starts new runs"
    if any(settings.precision == "fp32" for settings in extractions):
        choices = " or ".join(faster)
        yield f"extraction is in fp32; features.precision: {choices} is faster on this GPU, and has its own cache"


def _manner(device: "Device", settings: list[Stagewise], processes: int) -> str:
    from anchorprobe_core.runtime.loading import default_workers

    precisions = sorted({device.precision(one.precision) for one in settings})
    *fewer, most = sorted(
        {default_workers(device, processes) if one.workers is None else one.workers for one in settings}
    )
    workers = " or ".join([*map(str, fewer), counted(most, "loader worker")])
    return f"in {' or '.join(precisions)}, with {workers}" + (" each" if processes > 1 else "")
