"""The sets of cells that get a mean and a verdict: all ID, all OOD, each severity, and each cell alone."""

from collections import Counter
from collections.abc import Iterable

import pandas as pd

from anchorprobe.findings.cells import ARM, KIND, Place
from anchorprobe.study.cells import Row

SCOPE = [*ARM, "scope", "source", "target"]
"""The columns that name a scope. Source and target are missing unless it is a single cell."""
MEANS = ("mean ID", "mean OOD")
_PLACE = ["evaluation", "source", "target"]


def in_scopes(cells: pd.DataFrame) -> pd.DataFrame:
    """Each row once for every scope that it is in. An arm's means come first, then the rest in the cells' order."""
    cells = cells.assign(arm=cells.groupby(ARM, sort=False).ngroup())
    pooled = cells.assign(source=None, target=None)
    means = pooled.assign(scope=pooled["setting"].map("mean {}".format)).sort_values("scope", kind="stable")
    corrupted = pooled.dropna(subset="severity")
    severities = corrupted.assign(scope=corrupted["severity"].map("severity {}".format))
    rest = pd.concat([severities, cells.assign(scope="cell")]).sort_index(kind="stable")
    return pd.concat([means, rest], ignore_index=True).sort_values("arm", kind="stable")


def scopes_of(cells: pd.DataFrame) -> list[tuple[Row, list[Place]]]:
    """Those of one evaluation, which are the same for every arm: the names of each, and its cells."""
    distinct = cells.drop_duplicates(_PLACE)
    members = in_scopes(distinct.assign(place=list(distinct[_PLACE].itertuples(index=False, name=None))))
    return [
        ({name: own[name].iloc[0] for name in ("scope", "source", "target")}, list(own["place"]))
        for _, own in members.groupby(SCOPE, sort=False, dropna=False)
    ]


def main_setting(settings: Iterable[str]) -> str:
    """The one that an evaluation's answer is about."""
    return "OOD" if "OOD" in set(settings) else "ID"


def main_cells(cells: pd.DataFrame) -> pd.DataFrame:
    return cells[cells["setting"] == cells.groupby("evaluation")["setting"].transform(main_setting)]


def weighted_places(cells: pd.DataFrame) -> tuple[list[Place], list[float]]:
    """Evaluations weigh equally, and so do the cells of each. Sorted, so that no order of the config moves a digit."""
    if "score" in cells and cells["score"].notna().any():  # A cell without one takes no weight from its evaluation.
        cells = cells.dropna(subset="score")
    places = sorted(set(cells[_PLACE].itertuples(index=False, name=None)))
    sizes = Counter(evaluation for evaluation, _, _ in places)
    return places, [1 / sizes[evaluation] for evaluation, _, _ in places]


def kind_of(cells: pd.DataFrame) -> Row:
    """Their columns `KIND`. Evaluations with one metric may differ in their task, which is then empty."""
    return {name: cells[name].iloc[0] if cells[name].nunique() == 1 else None for name in KIND}


def can_be_averaged(cells: pd.DataFrame) -> bool:
    """They need one metric, in one unit. Draws are paired across evaluations, so few-shot ones need equally many."""
    return cells["metric"].nunique() == cells["point"].nunique() == 1 and len(set(cells["draws"]) - {1}) < 2
