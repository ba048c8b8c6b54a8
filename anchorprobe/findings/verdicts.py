"""Better, worse, or no detectable difference: each arm against the baseline, corrected for the number of tries."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from anchorprobe.findings.cells import CELL
from anchorprobe.findings.intervals import Difference, PairedCell
from anchorprobe.findings.scopes import MEANS, SCOPE, in_scopes
from anchorprobe.study.report_inputs import Row


def verdict(difference: Difference, comparisons: int = 1) -> str:
    if abs(difference.mean) <= difference.half_width(comparisons):
        return "no detectable difference"
    return "better" if difference.mean > 0 else "worse"


def compare(cells: pd.DataFrame, baseline: str) -> list[Row]:
    """A row for each scope of each other arm. The means are one family of comparisons, and the rest another."""
    if not (cells["model"] == baseline).any():
        return []
    found = list(_differences(cells, baseline))
    family_size = Counter(names["scope"] in MEANS for names, _ in found)
    return [names | _judged(difference, family_size[names["scope"] in MEANS]) for names, difference in found]


def _judged(difference: Difference, comparisons: int) -> Row:
    return {
        "difference": difference.mean,
        "half_width": difference.half_width(),
        "corrected_half_width": difference.half_width(comparisons),
        "comparisons": comparisons,
        "seeds": len(difference.by_seed),
        "verdict": verdict(difference, comparisons),
    }


def _differences(cells: pd.DataFrame, baseline: str) -> Iterator[tuple[Row, Difference]]:
    correct = {cell: np.array(list(seeds), np.int8) for cell, seeds in cells.groupby(CELL)["correct"]}
    others = cells[cells["model"] != baseline].drop_duplicates(CELL)
    # Fixed weights have one seed, and a full fit one draw; either is set against each of the other's.
    paired = [
        PairedCell(correct[evaluation, model, source, target] - correct[evaluation, baseline, source, target], origins)
        for evaluation, model, source, target, origins in others[[*CELL, "origins"]].itertuples(index=False)
    ]
    members = in_scopes(others.assign(pair=range(len(paired))))
    for (evaluation, model, scope, source, target), pairs in members.groupby(SCOPE, sort=False, dropna=False)["pair"]:
        names = {"evaluation": evaluation, "model": model, "baseline": baseline, "scope": scope}
        place = {"source": source, "target": target} if scope == "cell" else {"source": None, "target": None}
        yield names | place, Difference.of([paired[pair] for pair in pairs])
