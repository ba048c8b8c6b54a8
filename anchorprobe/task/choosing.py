"""An evaluation's task and metric, from its settings and its training labels alone."""

import re
from collections import Counter

import numpy as np

from anchorprobe.config.settings import EvaluationSettings
from anchorprobe.task.classes import Classes
from anchorprobe.task.metrics import METRICS
from anchorprobe.task.task import Task
from anchorprobe.task.values import Labels, Quantities
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.names import in_order, loose, respelt
from anchorprobe_core.errors import UserError, listing, located, unknown

UNEVEN = 0.6
"""From this share of the commonest class on, accuracy says little."""
_TASKS: dict[str, type[Task]] = {task.kind: task for task in (Classes, Labels, Quantities)}
_POSITIVE = ("1", "true", "yes", "positive", "pos")
_NEGATIVE = re.compile(r"normal|healthy|benign|control|uninfected|(no|non|not|without)[ _-].*", re.IGNORECASE)
_OF_CLASSES = ("anomalies", "restrict_classes", "landscape", "positive")


def task_of(kind: str, settings: EvaluationSettings, train: Images, is_training: bool) -> tuple[Task, list[str]]:
    """With what was chosen. Without `is_training`, the images only give the names of the classes."""
    own, is_given = _TASKS[kind], "metric" in settings.model_fields_set
    name = settings.metric if is_given or kind == "classes" else "auto"
    if name not in ("auto", *own.metrics):
        raise UserError(f"metric: the task is {kind}, which has {listing(own.metrics)}, and no {name}")
    if kind == "classes":
        return _of_classes(name, settings, Counter(train.classes), is_training)
    if stray := [key for key in _OF_CLASSES if getattr(settings, key)]:
        raise UserError(f"{stray[0]} is for one class an image, and this task is {kind}")
    metric = METRICS[own.metrics[0] if name == "auto" else name]
    if metric.name != "mae":
        return own(metric), []
    deviations = {name: np.nanstd(values) for name, values in train.targets.items() if not np.isnan(values).all()}
    widest, sizes = max(deviations, key=deviations.__getitem__), list(deviations.values())
    outweighs = f'MAE is the plain mean over the quantities, so "{widest}" outweighs others; R² weighs them alike'
    return own(metric, 0.01 * float(np.mean(sizes))), [outweighs] if max(sizes) > 10 * min(sizes) else []


def _of_classes(
    name: str, settings: EvaluationSettings, sizes: Counter[str], is_training: bool
) -> tuple[Task, list[str]]:
    choices, commonest = [], max(in_order(sizes), key=sizes.__getitem__)
    share = sizes[commonest] / sizes.total()
    is_uneven = is_training and len(sizes) > 1 and share >= UNEVEN
    better = "auroc" if len(sizes) == 2 else "balanced_accuracy"
    why = f'"{commonest}" is {share:.0%} of the training images'
    if name == "auto":
        name = better if is_uneven else "accuracy"
        choices += [f"metric is {name}, since {why}"] if is_uneven else []
    elif is_uneven and "metric" not in settings.model_fields_set:
        choices.append(f"{why}, so accuracy says little; `metric: auto` would take {better}")
    with located("positive"):
        positive = _positive(settings.positive, sizes if is_training else Counter(sizes.keys()))
    if positive and name in ("auroc", "average_precision") and settings.positive is None:
        choices.append(f'the positive class is "{positive}"')
    return Classes(METRICS[name], positive=positive, probabilities=settings.probabilities), choices


def _positive(given: str | None, sizes: Counter[str]) -> str | None:
    """Unless it is given, the one that the names point to, or else the rarer."""
    if given is not None and respelt(given, sizes) not in sizes:
        raise UserError(unknown("class", given, sizes))
    if len(sizes) != 2:
        if given is not None:
            raise UserError(f"it is for two classes; of these {len(sizes):,}, each is set against the rest")
        return None
    names = [name for name in sizes if loose(name) in _POSITIVE] if sizes.keys() != {"1", "2"} else []
    names = names or [name for name in sizes if not _NEGATIVE.fullmatch(name)]
    return respelt(given, sizes) if given else min(reversed(in_order(names or sizes)), key=sizes.__getitem__)
