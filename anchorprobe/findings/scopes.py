"""The sets of cells that get a mean and a verdict: all ID, all OOD, each severity, and each cell alone."""

import pandas as pd

from anchorprobe.findings.cells import ARM

SCOPE = [*ARM, "scope", "source", "target"]
"""The columns that name a scope. Source and target are missing unless it is a single cell."""
MEANS = ("mean ID", "mean OOD")


def in_scopes(cells: pd.DataFrame) -> pd.DataFrame:
    """Each row once for every scope that it is in. An arm's means come first, then the rest in the cells' order."""
    cells = cells.assign(arm=cells.groupby(ARM, sort=False).ngroup())
    pooled = cells.assign(source=None, target=None)
    means = pooled.assign(scope=pooled["setting"].map("mean {}".format)).sort_values("scope", kind="stable")
    corrupted = pooled.dropna(subset="severity")
    severities = corrupted.assign(scope=corrupted["severity"].map("severity {}".format))
    rest = pd.concat([severities, cells.assign(scope="cell")]).sort_index(kind="stable")
    return pd.concat([means, rest], ignore_index=True).sort_values("arm", kind="stable")
