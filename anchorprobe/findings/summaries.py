"""Means over seeds and cells."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from anchorprobe.findings.cells import ARM, CELL, MARKS, Scored
from anchorprobe.findings.frames import rows_of
from anchorprobe.findings.intervals import PairedCell, accuracy_half_width
from anchorprobe.findings.scopes import SCOPE, in_scopes
from anchorprobe.study.report_inputs import Row


def summary(cells: pd.DataFrame, scored: Scored, metrics: list[str]) -> list[Row]:
    """A row for each scope. `accuracy_sd` is over seeds, and None for a single one. `half_width` is of the accuracy."""
    others = [*(name for name in metrics if name != "accuracy"), "drop", "spread"]
    cells = cells.astype(dict.fromkeys(["accuracy", *others], float))
    members = in_scopes(cells.assign(own_source=cells["source"], own_target=cells["target"]))
    scopes = members.groupby(SCOPE, sort=False, dropna=False)
    by_seed = members.groupby([scopes.ngroup(), "seed"])["accuracy"].mean().groupby(level=0)
    table = scopes.agg(
        setting=("setting", "first"),
        target_seen=(MARKS["target_seen"], "any"),
        seeds=("seed", "nunique"),
        passes=("passes", "first"),
    )
    table["accuracy"] = by_seed.mean().to_numpy()
    table["accuracy_sd"] = by_seed.std(ddof=1).to_numpy()
    # A metric that one cell lacks has no mean: that of the other cells would pass for the whole scope's.
    is_whole = scopes[others].count().eq(scopes.size(), axis=0)
    table[others] = scopes[others].mean().where(is_whole)
    for mark, column in MARKS.items():  # New columns go last, so that the others keep their places.
        table[mark] = scopes[column].any()
    names = members[[*ARM, "own_source", "own_target"]].to_numpy()
    own_cells = (
        [scored[cell] for cell in dict.fromkeys(map(tuple, names[rows]))]
        for rows in members.groupby(scopes.ngroup()).indices.values()
    )
    rows = zip(rows_of(table.reset_index()), own_cells, strict=True)
    return [row | _intervals(row["accuracy"], own, [1 / len(own)] * len(own)) for row, own in rows]


def _intervals(accuracy: float, cells: list[PairedCell], weights: list[float]) -> Row:
    """Of a mean, and of that on its unseen images. A cell without any is left out of the second."""
    width, groups = accuracy_half_width(cells, weights), len(np.unique(np.concatenate([one.groups for one in cells])))
    row = {"half_width": width, "n_groups": groups, "score_unseen": accuracy, "half_width_unseen": width}
    if not any(np.any(cell.seen) for cell in cells):
        return row
    left = [(rest, weight) for cell, weight in zip(cells, weights, strict=True) if (rest := cell.unseen())]
    if not left:
        return row | {"score_unseen": None, "half_width_unseen": None}
    total = sum(weight for _, weight in left)
    cells, weights = [rest for rest, _ in left], [weight / total for _, weight in left]
    return row | {"score_unseen": _mean(cells, weights), "half_width_unseen": accuracy_half_width(cells, weights)}


def _mean(cells: list[PairedCell], weights: list[float]) -> float:
    return float(np.dot(weights, [cell.differences.mean() for cell in cells]))


def main_setting(settings: Iterable[str]) -> str:
    """The one that an evaluation's answer is about."""
    return "OOD" if "OOD" in set(settings) else "ID"


def overall(cells: pd.DataFrame, scored: Scored, datasets: list[str]) -> list[Row]:
    """Each arm's mean over the evaluations, which weigh equally, if each is of its own of the `datasets`."""
    if len(datasets) < 2 or len(set(datasets)) < len(datasets) or len(set(cells["draws"]) - {1}) > 1:
        return []
    main = cells[cells["setting"] == cells.groupby("evaluation")["setting"].transform(main_setting)]
    rows = []
    for model, own in main.groupby("model", sort=False):
        distinct = own.drop_duplicates(CELL)
        weights = (1 / len(datasets) / distinct.groupby("evaluation")["model"].transform("size")).tolist()
        parts = [scored[cell] for cell in distinct[CELL].itertuples(index=False, name=None)]
        accuracy = _mean(parts, weights)
        marks = {mark: bool(own[column].any()) for mark, column in MARKS.items()}
        rows.append({"model": model, "accuracy": accuracy, **_intervals(accuracy, parts, weights), **marks})
    return rows


def pooled_reliability(cells: pd.DataFrame) -> list[Row]:
    """Each arm's bins, summed over its seeds and its ID cells, and again over its OOD cells."""
    keys = [*ARM, "setting"]
    return [
        dict(zip(keys, key, strict=True), bins=np.sum(list(bins), 0).tolist())
        for key, bins in cells.groupby(keys, sort=False)["bins"]
    ]


def per_class(cells: pd.DataFrame) -> list[Row]:
    """Each cell's accuracy on each class, as a mean over seeds."""
    rows = []
    for key, seeds in cells[[*CELL, "class_names", "class_accuracies"]].groupby(CELL, sort=False):
        names, means = seeds["class_names"].iloc[0], np.mean(list(seeds["class_accuracies"]), 0)
        accuracy = dict(zip(names.tolist(), means.tolist(), strict=True))
        rows.append(dict(zip(CELL, key, strict=True), accuracy=accuracy))
    return rows
