"""What tables and figures must know of the models and the evaluations, beyond their cells."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from anchorprobe.config.arms import Arm
from anchorprobe.config.pairs import Pairing
from anchorprobe.config.shots import series_of
from anchorprobe.study.data.evaluations import Evaluation
from anchorprobe.study.leaks import Cards
from anchorprobe.study.repeats import kind_of, repeated_evaluations
from anchorprobe.study.sizes import missed_size
from anchorprobe.study.study import Study
from anchorprobe.study.taking_part import absent_from
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.errors import listing


def about_model(arm: Arm, card: ModelCard | None) -> dict[str, Any]:
    """`own_size` is given only if it ran far from that."""
    sizes = {"image_size": card and card.preprocessing.image_size, "own_size": missed_size(card)}
    return {"model": arm.model, "swept": arm.swept, "trained": arm.origin.is_seeded, **sizes}


def pairing_among(study: Study, cards: Cards) -> Pairing:
    absent = {name: list(absent_from(name, cards)) for name in study.data.evaluations}
    return replace(study.experiment.pairing, absent={name: arms for name, arms in absent.items() if arms})


def about_evaluations(study: Study, cards: Cards) -> dict[str, dict[str, Any]]:
    """Of those in which any of the arms takes part. One that `repeats` another has only another kind of head."""
    absent = {name: absent_from(name, cards) for name in study.data.evaluations}
    held = {name: own for name, own in study.data.evaluations.items() if len(absent[name]) < len(cards)}
    repeats = repeated_evaluations(held.values())
    return {
        name: _about(study, own) | {"absent": absent[name], "repeats": repeats.get(name)} for name, own in held.items()
    }


def averaged(evaluations: dict[str, dict[str, Any]]) -> list[str]:
    """Those that a mean over all may take: they have the first one's kind of head, and its models."""
    first = next(iter(evaluations.values()))
    alike = (name for name, about in evaluations.items() if all(about[key] == first[key] for key in ("head", "absent")))
    return [name for name in alike if not evaluations[name]["repeats"]]


def _about(study: Study, evaluation: Evaluation) -> dict[str, Any]:
    every, sources = study.experiment.settings.evaluations, evaluation.sources
    settings = every[evaluation.name]
    datasets = list(dict.fromkeys([settings.dataset, *settings.target_datasets]))
    domains = dict.fromkeys(domain for source in sources for domain in source.domains)
    left_out = {source.name: " + ".join(one for one in domains if one not in source.domains) for source in sources}
    probes = [arm.probes[evaluation.name] for arm in study.experiment.arms.values()]
    sizes = (size for source in sources for size in source.fitted_class_sizes.values())
    return {
        "datasets": datasets,
        **evaluation.task.names,
        "positive": getattr(evaluation.task, "positive", None),
        "subgroups": settings.subgroups,
        "head": kind_of(evaluation),
        "has_source": not sources[0].is_nominal,
        "left_out": left_out if settings.leave_one_out and not sources[0].is_nominal else {},
        "series": series_of(evaluation.name, every),
        "smallest_class": min(sizes) if any(probe.shots for probe in probes) else None,
        "remarks": list(_remarks(study, evaluation, datasets, any(probe.is_fitted for probe in probes))),
    }


def _remarks(study: Study, evaluation: Evaluation, datasets: list[str], is_fitted: bool) -> Iterator[str]:
    """Where it departs from fitting on a train split and scoring a test split."""
    if is_fitted and (folds := evaluation.sources[0].folds):
        yield f"scores are from {folds}-fold cross-validation"
    wholes = [(study.data.manifest(target.dataset), target.domain) for target in evaluation.targets if target.is_whole]
    if any(len(data.splits_of(domain)) > 1 and domain not in data.made_splits for data, domain in wholes):
        yield "all splits are scored together, not the test split alone"
    elif wholes and evaluation.sources[0].is_nominal:
        yield "every image is scored, since none is needed for training"
    if restricted := dict.fromkeys(target.name for target in evaluation.targets if target.restricted):
        yield f"on {listing(restricted, 4)} the head chooses among that domain's classes only"
    for name in datasets:
        if limit := study.experiment.datasets[name].limit_per_class:
            of_what = "" if evaluation.task.kind == "regression" else " of a class"
            yield f"{name} is cut to {limit:,} images{of_what} in each split"
