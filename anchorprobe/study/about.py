"""What tables and figures must know of an evaluation, beyond its cells."""

from collections.abc import Iterator
from typing import Any

from anchorprobe.config.shots import series_of
from anchorprobe.study.data.evaluations import Evaluation
from anchorprobe.study.study import Study
from anchorprobe_core.errors import listing


def about(study: Study, evaluation: Evaluation) -> dict[str, Any]:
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
        "left_out": left_out if settings.leave_one_out else {},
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
    if restricted := dict.fromkeys(target.name for target in evaluation.targets if target.restricted):
        yield f"on {listing(restricted, 4)} the head chooses among that domain's classes only"
    for name in datasets:
        if limit := study.experiment.datasets[name].limit_per_class:
            of_what = "" if evaluation.task.kind == "regression" else " of a class"
            yield f"{name} is cut to {limit:,} images{of_what} in each split"
