"""Means over seeds and cells."""

import numpy as np
import pandas as pd

from anchorprobe.findings.cells import ARM, CELL, KIND, MARKS, OF_ANY_TASK, OF_CLASSES, Scored
from anchorprobe.findings.frames import rows_of
from anchorprobe.findings.intervals import Scores, estimate, on_unseen
from anchorprobe.findings.scopes import SCOPE, can_be_averaged, in_scopes, kind_of, main_cells, weighted_places
from anchorprobe.study.cells import Row


def summary(cells: pd.DataFrame, scored: Scored) -> list[Row]:
    """A row for each scope. `_sd` is over seeds, and None for a single one. `half_width` is of the score."""
    others = [*OF_CLASSES[1:], "drop", "spread"]
    cells = cells.astype(dict.fromkeys(["accuracy", "score", "chance", *others, *OF_ANY_TASK], float))
    members = in_scopes(cells.assign(own_source=cells["source"], own_target=cells["target"]))
    scopes = members.groupby(SCOPE, sort=False, dropna=False)
    by_seed = members.groupby([scopes.ngroup(), "seed"])[["accuracy", "score"]].mean().groupby(level=0)
    table = scopes.agg(
        setting=("setting", "first"),
        target_seen=(MARKS["target_seen"], "any"),
        seeds=("seed", "nunique"),
        passes=("passes", "first"),
    )

    def whole_means(names: list[str]) -> pd.DataFrame:
        """A metric that one cell lacks has no mean: that of the other cells would pass for the whole scope's."""
        return scopes[names].mean().where(scopes[names].count().eq(scopes.size(), axis=0))

    table["accuracy"], table["accuracy_sd"] = by_seed["accuracy"].agg(["mean", "std"]).to_numpy().T
    table[others] = whole_means(others)
    for mark, column in MARKS.items():
        table[mark] = scopes[column].any()
    later = scopes[["chance"]].mean()  # New columns go last, so that the others keep their places.
    later[KIND] = scopes[KIND].first()
    later["score"], later["score_sd"] = by_seed["score"].agg(["mean", "std"]).to_numpy().T
    later[OF_ANY_TASK] = whole_means(OF_ANY_TASK)
    names = members[[*ARM, "own_source", "own_target"]].to_numpy()
    own_cells = (
        [scored[model][evaluation, *rest] for evaluation, model, *rest in dict.fromkeys(map(tuple, names[rows]))]
        for rows in members.groupby(scopes.ngroup()).indices.values()
    )
    rows = zip(rows_of(table.reset_index()), own_cells, rows_of(later), strict=True)
    return [row | _intervals(rest["score"], own) | rest for row, own, rest in rows]


def _intervals(score: float | None, cells: list[Scores], weights: list[float] | None = None) -> Row:
    """Of a mean, and of that on its unseen images."""
    whole = estimate(cells, weights)
    if whole is None or score is None:
        return dict.fromkeys(("half_width", "n_groups", "score_unseen", "half_width_unseen", "low", "high"))
    width = whole.half_width()
    row: Row = {"half_width": width, "n_groups": len(whole.pulls), "score_unseen": score, "half_width_unseen": width}
    if any(np.any(cell.seen) for cell in cells):
        unseen = on_unseen(cells, weights)
        row |= {"score_unseen": unseen and unseen.mean, "half_width_unseen": unseen and unseen.half_width()}
    return row | dict(zip(("low", "high"), whole.scale.bounds(score, width), strict=True))


def overall(cells: pd.DataFrame, scored: Scored, datasets: list[str]) -> list[Row]:
    """Each arm's mean over the evaluations, which weigh equally, if each is of its own of the `datasets`."""
    if len(datasets) < 2 or len(set(datasets)) < len(datasets) or not can_be_averaged(cells):
        return []
    rows = []
    for model, own in main_cells(cells).groupby("model", sort=False):
        places, weights = weighted_places(own)
        parts = [scored[model][place] for place in places]
        found = estimate(parts, weights)
        score = found.mean if found else None
        marks = {mark: bool(own[column].any()) for mark, column in MARKS.items()}
        rows.append({"model": model, "score": score, **_intervals(score, parts, weights), **marks, **kind_of(own)})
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
