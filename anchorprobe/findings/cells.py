"""From each cell's per-image results to its row of `results.csv`."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from anchorprobe.findings.columns import of_columns
from anchorprobe.findings.frames import frame_of
from anchorprobe.findings.intervals import Scores
from anchorprobe.study.cells import Cell, Row
from anchorprobe.task.calibration import OF_CONFIDENCE
from anchorprobe.task.task import Stored, Task
from anchorprobe_core.storage.formats import read_arrays

ARM = ["evaluation", "model"]
CELL = [*ARM, "source", "target"]
"""The columns that a cell shares with the same cell at other seeds."""
MARKS = {"target_seen": "ood_seen"} | {name: name for name in ("images_seen", "classes_unmatched", "off_size")}
"""What qualifies a mean or a verdict if it holds for any of its cells, with the cells' column for it."""
Place = tuple[str, str, str]
"""An evaluation, a source and a target."""
Scored = dict[str, dict[Place, Scores]]
"""By model, at all of its seeds."""
KIND = ["task", "metric", "point"]
"""The columns that say what a row's score is."""
OF_CLASSES = ["accuracy", "balanced_accuracy", *OF_CONFIDENCE]
OF_ANY_TASK = ["macro_f1", "auroc", "average_precision", "r2", "mae", "rank_correlation"]
COLUMNS = [
    *(*ARM, "seed", "source", "target", "setting", "n", *OF_CLASSES, "drop", "spread", "severity", "n_unknown_class"),
    *("passes", "probe", "n_train", "draws", "C", "converged", "C_at_edge", "head", "predictions"),
    *("target_seen", "n_seen", "shots", "folds", "n_groups", "score_unseen", "chance", "refits"),
    *(*KIND, "score", *OF_ANY_TASK, "image_size", "off_size", "learning_rate"),
]
"""Of `results.csv`."""
_POOLED = ["relabelled", "bins", "class_names", "class_accuracies", "labels", "curves", "sample"]
"""What only some tasks give."""


def read_cells(cells: list[Cell]) -> pd.DataFrame:
    """A row for each cell. Besides the columns of `results.csv`, it has what is pooled over cells later.

    Those are the `cell` itself, and the task's further measures.
    """
    frame = frame_of(list(map(_row, cells)))
    marks = {
        "ood_seen": frame["target_seen"].astype(bool) & (frame["setting"] == "OOD"),
        "images_seen": frame["n_seen"] > 0,
        "classes_unmatched": frame["n_unknown_class"] > 0,
    }
    return frame.assign(drop=_drops(frame), **marks)


def read_stored(file: Path) -> Stored:
    return read_arrays(file, "predictions")


def by_seeds(cells: Iterable[Cell]) -> dict[tuple[str, Place], list[Cell]]:
    """By model and place."""
    runs = defaultdict(list)
    for cell in cells:
        runs[cell.facts["model"], place_of(cell.facts)].append(cell)
    return runs


def over_seeds(cells: Iterable[Cell]) -> Scored:
    found: Scored = defaultdict(dict)
    for (model, place), seeds in by_seeds(cells).items():
        found[model][place] = scores_of(seeds, seeds[0].task)
    return dict(found)


def scores_of(
    seeds: list[Cell], task: Task, rows: np.ndarray | slice = slice(None), read: Callable[[Path], Stored] = read_stored
) -> Scores:
    """On some `rows`. Only `Scores` of all rows can be narrowed to the unseen ones."""
    cell, images = seeds[0], seeds[0].target.images
    values, weights, biases = zip(*(task.scores(read(one.file), images, rows) for one in seeds), strict=True)
    refits = np.array([task.scores(read(one.refits), images, rows).values for one in seeds if one.refits])
    is_plain = weights[0] is None
    return Scores(
        *(np.stack(values), cell.images.groups[rows]),
        overlap=cell.overlap[rows] if len(cell.overlap) > 1 else cell.overlap,
        pictures=cell.images.origins[rows],
        seen=cell.seen[rows],
        refits=(refits if is_plain else refits.mean(2, keepdims=True)) if _are_whole(refits) else None,
        fitted_share=cell.fitted_share,
        weights=weights[0],
        bias=float(np.mean(biases)),
        scale=task.scale,
        rescore=None if is_plain else partial(scores_of, seeds, task),
    )


def _are_whole(refits: np.ndarray) -> bool:
    return bool(refits.size) and not np.isnan(refits[..., 0]).any()


def place_of(facts: Row) -> Place:
    return facts["evaluation"], facts["source"], facts["target"]


def _row(cell: Cell) -> Row:
    """Few-shot metrics are means over the draws; `C` and `head` are those of the first, and of its first fold."""
    arrays, header = stored = read_stored(cell.file)
    task, images, fits = cell.task, cell.target.images, header["fits"]
    measures = task.measures(stored, images)
    score = unseen = measures[task.metric.name]
    if cell.seen.any():
        unseen = np.nan if cell.seen.all() else float(task.scores(stored, images, ~cell.seen).values.mean())
    columns = measures.pop("columns")
    return {
        **dict.fromkeys([*OF_CLASSES, *OF_ANY_TASK, *_POOLED]),
        **cell.facts,
        **measures,
        **(of_columns(columns, task) if columns else {}),
        "score": score,
        "score_unseen": unseen,
        "spread": float(arrays["spread"].mean()) if "spread" in arrays else None,
        "n_train": fits[0].get("n_train"),
        "draws": len(fits),
        "C": fits[0].get("C"),
        "learning_rate": fits[0].get("learning_rate"),
        "converged": all(fit.get("converged", True) for fit in fits),
        "C_at_edge": any(fit.get("at_edge", False) for fit in fits),
        "cell": cell,
    }


def _drops(cells: pd.DataFrame) -> pd.Series:
    """How much worse an OOD cell's score is than the same head's in distribution, on the labels that both score."""
    head, parts = [*ARM, "seed", "source"], cells.apply(_parts, axis=1).explode()
    rows = cells.loc[parts.index, [*head, "setting"]].assign(label=parts.str[0], score=parts.str[1].astype(float))
    is_id = rows["setting"] == "ID"
    inside = rows.assign(inside=rows["score"].where(is_id)).groupby([*head, "label"])["inside"].transform("mean")
    return (inside - rows["score"]).where(~is_id).groupby(level=0).mean()


def _parts(cell: pd.Series) -> list[tuple[str, float]]:
    """The labels or quantities that its score is the mean over, or else the whole; signed so that more is better."""
    metric = cell["cell"].task.metric
    found = [(row["label"], row[metric.name]) for row in cell["labels"] or () if metric.name in row]
    return [(label, np.nan if own is None else metric.sign * own) for label, own in found or [("", cell["score"])]]
