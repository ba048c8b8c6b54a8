"""Saying what the work will run on."""

from anchorprobe.study.plan import Unit
from anchorprobe_core.errors import counted
from anchorprobe_core.runtime.terminal import say
from feature_cache.settings import FeatureSettings
from pretrain.settings import PretrainSettings


def computes(plan: list[Unit]) -> bool:
    """Importing weights and reporting need no device."""
    return any(unit.stage in ("pretrain", "extract", "probe") for unit in plan)


def announce(opening: str, plan: list[Unit], processes: int) -> None:
    """One line with the devices, processes, precisions and workers; and a warning if a GPU is left unused."""
    from anchorprobe_core.runtime.devices import described, why_no_gpu

    trained = [run.arm for unit in plan if unit.stage == "pretrain" for run in unit.runs]
    extracted = [run.arm for unit in plan if unit.stage == "extract" for run in unit.runs]
    stages: dict[str, list[PretrainSettings | FeatureSettings]] = {
        "pretraining": [arm.recipe for arm in trained if arm.recipe],
        "extraction": [arm.features[evaluation] for arm in extracted for evaluation in arm.probes],
    }
    parts = [f"{name} {_manner(settings, processes)}" for name, settings in stages.items() if settings]
    say("; ".join([f"{opening} on {described(processes if parts else 1)}", *parts]))
    if cause := why_no_gpu():
        say(f"warning: a GPU is left unused: {cause}", any_rank=True)


def _manner(settings: list[PretrainSettings | FeatureSettings], processes: int) -> str:
    from anchorprobe_core.runtime.devices import chosen_device, chosen_precision
    from anchorprobe_core.runtime.loading import default_workers

    device = chosen_device()
    precisions = sorted({chosen_precision(one.precision, device) for one in settings})
    *fewer, most = sorted(
        {default_workers(device, processes) if one.workers is None else one.workers for one in settings}
    )
    workers = " or ".join([*map(str, fewer), counted(most, "loader worker")])
    return f"in {' or '.join(precisions)}, with {workers}" + (" each" if processes > 1 else "")
