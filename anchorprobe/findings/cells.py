"""From each cell's per-image results to its row of `results.csv`."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from anchorprobe.findings.calibration import reliability
from anchorprobe.findings.frames import frame_of
from anchorprobe.findings.intervals import PairedCell
from anchorprobe.findings.metrics import METRICS, class_accuracies, summarise
from anchorprobe.findings.relabelling import relabelled_accuracy
from anchorprobe.study.evaluations import Target
from anchorprobe.study.report_inputs import Cell, Row
from anchorprobe_core.storage.formats import read_arrays

ARM = ["evaluation", "model"]
CELL = [*ARM, "source", "target"]
"""The columns that a cell shares with the same cell at other seeds."""
COLUMNS = [
    *(*ARM, "seed", "source", "target", "setting", "n", *METRICS, "drop", "spread", "severity", "n_unknown_class"),
    *("passes", "probe", "n_train", "draws", "C", "converged", "C_at_edge", "head", "predictions"),
    *("target_seen", "n_seen", "shots", "folds"),
]
"""Of `results.csv`, in order."""
MARKS = {"target_seen": "ood_seen", "images_seen": "images_seen", "classes_unmatched": "classes_unmatched"}
"""What qualifies a mean or a verdict if it holds for any of its cells, with the cells' column for it."""
Scored = dict[tuple[str, ...], PairedCell]
"""By the columns `CELL`: what is right and wrong at all seeds."""


def read_cells(cells: list[Cell]) -> pd.DataFrame:
    """A row for each cell. Besides `COLUMNS`, it has what is pooled over cells later.

    Those are `correct` [draws, N], the `origins` and the `overlap` of its images, the reliability `bins`,
    `class_accuracies` in the order of `class_names`, and the `relabelled` accuracy.
    """
    describe = cache(_describe)
    frame = frame_of([_row(cell, describe(cell.target)) for cell in cells])
    marks = {
        "ood_seen": frame["target_seen"].astype(bool) & (frame["setting"] == "OOD"),
        "images_seen": frame["n_seen"] > 0,
        "classes_unmatched": frame["n_unknown_class"] > 0,
    }
    return frame.assign(drop=_drops(frame), **marks)


def over_seeds(cells: pd.DataFrame) -> Scored:
    correct, origins, overlap = (cells[name].to_numpy() for name in ("correct", "origins", "overlap"))
    return {
        cell: PairedCell(np.array(list(correct[rows]), np.int8), origins[rows[0]], overlap[rows[0]])
        for cell, rows in cells.groupby(CELL).indices.items()
    }


class _Described(NamedTuple):
    class_names: np.ndarray
    classes: np.ndarray
    """Each image's place in `class_names` [N]."""


def _describe(target: Target) -> _Described:
    return _Described(*np.unique(target.images.classes.astype(str), return_inverse=True))


def _row(cell: Cell, target: _Described) -> Row:
    """Few-shot metrics are means over the draws; `C` and `head` are those of the first, and of its first fold."""
    arrays, header = read_arrays(cell.file, "predictions")
    fits, correct = header["fits"], arrays["correct"]
    by_draw = {name: values for name, values in arrays.items() if values.ndim == 2}
    shared = {"label": arrays["label"], "class": target.classes}
    draws = [shared | {name: values[draw] for name, values in by_draw.items()} for draw in range(len(fits))]
    return {
        **cell.facts,
        **summarise(draws),
        "spread": float(arrays["spread"].mean()) if "spread" in arrays else None,
        "n_unknown_class": int((arrays["label"] < 0).sum()),
        "n_train": fits[0].get("n_train"),
        "draws": len(fits),
        "C": fits[0].get("C"),
        "converged": all(fit.get("converged", True) for fit in fits),
        "C_at_edge": any(fit.get("at_edge", False) for fit in fits),
        "correct": correct,
        "origins": cell.origins,
        "overlap": cell.overlap,
        "relabelled": relabelled_accuracy(arrays["prediction"][0], target.classes, correct[0]),
        "bins": reliability(arrays["confidence"].ravel(), correct.ravel()),
        "class_names": target.class_names,
        "class_accuracies": class_accuracies(correct.mean(0), target.classes),
    }


def _drops(cells: pd.DataFrame) -> pd.Series:
    """The drop of an OOD cell is the same head's ID accuracy less its own."""
    accuracy, is_id = cells["accuracy"].astype(float), cells["setting"] == "ID"
    heads = cells.assign(inside=accuracy.where(is_id)).groupby([*ARM, "seed", "source"])
    return (heads["inside"].transform("mean") - accuracy).where(~is_id)
