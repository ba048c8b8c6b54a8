"""Means over seeds and cells."""

import numpy as np
import pandas as pd

from anchorprobe.findings.cells import ARM, CELL, MARKS, Scored
from anchorprobe.findings.frames import rows_of
from anchorprobe.findings.intervals import Estimate, Scores, bounds, on_unseen
from anchorprobe.findings.scopes import SCOPE, can_be_averaged, in_scopes, main_cells, weighted_places
from anchorprobe.study.cells import Row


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
    chances = scopes["chance"].mean()
    names = members[[*ARM, "own_source", "own_target"]].to_numpy()
    own_cells = (
        [scored[model][evaluation, *rest] for evaluation, model, *rest in dict.fromkeys(map(tuple, names[rows]))]
        for rows in members.groupby(scopes.ngroup()).indices.values()
    )
    rows = zip(rows_of(table.reset_index()), own_cells, chances, strict=True)
    return [row | _intervals(row["accuracy"], own) | {"chance": float(chance)} for row, own, chance in rows]


def _intervals(accuracy: float, cells: list[Scores], weights: list[float] | None = None) -> Row:
    """Of a mean, and of that on its unseen images."""
    whole = Estimate.of(cells, weights)
    width = whole.half_width()
    row: Row = {"half_width": width, "n_groups": len(whole.pulls), "score_unseen": accuracy, "half_width_unseen": width}
    if any(np.any(cell.seen) for cell in cells):
        unseen = on_unseen(cells, weights)
        row |= {"score_unseen": unseen and unseen.mean, "half_width_unseen": unseen and unseen.half_width()}
    return row | dict(zip(("low", "high"), bounds(accuracy, width), strict=True))


def overall(cells: pd.DataFrame, scored: Scored, datasets: list[str]) -> list[Row]:
    """Each arm's mean over the evaluations, which weigh equally, if each is of its own of the `datasets`."""
    if len(datasets) < 2 or len(set(datasets)) < len(datasets) or not can_be_averaged(cells):
        return []
    rows = []
    for model, own in main_cells(cells).groupby("model", sort=False):
        places, weights = weighted_places(own)
        parts = [scored[model][place] for place in places]
        accuracy = float(np.average([part.values.mean() for part in parts], weights=weights))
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
