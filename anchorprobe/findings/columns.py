"""What is found of each label or quantity on its own: its metrics, its curves, and a sample of its answers."""

from functools import partial

import numpy as np
import pandas as pd

from anchorprobe.findings.frames import frame_of, rows_of
from anchorprobe.study.cells import Row
from anchorprobe.task.folded import paired_folds
from anchorprobe.task.jackknife import known, levels
from anchorprobe.task.metrics import METRICS
from anchorprobe.task.task import Compared, Task
from anchorprobe.task.values import rank_correlations

GRID = np.linspace(0, 1, 101)
"""The false positive rates and the recalls at which curves are kept."""
_MEASURES = ["n", "positives", "average_precision", "auroc", "macro_f1", "r2", "mae", "rank_correlation"]
_SAMPLED_IMAGES, _SAMPLED_QUANTITIES = 300, 4


def of_columns(compared: Compared, task: Task) -> Row:
    """Of one cell: a row for each of its `labels`, and its `curves` or its `sample`."""
    names, truth, answers, folds = compared
    is_known = known(truth, answers[0])
    found: dict[str, object] = {"label": names, "n": is_known.sum(0)}
    for name in ("average_precision", "auroc") if task.kind == "classes" else task.metrics:
        found[name] = np.array([METRICS[name].by_column(truth, own, folds) for own in answers], float).mean(0)
    if task.kind == "regression":
        found["rank_correlation"] = np.array(rank_correlations(compared), float)
        return {"labels": rows_of(pd.DataFrame(found)), "sample": _sample(compared)}
    found["positives"] = (is_known & (truth == 1)).sum(0)
    curves = [one for own in answers for one in map(partial(_over_folds, folds), truth.T, own.T) if one is not None]
    return {"labels": rows_of(pd.DataFrame(found)), "curves": np.mean(curves, 0) if curves else None}


def _over_folds(folds: np.ndarray, flags: np.ndarray, scores: np.ndarray) -> np.ndarray | None:
    kept = known(flags, scores)
    flags, scores, folds = flags[kept], scores[kept], folds[kept]
    parts = [(_curves(flags[rows], scores[rows]), pairs) for rows, pairs in paired_folds(flags, folds)]
    return np.average([own for own, _ in parts], 0, [pairs for _, pairs in parts]) if parts else None


def _curves(flags: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The true positive rate and the precision [2, GRID]. The areas under them are the AUROC and the AP."""
    _, positives, negatives = levels(flags, scores)
    found, false = positives.cumsum(), negatives.cumsum()
    rates = np.interp(GRID, np.append(0, false / false[-1]), np.append(0, found / found[-1]))
    reached = np.searchsorted(found / found[-1], (GRID - 1e-12).clip(1e-12))
    return np.stack([rates, (found / (found + false))[reached]])


def _sample(compared: Compared) -> list[Row]:
    """From the first draw, at even steps through the images."""
    found = []
    for name, truth, answers in zip(compared.names, compared.truth.T, compared.answers[0].T, strict=True):
        if len(rows := np.flatnonzero(known(truth, answers))):
            rows = rows[np.unique(np.linspace(0, len(rows) - 1, _SAMPLED_IMAGES).astype(int))]
            found.append({"label": name, "true": truth[rows].tolist(), "predicted": answers[rows].tolist()})
    return found[:_SAMPLED_QUANTITIES]


def per_label(cells: pd.DataFrame) -> list[Row]:
    """Each cell's metrics in each column, as a mean over seeds."""
    names = ["evaluation", "model", "source", "target", "setting"]
    rows = [
        dict.fromkeys(_MEASURES) | {name: cell[name] for name in names} | label
        for cell in cells.dropna(subset="labels")[[*names, "labels"]].to_dict("records")
        for label in cell["labels"]
    ]
    if not rows:
        return []
    groups = frame_of(rows).astype(dict.fromkeys(_MEASURES, float)).groupby([*names, "label"], sort=False)
    means = groups[_MEASURES].mean().astype({"n": "Int64", "positives": "Int64"})
    return rows_of(means.rename(columns={"macro_f1": "f1"}).reset_index())


def mean_curves(main: pd.DataFrame) -> list[Row]:
    """Each arm's, over its seeds and the cells of the answer."""
    rows = []
    for (evaluation, model), own in main.dropna(subset="curves").groupby(["evaluation", "model"], sort=False):
        rates, precisions = np.mean(list(own["curves"]), 0).round(5).tolist()
        rows.append({"evaluation": evaluation, "model": model, "roc": rates, "precision": precisions})
    return rows


def samples(main: pd.DataFrame) -> list[Row]:
    """Each arm's, from its first seed and the first cell of the answer."""
    first = main.dropna(subset="sample").drop_duplicates(["evaluation", "model"])
    return [
        {name: cell[name] for name in ("evaluation", "model", "source", "target")} | one
        for cell in first.to_dict("records")
        for one in cell["sample"]
    ]
