"""Better, worse, or no detectable difference: each arm against the baseline, corrected for the number of tries.

Only the images that neither arm has seen count.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from anchorprobe.findings.cells import CELL, MARKS, Scored
from anchorprobe.findings.intervals import Difference, PairedCell
from anchorprobe.findings.scopes import MEANS, SCOPE, in_scopes
from anchorprobe.study.report_inputs import Row

OUTCOME = ("difference", "half_width", "corrected_half_width", "comparisons", "seeds", "verdict", "holds_for")
SCORES = ("score_unseen", "baseline_score_unseen")
"""Columns of `comparisons.csv`."""
_FEWEST_GROUPS = 6
"""For a verdict. Between equal models, five groups all favour one of them more often than one time in twenty."""


class _Pair(NamedTuple):
    """One cell of two arms, on the images that neither has seen."""

    gaps: PairedCell
    scores: list[float]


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
        | _judged(pairs, len(others) * scopes[_family(names)], trained[baseline] or trained[names["model"]])
        | marks
        | _scores(pairs)
        for names, pairs, marks in found
    ]


def _family(names: Row) -> tuple[str, str, bool]:
    """One arm's part of it."""
    return names["evaluation"], names["model"], names["scope"] in MEANS


def _extent(difference: Difference, is_trained: bool) -> str:
    if not is_trained:
        return "these weights"
    return "new seeds" if len(difference.by_seed) > 1 else "these runs only"


def _judged(pairs: list[_Pair], comparisons: int, is_trained: bool) -> Row:
    difference = Difference.of([pair.gaps for pair in pairs]) if pairs else None
    if difference is None or difference.groups < _FEWEST_GROUPS:
        return dict.fromkeys(OUTCOME) | {"comparisons": comparisons}
    widths, seeds = (difference.half_width(), difference.half_width(comparisons)), len(difference.by_seed)
    said = verdict(difference, comparisons), _extent(difference, is_trained)
    return dict(zip(OUTCOME, (difference.mean, *widths, comparisons, seeds, *said), strict=True))


def _scores(pairs: list[_Pair]) -> Row:
    """Of both arms, on the images that the verdict is on."""
    means = np.mean([pair.scores for pair in pairs], 0).tolist() if pairs else [None, None]
    return dict(zip(SCORES, means, strict=True))


def _pair(own: PairedCell, base: PairedCell) -> _Pair | None:
    both = own.less(base)
    if (gaps := both.unseen()) is None:
        return None
    return _Pair(gaps, [float(one.differences.mean(where=np.logical_not(both.seen))) for one in (own, base)])


def _differences(cells: pd.DataFrame, scored: Scored, baseline: str) -> Iterator[tuple[Row, list[_Pair], Row]]:
    """Each scope's names, its cells that have unseen images, and the marks that either side has."""
    marked = cells.groupby(CELL)[list(MARKS.values())].any()
    flags = dict(zip(marked.index, marked.to_numpy(), strict=True))
    others = cells[cells["model"] != baseline].drop_duplicates(CELL)
    paired, marks = [], []
    for evaluation, model, source, target in others[CELL].itertuples(index=False):
        own, base = (evaluation, model, source, target), (evaluation, baseline, source, target)
        paired.append(_pair(scored[own], scored[base]))
        marks.append(flags[own] | flags[base])
    members = in_scopes(others.assign(pair=range(len(paired))))
    for (evaluation, model, scope, source, target), pairs in members.groupby(SCOPE, sort=False, dropna=False)["pair"]:
        names = {"evaluation": evaluation, "model": model, "baseline": baseline, "scope": scope}
        place = {"source": source, "target": target} if scope == "cell" else {"source": None, "target": None}
        any_marks = dict(zip(MARKS, np.any([marks[pair] for pair in pairs], 0).tolist(), strict=True))
        yield names | place, list(filter(None, (paired[pair] for pair in pairs))), any_marks
