"""The figures of differences, cells, calibration, anomalies and training."""

import math
from collections.abc import Callable

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from anchorprobe.report.canvas import add_legend, label, look, panels
from anchorprobe.report.tables import Row, bare_score, distinct, grids, marks, select, source_label, unseen
from anchorprobe.report.units import Unit
from anchorprobe_core.errors import listing

_VERDICTS = {"better": "#0b7a53", "worse": "#c2410c", "same": "#2563eb", "undecided": "#6b7280"}
_SETTINGS = {"ID": "#2563eb", "OOD": "#d97706"}
_MAX_CELLS, _MAX_TARGETS = 240, 24
_MAX_LABELS = 100
_MAX_DIAGRAMS = 8


def differences(rows: list[Row]) -> Figure:
    models, scopes = distinct(rows, "model"), sorted(distinct(rows, "scope"), key=lambda s: s != "mean OOD")
    names, unit = list(map(label, models)), Unit.of(rows[0])
    margin = 0.07 * max(map(len, names)) / len(scopes)
    figure, made = panels(scopes, 3.2 + margin, 1.0 + 0.22 * len(models), 2)
    for panel, scope in zip(made, scopes, strict=True):
        panel.axvline(0, color="black", linewidth=0.8)
        for row in select(rows, scope=scope):
            place, colour = (unit.factor * row["difference"], models.index(row["model"])), _VERDICTS[row["verdict"]]
            panel.errorbar(*place, xerr=unit.factor * row["corrected_half_width"], fmt="o", color=colour, elinewidth=2)
            if marks(row):
                panel.annotate(marks(row), place, xytext=(4, 3), textcoords="offset points")
        panel.set(
            ylim=(len(models) - 0.5, -0.5),
            yticks=[],
            xlabel=f"{unit.points.strip() or unit.called} against the baseline",
        )
    made[0].set_yticks(range(len(models)), names)
    if single := distinct(select(rows, holds_for="these runs only"), "model"):
        who = "" if single == models else f" of {label(listing(single, 3))}"
        figure.supxlabel(f"With one seed, the verdicts{who} hold for these runs only.", size=8)
    return figure


def has_many_cells(part: Row) -> bool:
    """Too many to show each one's number."""
    cells = select(part["summary"], scope="cell")
    return len(cells) > _MAX_CELLS or len(distinct(cells, "target")) > _MAX_TARGETS


def shading(part: Row) -> Callable[[Row], float]:
    """How dark a cell is, from 0 to 1."""
    unit, scores = Unit.of(part), [row["score"] for row in part["summary"] if row["score"] is not None]
    return lambda row: 0 if row["score"] is None else unit.shade(row["score"], scores)


def heat_maps(part: Row) -> Figure:
    if has_many_cells(part):
        return _one_heat_map(part)
    maps, shade = grids(part, "summary"), shading(part)
    rows, targets = (list(dict.fromkeys(names)) for names in zip(*maps[0]["cells"], strict=True))
    width = 0.6 + 0.07 * max(len(label(name)) for name in rows) + 0.45 * max(3, len(targets))
    height = 0.8 + 0.045 * max(len(label(name)) for name in targets) + 0.3 * len(rows)
    figure, made = panels([grid["title"] for grid in maps], width, height, max(1, int(12 / width)))
    for panel, grid in zip(made, maps, strict=True):
        values = np.full((len(rows), len(targets)), np.nan)  # A source may have no test split of its own.
        for (side, target), row in grid["cells"].items():
            y, x = rows.index(side), targets.index(target)
            values[y, x] = shade(row)
            colour = "w" if values[y, x] > 0.6 else "k"
            text = bare_score(row) + marks(row) + unseen(row).replace(" ", "\n")
            panel.text(x, y, text, ha="center", va="center", size=8, color=colour, in_layout=False)
        panel.imshow(values, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
        panel.set_xticks(range(len(targets)), map(label, targets), rotation=40, ha="right", rotation_mode="anchor")
        panel.set_yticks(range(len(rows)), map(label, rows))
    return figure


def _one_heat_map(part: Row) -> Figure:
    """A row for each source and target, and a column for each model. It fits a page, however many there are."""
    cells, compared = (select(part[name], scope="cell") for name in ("summary", "comparisons"))
    models = {model: column for column, model in enumerate(distinct(cells, "model"))}
    places = {place: row for row, place in enumerate(dict.fromkeys((c["source"], c["target"]) for c in cells))}
    unit = Unit.of(part)
    maps = {unit.axis(): ([row for row in cells if row["score"] is not None], "score")}
    if compared := [row for row in compared if row["verdict"]]:
        baseline = compared[0]["baseline"]
        maps[f"{unit.points.strip() or unit.called} against {baseline}"] = (
            select(compared, baseline=baseline),
            "difference",
        )
    figure, made = panels(list(maps), 9.5 / len(maps), 3 + 0.095 * min(len(places), _MAX_LABELS), 2)
    for panel, (rows, column) in zip(made, maps.values(), strict=True):
        values = np.full((len(places), len(models)), np.nan)
        for row in rows:
            values[places[row["source"], row["target"]], models[row["model"]]] = unit.factor * row[column]
        reach = max(unit.factor * unit.point, np.abs(np.nan_to_num(values)).max())
        turned = "_r" if unit.metric.sign < 0 else ""
        scale: Row = {"cmap": f"Blues{turned}"} | ({"vmin": 0, "vmax": 100} if unit.metric.is_fraction else {})
        scale = scale if column == "score" else {"cmap": f"BrBG{turned}", "vmin": -reach, "vmax": reach}
        figure.colorbar(panel.imshow(values, aspect="auto", interpolation="none", **scale), location="top", pad=0.005)
        _thinned_ticks(panel, "x", list(models), _MAX_LABELS // 3, rotation=90)
        panel.set_yticks([])
    is_one_source = len(distinct(cells, "source")) == 1
    names = [target if is_one_source else f"{source_label(part, source)} → {target}" for source, target in places]
    _thinned_ticks(made[0], "y", names, _MAX_LABELS)
    return figure


def _thinned_ticks(panel: Axes, axis: str, names: list[str], most: int, rotation: int = 0) -> None:
    kept = range(0, len(names), math.ceil(len(names) / most))
    getattr(panel, f"set_{axis}ticks")(kept, [label(names[at]) for at in kept], size=6, rotation=rotation)


def reliability(rows: list[Row]) -> Figure:
    """A panel for each model; where those are many, one for each setting."""
    is_few = len(distinct(rows, "model")) <= _MAX_DIAGRAMS
    outer, inner = ("model", "setting") if is_few else ("setting", "model")
    titles, names = distinct(rows, outer), distinct(rows, inner)
    figure, made = panels(titles, 2.2 if is_few else 3.6, 2.3 if is_few else 3.4, 4)
    lines: dict[str, Artist] = {}
    for panel, title in zip(made, titles, strict=True):
        panel.plot([0, 1], [0, 1], color="#9ca3af", linewidth=0.8)
        for row in select(rows, **{outer: title}):
            count, confident, right = np.array([one for one in row["bins"] if one[0]]).T
            style = {"color": _SETTINGS[row["setting"]]} if is_few else look(names.index(row["model"]))
            (lines[row[inner]],) = panel.plot(confident / count, right / count, linewidth=1, **style)
            if is_few:
                panel.scatter(confident / count, right / count, 4 + 120 * count / count.sum(), clip_on=False, **style)
        panel.set(xlim=(0, 1), ylim=(0, 1), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1), xlabel="confidence")
    made[0].set_ylabel("accuracy")
    add_legend(figure, lines)
    return figure


def anomalies(rows: list[Row]) -> Figure:
    """A panel for each set of anomalies. A bar spans the seeds and sources."""
    models, scores, sets = (distinct(rows, key) for key in ("model", "score", "anomalies"))
    names, lines = list(map(label, models)), dict[str, Artist]()
    columns = min(len(sets), 3)
    figure, made = panels(
        sets, 3 + 0.07 * max(map(len, names)) / columns, 1 + 0.09 * len(models) * (1 + len(scores)), 3
    )
    for place, (panel, name) in enumerate(zip(made, sets, strict=True)):
        for index, kind in enumerate(scores):
            own = select(rows, anomalies=name, score=kind)
            for model in distinct(own, "model"):
                values = [100 * row["auroc"] for row in select(own, model=model)]
                y, style = models.index(model) + (index - (len(scores) - 1) / 2) / (len(scores) + 1), look(index)
                panel.hlines(y, min(values), max(values), color=style["color"], linewidth=0.8)
                (lines[kind],) = panel.plot(np.mean(values), y, linestyle="", **style)
        panel.set(ylim=(len(models) - 0.5, -0.5), yticks=[], xlabel="AUROC, %")
        if place % columns == 0:
            panel.set_yticks(range(len(models)), names)
    add_legend(figure, lines)
    return figure


def training(runs: list[Row]) -> Figure:
    curves = {"loss_unmasked": "loss, unmasked", "loss_masked": "loss, masked", "val_accuracy": "validation accuracy"}
    curves = {key: title for key, title in curves.items() if any(key in r for run in runs for r in run["log"])}
    models = distinct(runs, "model")
    figure, made = panels(list(curves.values()), 3.2, 2.6, 3)
    lines: dict[str, Artist] = {}
    for panel, key in zip(made, curves, strict=True):
        for run in runs:
            if points := [(record["step"], record[key]) for record in run["log"] if key in record]:
                style: Row = look(models.index(run["model"])) | {"linewidth": 1, "markevery": [-1]}
                (lines[run["model"]],) = panel.plot(*np.transpose(points), **style)
        panel.set_xlabel("step")
    add_legend(figure, lines)
    return figure
