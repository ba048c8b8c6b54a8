"""What a unit of the plan will take."""

from typing import Any, NamedTuple

import numpy as np

from anchorprobe.stages.dry_run import Previews
from anchorprobe.study.plan import Unit
from anchorprobe.study.probes import Probe, awaited_files, features_behind, probes_of
from anchorprobe.study.study import Study
from anchorprobe_core.backbones.checkpoint import ModelCard
from feature_cache.missing import missing_work
from feature_cache.request import Request


class Cost(NamedTuple):
    counts: dict[str, int]
    """By the name of what is counted. Empty where there is nothing to count, or it hangs on a download."""
    disk: int = 0
    """In bytes, roughly."""


def cost_of(study: Study, unit: Unit, previews: Previews) -> Cost:
    card = previews.cards[unit.runs[0].arm]
    match unit.stage:
        case "import":
            return Cost({}, _weight_bytes(card))
        case "pretrain":
            return Cost({"steps": _steps_left(study, unit)}, _weight_bytes(card))
        case "extract" if card:
            return _of_extraction(_probes(study, unit, previews), unit)
        case "probe" if card:
            return _of_probing(_probes(study, unit, previews))
    return Cost({})


def _steps_left(study: Study, unit: Unit) -> int:
    from pretrain.state import saved_step

    training = study.training(unit.runs[0])
    if training.finished:
        return 0
    return training.steps - (0 if training.awaits_init else saved_step(training.folder))


def _probes(study: Study, unit: Unit, previews: Previews) -> list[Probe]:
    return [
        probe
        for run in unit.runs
        for probe in probes_of(study, run, None if study.has_checkpoint(run) else previews.stand_ins[run.arm])
    ]


def _of_extraction(probes: list[Probe], unit: Unit) -> Cost:
    families = features_behind(probes, awaited_files(probes, everything=unit.everything))
    works = [work for family in families for work in missing_work(family)]
    counts = {
        "images": sum(len(work.images) for work in works),
        "forward passes": sum(len(work.images) * work.passes for work in works),
    }
    return Cost(counts, sum(len(work.images) * _row_bytes(request) for work in works for request in work.requests))


def _of_probing(probes: list[Probe]) -> Cost:
    heads = {file for probe in probes for file in probe.head_files}
    awaited = awaited_files(probes)
    return Cost({"heads": len(awaited & heads), "scorings": len(awaited - heads)})


def _empty_model(card: ModelCard) -> Any:
    import torch

    from anchorprobe_core.backbones.build import create

    with torch.device("meta"):
        return create(card.model_copy(update={"anchored": False}))


def _weight_bytes(card: ModelCard | None) -> int:
    return sum(parameter.nbytes for parameter in _empty_model(card).parameters()) if card else 0


def _row_bytes(request: Request) -> int:
    """One image's features on disk."""
    net, settings = _empty_model(request.card), request.settings
    width = net.head_hidden_size if settings.pooling == "model" else net.num_features
    width *= settings.last_blocks * len(settings.pooling.split("+"))
    vectors = 1 + 2 * request.passes if request.views else 1
    return vectors * width * np.dtype(settings.storage).itemsize
