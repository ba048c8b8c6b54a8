"""Each model against the baseline."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from anchorprobe.tasks import Task
from probe.comparison import Difference, PairedCell

Row = dict[str, Any]
MEANS = ("mean ID", "mean OOD")


class Outcomes(NamedTuple):
    """One arm's right and wrong answers: for each (source, target), flags [draws, images] for each seed."""

    name: str
    cells: dict[tuple[str, str], list[np.ndarray]]


def scopes(task: Task) -> dict[tuple[str, str | None, str | None], list[tuple[str, str]]]:
    """The cells behind each (scope, source, target) that gets a verdict."""
    found: dict[tuple[str, str | None, str | None], list[tuple[str, str]]] = {(mean, None, None): [] for mean in MEANS}
    for source in task.sources:
        for target in task.targets:
            cell = source.name, target.name
            found[f"mean {target.setting(source)}", None, None].append(cell)
            if target.severity:
                found.setdefault((f"severity {target.severity}", None, None), []).append(cell)
            found["cell", *cell] = [cell]
    return {scope: cells for scope, cells in found.items() if cells}


def _differences(task: Task, baseline: Outcomes, model: Outcomes) -> Iterator[tuple[Row, Difference]]:
    origins = {t.name: np.array([int(o[:15], 16) for o in t.images.origins.tolist()]) for t in task.targets}
    # Fixed weights have one seed, and a full fit one draw; either is set against each of the other's.
    paired = {
        cell: PairedCell(np.array(flags, np.int8) - np.array(baseline.cells[cell], np.int8), origins[cell[1]])
        for cell, flags in model.cells.items()
    }
    for (scope, source, target), cells in scopes(task).items():
        row = {"evaluation": task.name, "model": model.name, "baseline": baseline.name}
        yield (row | {"scope": scope, "source": source, "target": target}, Difference.of([paired[c] for c in cells]))


def compare(outcomes: dict[Task, list[Outcomes]]) -> list[Row]:
    """The first arm is the baseline. The headline means are one family of comparisons, and the rest another."""
    found = [
        pair
        for task, (baseline, *models) in outcomes.items()
        for m in models
        for pair in _differences(task, baseline, m)
    ]
    family_size = Counter(row["scope"] in MEANS for row, _ in found)
    for row, difference in found:
        size = family_size[row["scope"] in MEANS]
        row |= {
            "difference": difference.mean,
            "half_width": difference.half_width(),
            "corrected_half_width": difference.half_width(size),
            "comparisons": size,
            "seeds": len(difference.by_seed),
            "verdict": difference.verdict(size),
        }
    return [row for row, _ in found]
