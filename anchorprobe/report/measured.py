"""The tables and figures of landscapes and inference times."""

import math
from statistics import fmean, stdev

import numpy as np
from matplotlib.figure import Figure

from anchorprobe.findings.landscapes import optimum
from anchorprobe.report.canvas import panels
from anchorprobe.report.tables import (
    Row,
    Table,
    distinct,
    main_means,
    mark_notes,
    marks,
    percent,
    score,
    select,
    unseen,
)
from anchorprobe.report.units import Unit

_ACROSS = 4


def _by_arm(rows: list[Row]) -> dict[str, list[Row]]:
    return {model: select(rows, model=model) for model in distinct(rows, "model")}


def _mean_of(part: Row, model: str, setting: str) -> Row:
    (row,) = select(part["summary"], model=model, scope=f"mean {setting}")
    return row


def _width(seeds: list[Row]) -> str:
    return ("≥ " if any(row["at_edge"] for row in seeds) else "") + f"{fmean(row['width'] for row in seeds):.2f}"


def landscape_table(part: Row) -> Table:
    rows = [
        [
            *(f"mean {setting}" + marks(_mean_of(part, model, setting)), model),
            *(percent(fmean(row["centre"] for row in seeds)), _width(seeds)),
            f"{stdev(row['width'] for row in seeds):.2f}" if len(seeds) > 1 else "n/a",
        ]
        for setting in sorted(distinct(part["landscapes"], "setting"), reverse=True)
        for model, seeds in _by_arm(select(part["landscapes"], setting=setting)).items()
    ]
    caption = (
        "The optimum is the region around the centre that keeps three quarters of its lead over chance. Its width is "
        "the diameter of a disc of that area, as a mean over seeds; ≥ means that it reaches the edge of the plane."
    )
    header = ["scope", "model", "accuracy at the centre", "width", "sd over seeds"]
    return Table(
        "landscape", "Width of the optimum", header, rows, 2, " ".join([caption, *mark_notes(part["summary"])])
    )


def landscapes(part: Row, setting: str) -> Figure:
    """Each arm's mean over seeds, on one colour scale, with its optimum outlined."""
    arms = _by_arm(select(part["landscapes"], setting=setting))
    highest = max(np.max(row["accuracy"]) for seeds in arms.values() for row in seeds) or 1
    across = _ACROSS if len(arms) not in (5, 6, 9) else 3
    figure, made = panels([model + marks(_mean_of(part, model, setting)) for model in arms], 2.1, 2.2, across)
    for panel, seeds in zip(made, arms.values(), strict=True):
        accuracy = np.mean([row["accuracy"] for row in seeds], 0)
        edge = 1 + 1 / (len(accuracy) - 1)  # A square is centred on its point.
        image = panel.imshow(
            100 * accuracy,
            origin="lower",
            extent=(-edge, edge, -edge, edge),
            vmin=0,
            vmax=100 * highest,
            interpolation="none",
        )
        region = optimum(accuracy, seeds[0]["chance"])
        if not region.all():
            panel.contour(region, [0.5], extent=(-1, 1, -1, 1), colors="#d55e00", linewidths=1)
        centre = percent(fmean(row["centre"] for row in seeds))
        panel.set(xticks=(-1, 0, 1), yticks=(-1, 0, 1))
        panel.set_xlabel(f"centre {centre}, width {_width(seeds)}", size=8)
    figure.colorbar(image, ax=made, label=f"mean {setting} accuracy, %", aspect=15 * math.ceil(len(arms) / across))
    return figure


def timed(part: Row) -> list[Row]:
    """Each arm's mean in the setting of the answer, with its milliseconds for an image over the seeds."""
    rows = []
    for row in main_means(part):
        if seeds := select(part["inference"], model=row["model"]):
            times = [one["milliseconds"] for one in seeds]
            found = {"milliseconds": fmean(times), "range": f"{min(times):.3g} to {max(times):.3g}"}
            rows.append(row | found | {key: "; ".join(map(str, distinct(seeds, key))) for key in ("batch", "on")})
    return rows


def inference_table(part: Row) -> Table:
    found, places = timed(part), distinct(part["inference"], "on")
    names, where = ["model"], f"On {places[0]}."
    if len(places) > 1:
        names, where = ["model", "on"], "They were not all timed on the same hardware."
    rows = [
        [
            *(str(row[key]) for key in (*names, "passes", "batch")),
            *(f"{row['milliseconds']:.3g}", row["range"], score(row) + marks(row) + unseen(row)),
        ]
        for row in found
    ]
    header = [*names, "passes", "batch", "ms an image", "over seeds", f"{found[0]['scope']} {Unit.of(part).called}"]
    caption = f"From resized pixels to features, with any search for references; the median of several batches. {where}"
    return Table("inference", "Inference time", header, rows, len(names), " ".join([caption, *mark_notes(found)]))
