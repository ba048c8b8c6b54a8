"""Each model's score in each subgroup, and in the worst one. Like a verdict, it is on the unseen images."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

import numpy as np

from anchorprobe.findings.cells import by_seeds, read_stored, scores_of
from anchorprobe.findings.intervals import Estimate, Scores, estimate, worst_of
from anchorprobe.study.cells import Cell, Row

WORST = "worst"
"""In place of a subgroup's name."""
_FIGURES = ("n", "n_groups", "score", "half_width", "low", "high", "which", "worst_of_each_run")


def subgroup_rows(cells: list[Cell]) -> list[Row]:
    """For each evaluation, model and setting. A subgroup's score is the mean over the cells that have it."""
    arms: dict[tuple[str, str, str], list[Cell]] = defaultdict(list)
    for cell in cells:
        if cell.subgroups is not None:
            arms[cell.facts["evaluation"], cell.facts["model"], cell.facts["setting"]].append(cell)
    return [
        {"evaluation": evaluation, "model": model, "setting": setting, "subgroup": name}
        | own[0].subgroup_task.names
        | dict.fromkeys(_FIGURES)
        | figures
        for (evaluation, model, setting), own in arms.items()
        for name, figures in _of_arm(own)
    ]


def _of_arm(cells: list[Cell]) -> Iterator[tuple[str, Row]]:
    scored: dict[str, list[Scores]] = defaultdict(list)
    sizes: dict[str, dict[str, int]] = defaultdict(dict)
    for (_, (_, _, target)), seeds in by_seeds(cells).items():
        read, names = cache(read_stored), seeds[0].subgroups
        assert names is not None
        for name in filter(None, set(names)):
            rows = (names == name) & ~seeds[0].seen
            scored[name] += [scores_of(seeds, seeds[0].subgroup_task, rows, read)] if rows.any() else []
            sizes[name][target] = int(rows.sum())
    defined: dict[str, Estimate] = {}
    for name in sorted(scored):
        row: Row = {"n": sum(sizes[name].values())}
        if found := estimate(scored[name]):
            defined[name], (low, high) = found, found.scale.bounds(found.mean, found.half_width())
            row |= {"n_groups": len(found.pulls), "score": found.mean, "half_width": found.half_width()}
            row |= {"low": low, "high": high}
        yield name, row
    if defined:
        place, low, high = worst_of(list(defined.values()))
        name, worst = list(defined.items())[place]
        sign = worst.scale.metric.sign
        each_run = sign * np.min([sign * one.means for one in defined.values()], 0).mean()
        row = {"n": sum(sizes[name].values()), "n_groups": len(worst.pulls), "score": worst.mean, "which": name}
        yield WORST, row | {"low": low, "high": high, "worst_of_each_run": float(each_run)}
