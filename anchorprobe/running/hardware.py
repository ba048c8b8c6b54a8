"""Saying what the work will run on."""

from collections.abc import Iterator, Sequence

from anchorprobe.steps.plan import Plan
from anchorprobe.steps.step import Stagewise
from anchorprobe_core.errors import counted
from anchorprobe_core.runtime.terminal import say
from feature_cache.settings import FeatureSettings
from pretrain.settings import PretrainSettings


def announce(opening: str, plan: Plan, processes: int, jobs: int = 1) -> None:
    """One line with the devices, processes, precisions and workers; and a warning if a GPU is left unused."""
    from anchorprobe_core.runtime.devices import described, why_no_gpu

    passes = [settings for step in plan for settings in step.passes]
    stages: dict[str, list[Stagewise]] = {
        "pretraining": [one for one in passes if isinstance(one, PretrainSettings)],
        "extraction": [one for one in passes if isinstance(one, FeatureSettings)],
    }
    parts = [f"{name} {_manner(settings, processes * jobs)}" for name, settings in stages.items() if settings]
    where = described(processes if parts else 1) + (f" for each of {jobs} jobs" if jobs > 1 else "")
    say("; ".join([f"{opening} on {where}", *parts]))
    for hint in _hints(stages["pretraining"], stages["extraction"]):
        say(f"hint: {hint}")
    if cause := why_no_gpu():
        say(f"warning: a GPU is left unused: {cause}", any_rank=True)


def _hints(recipes: Sequence[Stagewise], extractions: Sequence[Stagewise]) -> Iterator[str]:
    from anchorprobe_core.runtime.devices import chosen_device, chosen_precision, faster_than_fp32

    if (device := chosen_device()).type != "cuda":
        return
    half = faster_than_fp32()
    if any(chosen_precision(recipe.precision, device) == "fp32" for recipe in recipes):
        yield f"pretraining is in fp32; pretrain.precision: {half} is faster on this GPU, and starts new runs"
    if any(settings.precision == "fp32" for settings in extractions):
        choices = "tf32 or bf16" if half == "bf16" else half  # The same GPUs have both.
        yield f"extraction is in fp32; features.precision: {choices} is faster on this GPU, and has its own cache"


def _manner(settings: list[Stagewise], processes: int) -> str:
    from anchorprobe_core.runtime.devices import chosen_device, chosen_precision
    from anchorprobe_core.runtime.loading import default_workers

    device = chosen_device()
    precisions = sorted({chosen_precision(one.precision, device) for one in settings})
    *fewer, most = sorted(
        {default_workers(device, processes) if one.workers is None else one.workers for one in settings}
    )
    workers = " or ".join([*map(str, fewer), counted(most, "loader worker")])
    return f"in {' or '.join(precisions)}, with {workers}" + (" each" if processes > 1 else "")
