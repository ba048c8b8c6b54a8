"""From each cell's per-image results to its row of `results.csv`."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from anchorprobe.findings.frames import frame_of
from anchorprobe.findings.intervals import Scores
from anchorprobe.study.cells import Cell, Row
from anchorprobe_core.storage.formats import read_arrays

ARM = ["evaluation", "model"]
CELL = [*ARM, "source", "target"]
"""The columns that a cell shares with the same cell at other seeds."""
MARKS = {"target_seen": "ood_seen", "images_seen": "images_seen", "classes_unmatched": "classes_unmatched"}
"""What qualifies a mean or a verdict if it holds for any of its cells, with the cells' column for it."""
Place = tuple[str, str, str]
"""An evaluation, a source and a target."""
Scored = dict[str, dict[Place, Scores]]
"""By model: what is right and wrong at all of its seeds."""


def columns_of(metrics: list[str]) -> list[str]:
    """Of `results.csv`, in order."""
    return [
        *(*ARM, "seed", "source", "target", "setting", "n", *metrics, "drop", "spread", "severity", "n_unknown_class"),
        *("passes", "probe", "n_train", "draws", "C", "converged", "C_at_edge", "head", "predictions"),
        *("target_seen", "n_seen", "shots", "folds", "n_groups", "score_unseen", "chance", "refits"),
    ]


def read_cells(cells: list[Cell]) -> pd.DataFrame:
    """A row for each cell. Besides the columns of `results.csv`, it has what is pooled over cells later.

    Those are the `scores` [draws, N], the `cell` itself, and the task's further measures.
    """
    frame = frame_of(list(map(_row, cells)))
    marks = {
        "ood_seen": frame["target_seen"].astype(bool) & (frame["setting"] == "OOD"),
        "images_seen": frame["n_seen"] > 0,
        "classes_unmatched": frame["n_unknown_class"] > 0,
    }
    return frame.assign(drop=_drops(frame), **marks)


def over_seeds(cells: Iterable[Cell], scores: Iterable[np.ndarray]) -> Scored:
    """From each cell's `scores` [draws, N]."""
    runs: dict[tuple[str, Place], list[tuple[Cell, np.ndarray]]] = defaultdict(list)
    for cell, own in zip(cells, scores, strict=True):
        runs[cell.facts["model"], place_of(cell.facts)].append((cell, own))
    found: Scored = defaultdict(dict)
    for (model, place), seeds in runs.items():
        cell, values = seeds[0][0], np.stack([own for _, own in seeds])
        refits = [scores_in(one, one.refits) for one, _ in seeds if one.refits]
        found[model][place] = Scores(
            *(values, cell.images.groups, cell.overlap, cell.images.origins, cell.seen),
            refits=np.stack(refits) if refits else None,
            fitted_share=cell.fitted_share,
        )
    return dict(found)


def place_of(facts: Row) -> Place:
    return facts["evaluation"], facts["source"], facts["target"]


def scores_in(cell: Cell, file: Path) -> np.ndarray:
    return cell.task.scores(read_arrays(file, "predictions")[0])


def _row(cell: Cell) -> Row:
    """Few-shot metrics are means over the draws; `C` and `head` are those of the first, and of its first fold."""
    arrays, header = read_arrays(cell.file, "predictions")
    fits, scores = header["fits"], cell.task.scores(arrays)
    measures = cell.task.measures(arrays, cell.target.images)
    unseen = None if cell.seen.all() else float(scores[:, ~cell.seen].mean())
    return {
        **cell.facts,
        **measures,
        "score_unseen": unseen if cell.seen.any() else measures["accuracy"],
        "spread": float(arrays["spread"].mean()) if "spread" in arrays else None,
        "n_train": fits[0].get("n_train"),
        "draws": len(fits),
        "C": fits[0].get("C"),
        "converged": all(fit.get("converged", True) for fit in fits),
        "C_at_edge": any(fit.get("at_edge", False) for fit in fits),
        "scores": scores,
        "cell": cell,
    }


def _drops(cells: pd.DataFrame) -> pd.Series:
    """The drop of an OOD cell is the same head's ID accuracy less its own."""
    accuracy, is_id = cells["accuracy"].astype(float), cells["setting"] == "ID"
    heads = cells.assign(inside=accuracy.where(is_id)).groupby([*ARM, "seed", "source"])
    return (heads["inside"].transform("mean") - accuracy).where(~is_id)
