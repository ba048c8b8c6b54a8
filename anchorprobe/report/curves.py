"""The score against a quantity: shots, severity, a swept key, cost, or the ID score. Bars are 95% intervals."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from anchorprobe.report.canvas import Drawing, add_legend, label, look, panels
from anchorprobe.report.tables import Row, distinct, marks, select
from anchorprobe.report.units import Unit

_TITLES = {"mean OOD": "out of distribution", "mean ID": "in distribution"}
_MAX_BARS = 12
"""More lines than this would hide each other behind their bars, which are then faint."""
_MAX_LEVELS = 6


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _axis(panel: Axes, key: str, values: list[Any]) -> dict[str, float]:
    """Set the ticks, and give each value's place by its text. Numbers are to scale, and anything else evenly spaced."""
    unset = "all" if key in ("shots", "reference_set_size") else "null"
    ticks = {unset if value is None else str(value): value for value in values}
    # Layers count from either end, so -1 does not lie before 0.
    if not all(map(_is_number, values)) or (key == "layer" and min(values) < 0 <= max(values)):
        places = list(map(float, range(len(ticks))))
    else:
        places = list(ticks.values())
        if min(places) > 0 and max(places) >= 16 * min(places):
            panel.set_xscale("log")
            panel.minorticks_off()
    is_crowded = sum(len(text) + 2 for text in ticks) > 40
    slant: Row = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    panel.set_xticks(places, map(label, ticks), **slant)
    return dict(zip(map(str, ticks.values()), places, strict=True))


def _point(panel: Axes, x: Any, y: Any, style: Row, faint: bool, **errors: Any) -> Artist:
    line, _, bars = panel.errorbar(x, y, elinewidth=0.8, **errors, **style)
    for bar in bars:
        bar.set_alpha(0.25 if faint else 0.7)
    return line


def _height(row: Row) -> float:
    """NaN, which is not drawn, for an undefined score."""
    return np.nan if row["score"] is None else Unit.of(row).factor * row["score"]


def _bars(rows: list[Row]) -> np.ndarray:
    """How far their intervals reach down and up [2, N]."""
    ends = np.array([(row["low"], row["score"], row["high"]) for row in rows], float)
    return Unit.of(rows[0]).factor * np.diff(ends).clip(0).T


def _mark(panel: Axes, x: float, row: Row, *others: Row) -> None:
    if signs := marks(row, *others):
        panel.annotate(signs, (x, _height(row)), xytext=(3, 3), textcoords="offset points", size=8)


def curves(key: str, points: list[Row], levels: list[Row], order: list[str], remark: str = "") -> Figure:
    """`points` are rows of the summary with their `x`, `line` and `panel`. `levels` do not depend on x.

    Lines that are in `order` look as they do in other figures.
    """
    titles = sorted(distinct(points, "panel"), key=lambda title: title != _TITLES["mean OOD"])
    names = distinct([*levels, *points], "line")
    order = order if set(names) <= set(order) else names
    values = list({str(row["x"]): row["x"] for row in points}.values())
    is_quantity = all(value is None or _is_number(value) for value in values)
    if key == "shots":
        values.sort(key=lambda value: value or np.inf)
    figure, made = panels(titles, (6.6 if len(titles) > 1 or len(names) > _MAX_BARS else 4.4) / len(titles), 2.7, 2)
    lines: dict[str, Artist] = {}
    for panel, title in zip(made, titles, strict=True):
        place = _axis(panel, key, values)
        panel.set_xlabel(label(key) + remark)
        for row in select(levels, panel=title):
            colour = look(order.index(row["line"]))["color"]
            lines[row["line"]] = panel.axhline(_height(row), color=colour, linestyle="--", linewidth=1)
            _mark(panel, max(place.values()), row)
        for name in distinct(select(points, panel=title), "line"):
            rows = sorted(select(points, panel=title, line=name), key=lambda row: place[str(row["x"])])
            x = [place[str(row["x"])] for row in rows]
            y, error = [_height(row) for row in rows], _bars(rows)
            style = look(order.index(name)) | {"linewidth": 1.2, "linestyle": "-" if is_quantity else ""}
            lines[name] = _point(panel, x, y, style, len(names) > _MAX_BARS, yerr=error)
            for at, row in zip(x, rows, strict=True):
                _mark(panel, at, row)
        _keep_to_percent(panel, "y", points[0])
    made[0].set_ylabel(Unit.of(points[0]).axis())
    add_legend(figure, {name: lines[name] for name in order if name in lines})
    return figure


def _keep_to_percent(panel: Axes, axes: str, row: Row) -> None:
    for axis in axes if Unit.of(row).metric.is_fraction else ():
        low, high = getattr(panel, f"get_{axis}lim")()
        panel.set(**{f"{axis}lim": (max(low, -1), min(high, 101))})


def _arm(panel: Axes, index: int, count: int, x: float, row: Row, *others: Row, **errors: Any) -> Artist:
    """The index-th of `count` arms, as one point at the score of `row`."""
    style = look(index) | {"linestyle": "", "markersize": 5}
    point = _point(panel, x, _height(row), style, count > _MAX_BARS, yerr=_bars([row]), **errors)
    _mark(panel, x, row, *others)
    return point


def id_against_ood(part: Row) -> Figure:
    inside, outside = (select(part["summary"], scope=scope) for scope in ("mean ID", "mean OOD"))
    figure, (panel,) = panels([""], 4.4 if len(inside) <= _MAX_BARS else 6.6, 3.2, 1)
    lines: dict[str, Artist] = {}
    for index, (x, y) in enumerate(zip(inside, outside, strict=True)):
        lines[x["model"]] = _arm(panel, index, len(inside), _height(x), y, x, xerr=_bars([x]))
    panel.set(xlabel=Unit.of(part).axis("in distribution"), ylabel=Unit.of(part).axis("out of distribution"))
    _keep_to_percent(panel, "xy", part)
    add_legend(figure, lines)
    return figure


def against_time(rows: list[Row]) -> Figure:
    """`rows` are of the summary, with their `milliseconds`."""
    figure, (panel,) = panels([""], 4.4 if len(rows) <= _MAX_BARS // 2 else 6.6, 3.2, 1)
    lines = {row["model"]: _arm(panel, index, len(rows), row["milliseconds"], row) for index, row in enumerate(rows)}
    panel.set(xlabel="milliseconds an image", ylabel=Unit.of(rows[0]).axis(_TITLES[rows[0]["scope"]]))
    _logarithmic(panel)
    _keep_to_percent(panel, "y", rows[0])
    add_legend(figure, lines)
    return figure


def against_cost(rows: list[Row]) -> Figure:
    """`rows` are of the ranking, and have FLOPs. Their names stand beside the plot, in the order of their scores."""
    names = [label(row["model"]) + marks(row) for row in rows]
    figure, (panel,) = panels([""], 3.8 + 0.065 * max(map(len, names)), max(2.6, 0.8 + 0.17 * len(rows)), 1)
    costs = [row["flops"] / 1e9 for row in rows]
    for index, (row, cost, name) in enumerate(zip(rows, costs, names, strict=True)):
        place, style = (cost, _height(row)), look(index) | {"linestyle": "", "markersize": 6}
        _point(panel, *place, style, faint=False, yerr=_bars([row]))
        line = {
            "arrowstyle": "-",
            "color": style["color"],
            "alpha": 0.5,
            "linewidth": 0.7,
            "linestyle": ":",
            "relpos": (0, 0.5),
        }
        beside = 1.04, 1 - (index + 0.5) / len(rows)
        panel.annotate(
            name, place, beside, textcoords="axes fraction", va="center", arrowprops=line, color=style["color"]
        )
    panel.set(
        xlim=(min(costs) / 2, max(costs) * 2), xlabel="GFLOPs per image, log scale", ylabel=Unit.of(rows[0]).axis()
    )
    _logarithmic(panel, (1,) if max(costs) > 30 * min(costs) else (1, 2, 5))
    _keep_to_percent(panel, "y", rows[0])
    return figure


def _logarithmic(panel: Axes, ticks: tuple[int, ...] = (1, 2, 5)) -> None:
    panel.set_xscale("log")
    panel.xaxis.set(major_locator=LogLocator(subs=ticks), major_formatter="{x:g}", minor_formatter=NullFormatter())


def _means(part: Row) -> list[Row]:
    rows = (row for row in part["summary"] if row["scope"] in _TITLES)
    return [row | {"panel": _TITLES[row["scope"]], "line": row["model"]} for row in rows]


def against_severity(part: Row) -> Drawing | None:
    rows = [row for row in part["summary"] if row["scope"].startswith("severity")]
    points = [row | {"x": int(row["scope"].split()[1]), "line": row["model"], "panel": ""} for row in rows]
    return partial(curves, "severity", points, [], list(part["models"])) if len(distinct(points, "x")) > 1 else None


def against_shots(parts: list[Row]) -> Drawing | None:
    """For evaluations that differ in their shots alone."""
    points = []
    for part in parts:
        shots = {cell["model"]: cell["shots"] for cell in part["cells"]}
        points += [row | {"x": shots[row["model"]]} for row in _means(part)]
    varies = len(parts) > 1 and len(distinct(points, "x")) > 1
    if not varies:
        return None
    smallest = min(part["smallest_class"] for part in parts if part["smallest_class"] is not None)
    remark = f", at most (the smallest class has {smallest:,})" if any((p["x"] or 0) > smallest for p in points) else ""
    return partial(curves, "shots", points, [], list(parts[0]["models"]), remark)


def along_sweeps(part: Row) -> Iterator[tuple[str, list[str], Drawing]]:
    """A key, the models that sweep it, and their figure. A model's key is its last numeric one, or else its last."""
    arms, sweepers = part["models"], defaultdict(list)
    for model in distinct((arm for arm in arms.values() if arm["swept"]), "model"):
        swept = [arm["swept"] for arm in arms.values() if arm["model"] == model]
        numeric = [key for key in swept[0] if len({one[key] for one in swept if _is_number(one[key])}) > 1]
        sweepers[(numeric or list(swept[0]))[-1]].append(model)
    levels = [row for row in _means(part) if not arms[row["model"]]["swept"]]
    levels = [row for row in levels if row["model"] in distinct(levels, "model")[:_MAX_LEVELS]]
    order = distinct(arms.values(), "model")
    for key, models in sweepers.items():
        own = ((row, arms[row["model"]]) for row in _means(part) if arms[row["model"]]["model"] in models)
        points = [row | {"x": arm["swept"][key], "line": _without(arm, key)} for row, arm in own]
        yield key, models, partial(curves, key, points, levels, order)


def _without(arm: Row, key: str) -> str:
    others = ",".join(f"{name}={value}" for name, value in arm["swept"].items() if name != key)
    return f"{arm['model']}({others})" if others else arm["model"]
