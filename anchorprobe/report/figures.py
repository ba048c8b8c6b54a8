"""The report's figures."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from anchorprobe.report.tables import Row, distinct, marks, select
from anchorprobe_core.errors import listing
from anchorprobe_core.runtime.terminal import printable

_STYLE = {
    "text.parse_math": False,  # A dollar sign in a name is a dollar sign.
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "anchorprobe",
}
_VERDICTS = {"better": "#0b7a53", "worse": "#c2410c", "no detectable difference": "#6b7280"}
_SETTINGS = {"ID": "#2563eb", "OOD": "#d97706"}
Drawing = Callable[[], Figure]


def render(draw: Drawing) -> dict[str, bytes]:
    """The figure's bytes by file suffix."""
    files = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw()
        for kind, metadata in (("svg", {"Date": None}), ("pdf", {"CreationDate": None})):
            figure.savefig(buffer := io.BytesIO(), format=kind, metadata=metadata)
            files[kind] = buffer.getvalue()
    return files


def _panels(titles: list[str], width: float, height: float, across: int) -> tuple[Figure, list[Axes]]:
    columns = min(across, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = Figure((width * columns, height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(len(titles))]
    for panel, title in zip(panels, titles, strict=True):
        spaced = re.sub(r"(?=\()|(?<=,)", " ", printable(title))  # So that a sweep's name breaks between its parts.
        panel.set_title(textwrap.fill(spaced, int(12 * width), break_on_hyphens=False))
    return figure, panels


def _legend(panel: Axes, lines: dict[str, object]) -> None:
    # Set afterwards, since matplotlib drops a label that starts with an underscore.
    legend = panel.legend(list(lines.values()), ["x"] * len(lines), frameon=False, fontsize=8)  # type: ignore[arg-type]
    for text, label in zip(legend.get_texts(), lines, strict=True):
        text.set_text(printable(label))


def differences(rows: list[Row]) -> Figure:
    models, scopes = distinct(rows, "model"), sorted(distinct(rows, "scope"), key=lambda s: s != "mean OOD")
    figure, panels = _panels(scopes, 4.6, 1.0 + 0.26 * len(models), 2)
    for panel, scope in zip(panels, scopes, strict=True):
        panel.axvline(0, color="black", linewidth=0.8)
        for row in select(rows, scope=scope):
            place, colour = (100 * row["difference"], models.index(row["model"])), _VERDICTS[row["verdict"]]
            panel.errorbar(*place, xerr=100 * row["corrected_half_width"], fmt="o", color=colour, elinewidth=2)
            panel.annotate(marks(row), place, xytext=(4, 3), textcoords="offset points")
        panel.set_yticks(range(len(models)), map(printable, models) if panel is panels[0] else [""] * len(models))
        panel.set(ylim=(len(models) - 0.5, -0.5), xlabel="points against the baseline")
    if single := distinct(select(rows, holds_for="these runs only"), "model"):
        who = "" if single == models else f" of {listing(single, 3)}"
        figure.supxlabel(f"With one seed, the verdicts{printable(who)} hold for these runs only.", size=8)
    return figure


def heat_maps(cells: list[Row]) -> Figure:
    models, sources, targets = (distinct(cells, key) for key in ("model", "source", "target"))
    width = 1.8 + 0.45 * len(targets)
    figure, panels = _panels(models, width, 1.8 + 0.35 * len(sources), max(1, int(14 / width)))
    for panel, model in zip(panels, models, strict=True):
        values = np.full((len(sources), len(targets)), np.nan)  # A source may have no test split of its own.
        for row in select(cells, model=model):
            y, x = sources.index(row["source"]), targets.index(row["target"])
            value = values[y, x] = 100 * row["accuracy"]
            panel.text(
                x, y, f"{value:.1f}{marks(row)}", ha="center", va="center", size=8, color="w" if value > 60 else "k"
            )
        panel.imshow(values, cmap="Blues", vmin=0, vmax=100, aspect="auto")
        panel.set_xticks(range(len(targets)), map(printable, targets), rotation=40, ha="right")
        panel.set_yticks(range(len(sources)), map(printable, sources))
    return figure


def reliability(rows: list[Row]) -> Figure:
    models = distinct(rows, "model")
    figure, panels = _panels(models, 2.5, 2.5, 4)
    for panel, model in zip(panels, models, strict=True):
        panel.plot([0, 1], [0, 1], color="#9ca3af", linewidth=0.8)
        lines: dict[str, object] = {}
        for row in select(rows, model=model):
            count, confident, right = np.array([one for one in row["bins"] if one[0]]).T
            place, colour = (confident / count, right / count), _SETTINGS[row["setting"]]
            (lines[row["setting"]],) = panel.plot(*place, color=colour, linewidth=1)
            panel.scatter(*place, s=4 + 120 * count / count.sum(), color=colour, clip_on=False)
        panel.set(xlim=(0, 1), ylim=(0, 1), xlabel="confidence", ylabel="accuracy")
        _legend(panel, lines)
    return figure


def sweep(rows: list[Row], swept: dict[str, Row]) -> Figure:
    """Accuracy along the last swept key, with a line for each value of the others. Bars are sd over seeds."""
    *others, key = next(iter(swept.values()))
    ticks = list(dict.fromkeys(str(values[key]) for values in swept.values()))
    scopes = distinct(rows, "scope")
    figure, panels = _panels(scopes, 4.6, 3.0, 2)
    for panel, scope in zip(panels, scopes, strict=True):
        series: dict[str, list[tuple[int, float, float]]] = {}
        for row in select(rows, scope=scope):
            values = swept[row["model"]]
            point = (ticks.index(str(values[key])), 100 * row["accuracy"], 100 * (row["accuracy_sd"] or math.nan))
            series.setdefault(", ".join(f"{name}={values[name]}" for name in others), []).append(point)
        lines: dict[str, object] = {
            label: panel.errorbar(*np.transpose(points), marker="o", capsize=2)[0] for label, points in series.items()
        }
        panel.set_xticks(range(len(ticks)), map(printable, ticks))
        panel.set(xlabel=printable(key), ylabel="accuracy, %")
        if others:
            _legend(panel, lines)
    return figure


def training(runs: list[Row]) -> Figure:
    curves = {"loss_unmasked": "loss, unmasked", "loss_masked": "loss, masked", "val_accuracy": "validation accuracy"}
    curves = {key: title for key, title in curves.items() if any(key in r for run in runs for r in run["log"])}
    models = distinct(runs, "model")
    figure, panels = _panels(list(curves.values()), 3.4, max(2.8, 0.8 + 0.19 * len(models)), 3)
    lines: dict[str, object] = {}
    for panel, key in zip(panels, curves, strict=True):
        for run in runs:
            if points := [(record["step"], record[key]) for record in run["log"] if key in record]:
                index = models.index(run["model"])
                style: Row = {"color": f"C{index % 10}", "linestyle": ("-", "--", ":")[index // 10 % 3], "linewidth": 1}
                (lines[run["model"]],) = panel.plot(*np.transpose(points), marker="." * (len(points) < 3), **style)
        panel.set_xlabel("step")
    _legend(panels[0], lines)
    return figure


def drawings(part: Row, models: dict[str, Row]) -> Iterator[tuple[str, str, Drawing]]:
    """The kind, subject and drawing of each figure that one evaluation calls for."""
    if means := [row for row in part["comparisons"] if row["scope"].startswith("mean")]:
        yield "differences", "", partial(differences, means)
    yield "heat-maps", "", partial(heat_maps, select(part["summary"], scope="cell"))
    yield "reliability", "", partial(reliability, part["reliability"])
    for model in distinct((arm for arm in models.values() if arm["swept"]), "model"):
        swept = {name: arm["swept"] for name, arm in models.items() if arm["model"] == model}
        rows = [row for row in part["summary"] if row["model"] in swept and row["scope"].startswith("mean")]
        yield "sweep", model, partial(sweep, rows, swept)
