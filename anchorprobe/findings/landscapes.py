"""Accuracy over a plane of weights, and how wide its optimum is."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

import numpy as np
from scipy import ndimage

from anchorprobe.study.cells import Row
from anchorprobe_core.errors import listing

_KEPT = 0.75
"""Nearer the top, a peak falls between the points of the grid; at half height, a broad one runs off the plane."""
_FINE = 401
_ROUNDING = 0.001
"""Another batch rounds otherwise, which in 16 bits turns a few near ties."""
_NAMES = ("evaluation", "model", "seed", "setting")


def optimum(accuracy: np.ndarray, chance: float) -> np.ndarray:
    """Flags [401, 401] of the region around the centre that keeps its share of the lead over chance."""
    fine, middle = ndimage.zoom(accuracy, _FINE / len(accuracy), order=3, mode="nearest"), _FINE // 2
    centre = fine[middle, middle]
    regions, _ = ndimage.label(fine >= centre - (1 - _KEPT) * max(0, centre - chance) - 1e-12)
    return regions == regions[middle, middle]


def width_of(accuracy: np.ndarray, chance: float) -> Row:
    """The diameter of a disc with the optimum's area; `at_edge` if the plane, of side 2, cuts it short."""
    region = optimum(accuracy, chance)
    at_edge = region.sum() > region[1:-1, 1:-1].sum()
    return {"width": float(4 * np.sqrt(region.mean() / np.pi)), "at_edge": bool(at_edge)}


def _by_run_and_setting(cells: list[Row]) -> dict[tuple[object, ...], list[Row]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[tuple(cell[name] for name in _NAMES)].append(cell)
    return groups


def landscape_rows(cells: list[Row]) -> list[Row]:
    """A row for each run and setting, whose cells weigh equally, as in a mean accuracy."""
    rows = []
    for names, own in _by_run_and_setting(cells).items():
        accuracy = np.mean([np.array(cell["correct"]) / cell["images"] for cell in own], 0)
        chance, middle = fmean(1 / cell["classes"] for cell in own), len(accuracy) // 2
        found = {"centre": float(accuracy[middle, middle]), "chance": chance, **width_of(accuracy, chance)}
        rows.append(dict(zip(_NAMES, names, strict=True)) | found | {"accuracy": accuracy.tolist()})
    return rows


def landscape_warnings(landscapes: list[Row], cells: list[Row]) -> Iterator[str]:
    """The centre is computed like any other point, so it checks them all against the reported accuracy."""
    reported, narrow = _by_run_and_setting(cells), defaultdict(list)
    for row in landscapes:
        accuracy = fmean(cell["accuracy"] for cell in reported[tuple(row[name] for name in _NAMES)])
        if abs(row["centre"] - accuracy) > _ROUNDING:
            yield (
                f'evaluation "{row["evaluation"]}": the {row["setting"]} landscape of {row["model"]}, seed '
                f"{row['seed']}, has {row['centre']:.2%} at its centre, where the reported accuracy is {accuracy:.2%}"
            )
        step = 2 / (len(row["accuracy"]) - 1)
        if row["width"] < 2 * step:
            narrow[row["evaluation"]].append(row["model"])
    for evaluation, models in narrow.items():
        yield (
            f'evaluation "{evaluation}": the optimum of {listing(dict.fromkeys(models))} is under two steps of the '
            "grid wide, so its width is rough; raise landscape.points"
        )
