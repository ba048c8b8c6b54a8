"""Better, worse, or no detectable difference: each arm against the baseline, corrected for the number of tries."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from anchorprobe.findings.cells import CELL, MARKS, Scored
from anchorprobe.findings.intervals import Difference, PairedCell
from anchorprobe.findings.scopes import MEANS, SCOPE, in_scopes
from anchorprobe.study.report_inputs import Row


def verdict(difference: Difference, comparisons: int = 1) -> str:
    if abs(difference.mean) <= difference.half_width(comparisons):
        return "no detectable difference"
    return "better" if difference.mean > 0 else "worse"


def compare(cells: pd.DataFrame, scored: Scored, trained: dict[str, bool]) -> list[Row]:
    """A row for each scope of each arm after the first of `trained`.

    An evaluation's means are one family of comparisons, and the rest of it another. A family counts every arm of the
    config, so that neither another evaluation nor an arm's failure changes a verdict.
    """
    baseline, *others = trained
    if not (cells["model"] == baseline).any():
        return []
    found = list(_differences(cells, scored, baseline))
    scopes = Counter(_family(names) for names, _, _ in found)
    return [
        names
        | _judged(difference, len(others) * scopes[_family(names)])
        | {"holds_for": _extent(difference, trained[baseline] or trained[names["model"]])}
        | marks
        for names, difference, marks in found
    ]


def _family(names: Row) -> tuple[str, str, bool]:
    """One arm's part of it."""
    return names["evaluation"], names["model"], names["scope"] in MEANS


def _extent(difference: Difference, is_trained: bool) -> str:
    if not is_trained:
        return "these weights"
    return "new seeds" if len(difference.by_seed) > 1 else "these runs only"


def _judged(difference: Difference, comparisons: int) -> Row:
    return {
        "difference": difference.mean,
        "half_width": difference.half_width(),
        "corrected_half_width": difference.half_width(comparisons),
        "comparisons": comparisons,
        "seeds": len(difference.by_seed),
        "verdict": verdict(difference, comparisons),
    }


def _differences(cells: pd.DataFrame, scored: Scored, baseline: str) -> Iterator[tuple[Row, Difference, Row]]:
    """With its names, and the marks that either side has."""
    marked = cells.groupby(CELL)[list(MARKS.values())].any()
    flags = dict(zip(marked.index, marked.to_numpy(), strict=True))
    others = cells[cells["model"] != baseline].drop_duplicates(CELL)
    paired, marks = [], []
    for evaluation, model, source, target in others[CELL].itertuples(index=False):
        own, base = (evaluation, model, source, target), (evaluation, baseline, source, target)
        # Fixed weights have one seed, and a full fit one draw; either is set against each of the other's.
        gaps = scored[own].differences - scored[base].differences
        paired.append(PairedCell(gaps, scored[own].origins, np.maximum(scored[own].overlap, scored[base].overlap)))
        marks.append(flags[own] | flags[base])
    members = in_scopes(others.assign(pair=range(len(paired))))
    for (evaluation, model, scope, source, target), pairs in members.groupby(SCOPE, sort=False, dropna=False)["pair"]:
        names = {"evaluation": evaluation, "model": model, "baseline": baseline, "scope": scope}
        place = {"source": source, "target": target} if scope == "cell" else {"source": None, "target": None}
        any_marks = dict(zip(MARKS, np.any([marks[pair] for pair in pairs], 0).tolist(), strict=True))
        yield names | place, Difference.of([paired[pair] for pair in pairs]), any_marks
