"""Warnings that only the results can give: of the heads, of the classes' names, and of undefined metrics."""

from collections.abc import Callable, Iterator

import pandas as pd

from anchorprobe.study.cells import Row
from anchorprobe.task.metrics import METRICS
from anchorprobe_core.errors import listing
from probe.method import kinds

_TROUBLES: dict[str, Callable[[Row], bool]] = {
    "the solver has not converged (raise probe.max_iter)": lambda cell: not cell["converged"],
    "the best C lies at the end of the widest grid": lambda cell: cell["C_at_edge"],
    "the pretrained classifier lacks classes of a target, which count as wrong": (
        lambda cell: kinds()[cell["probe"]].is_classifier and cell["n_unknown_class"] > 0
    ),
}


def head_warnings(cells: list[Row]) -> list[str]:
    found = []
    for text, has in _TROUBLES.items():
        if heads := dict.fromkeys("{model} on {source} in {evaluation}".format(**cell) for cell in cells if has(cell)):
            found.append(f"{text}: {listing(heads)}")
    return found


def naming_warnings(cells: pd.DataFrame) -> list[str]:
    found = []
    for (evaluation, target), own in cells.dropna(subset="relabelled").groupby(["evaluation", "target"], sort=False):
        cell = own.iloc[0]
        found.append(
            f'evaluation "{evaluation}": the classes of {target} may be named or numbered unlike the head\'s: '
            f"swapping their names would take {cell['model']} on {cell['source']} from "
            f"{cell['accuracy']:.0%} to {cell['relabelled']:.0%}"
        )
    return found


def undefined_warnings(cells: list[Row], labels: list[Row], subgroups: list[Row]) -> Iterator[str]:
    for evaluation, name in dict.fromkeys((cell["evaluation"], cell["metric"]) for cell in cells):
        metric = METRICS[name]
        own = [cell for cell in cells if cell["evaluation"] == evaluation]
        each = ", in each fold" if metric.is_of_order and own[0]["folds"] else ""
        start = f'evaluation "{evaluation}": {metric.called} is undefined where {metric.undefined_if}{each}, so'
        if empty := dict.fromkeys(cell["target"] for cell in own if cell["score"] is None):
            yield f"{start} these have no score, and are left out of the means: {listing(empty)}"
        column = "f1" if name == "macro_f1" else name
        lacking = dict.fromkeys(
            f"{row['label']} in {row['target']}"
            for row in labels
            if row["evaluation"] == evaluation and row["target"] not in empty and row.get(column, 0) is None
        )
        if lacking and (own[0]["task"] != "classes" or not metric.of_classes):
            folds = ". No head can be scored on a label whose positives all lie in one fold"
            yield f"{start} its mean leaves out {listing(lacking)}" + (folds if own[0]["folds"] else "")
        rows = (row for row in subgroups if row["evaluation"] == evaluation and row["score"] is None and row["n"])
        if without := dict.fromkeys(f'"{row["subgroup"]}"' for row in rows):
            yield f"{start} these subgroups have no score, and cannot be the worst: {listing(without, 4)}"
