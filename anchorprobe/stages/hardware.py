"""Saying what the work will run on."""

from collections.abc import Iterable

from anchorprobe.study.plan import Unit
from anchorprobe_core.errors import listing
from anchorprobe_core.runtime.terminal import say


def computes(plan: list[Unit]) -> bool:
    """Importing weights and reporting need no device."""
    return any(unit.stage in ("pretrain", "extract", "probe") for unit in plan)


def announce(opening: str, plan: list[Unit], processes: int) -> None:
    """One line with the devices, processes, precisions and workers; and a warning if a GPU is left unused."""
    from anchorprobe_core.runtime.devices import chosen_device, chosen_precision, described, why_no_gpu
    from anchorprobe_core.runtime.loading import default_workers

    def uses(name: str, choices: Iterable[tuple[str, int | None]]) -> list[str]:
        chosen = [(chosen_precision(precision, device), usual if own is None else own) for precision, own in choices]
        if not chosen:
            return []
        precisions, workers = (
            listing(sorted(set(column))).replace(", ", " or ") for column in zip(*chosen, strict=True)
        )
        return [f"{name} in {precisions}, with {workers} loader workers{' each' if processes > 1 else ''}"]

    device = chosen_device()
    usual = default_workers(device, processes)
    recipes = [run.arm.recipe for unit in plan if unit.stage == "pretrain" for run in unit.runs if run.arm.recipe]
    extracted = [run.arm for unit in plan if unit.stage == "extract" for run in unit.runs]
    features = [arm.features[evaluation] for arm in extracted for evaluation in arm.probes]
    parts = [
        *uses("pretraining", ((recipe.precision, recipe.workers) for recipe in recipes)),
        *uses("extraction", ((settings.precision, settings.workers) for settings in features)),
    ]
    say("; ".join([f"{opening} on {described(processes if parts else 1)}", *parts]))
    if cause := why_no_gpu():
        say(f"warning: a GPU is left unused: {cause}", any_rank=True)
