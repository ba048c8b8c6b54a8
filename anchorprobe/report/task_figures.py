"""The figures of a task: ROC and precision-recall curves, and predicted against true values."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from anchorprobe.findings.columns import GRID
from anchorprobe.report.canvas import add_legend, label, look, panels
from anchorprobe.report.tables import Row, distinct, main_means, select

_MOST_MODELS = 8
_CHANCE: Row = {"color": "#9ca3af", "linewidth": 0.8, "linestyle": "--"}


def roc_and_precision(part: Row) -> Figure:
    figure, (roc, precision) = panels(["ROC", "precision and recall"], 3.2, 3.1, 2)
    labels = select(part["per_label"], setting=main_means(part)[0]["setting"])
    shares = [row["positives"] / row["n"] for row in labels if row["auroc"] is not None]
    roc.plot([0, 1], [0, 1], **_CHANCE)
    precision.axhline(float(np.mean(shares)), **_CHANCE)
    lines: dict[str, Artist] = {}
    for index, row in enumerate(part["curves"]):
        style: Row = look(index) | {"linewidth": 1.2, "markevery": (3 * index % 20, 20)}
        (lines[row["model"]],) = roc.plot([0, *GRID], [0, *row["roc"]], **style)
        precision.plot(GRID, row["precision"], **style)
    roc.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="false positive rate", ylabel="true positive rate")
    precision.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="recall", ylabel="precision")
    add_legend(figure, lines)
    return figure


def predicted_against_true(samples: list[Row]) -> Figure:
    """A panel for each quantity and model. Those of one quantity share their axes."""
    models = distinct(samples, "model")[:_MOST_MODELS]
    rows = [row for name in distinct(samples, "label") for row in select(samples, label=name) if row["model"] in models]
    figure, made = panels([row["model"] for row in rows], 2.5, 2.6, len(models) if 1 < len(models) < 4 else 4)
    for panel, row in zip(made, rows, strict=True):
        values = [value for one in select(rows, label=row["label"]) for value in (*one["true"], *one["predicted"])]
        ends = [min(values), max(values)]
        panel.plot(ends, ends, **_CHANCE)
        colour = look(models.index(row["model"]))["color"]
        panel.scatter(row["true"], row["predicted"], 6, colour, alpha=0.5, linewidths=0)
        panel.set(xlabel=f"true {label(row['label'])}", ylabel="predicted")
    return figure
