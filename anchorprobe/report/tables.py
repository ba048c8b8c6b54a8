"""The report's tables, as text that no output format has touched yet.

A finished study shows its main tables again on each run. Importing pandas would add a third to that run, so those do
without it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from math import ceil
from statistics import fmean
from typing import Any

from anchorprobe.report.units import Unit
from anchorprobe.study.cells import Row
from anchorprobe.task.metrics import METRICS

MARKS = {
    "target_seen": ("†", "An OOD domain here was used in the model's pretraining or its reference bank."),
    "images_seen": (
        "‡",
        "Some scored images here, or their copies or subjects, were in the pretraining, the bank or the head's source. "
        "Verdicts, and scores in brackets, are on the unseen images.",
    ),
    "classes_unmatched": ("§", "Some classes here match none of the head's, and count as wrong."),
    "off_size": ("¶", "A model here ran far from the image size that it was made for, which can cost it much."),
}
"""By column, the sign and its note."""
_EXTENTS = {
    "these runs only": (
        "With one seed of a trained model, the interval covers test sampling only: a verdict holds for these runs "
        "only, and another seed may reverse it."
    ),
    "these weights": "Between fixed weights, this compares these checkpoints; training them again could change it.",
}
_OUTCOME = ["difference", "verdict", "needed to decide"]
_WORDS = ("verdict", "needed to decide", "against", "each seed")
"""Columns that are no numbers, wherever they stand."""
_FEW_CLASSES = 10
"""With no more, top-5 accuracy says little."""
MAX_TARGET_COLUMNS = 6


class Best(str):
    """A cell that is set in bold."""


@dataclass(frozen=True)
class Table:
    """Cells as text, ready for any format."""

    name: str
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int
    """The first columns hold names, and the rest numbers."""
    caption: str = ""
    groups: tuple[str, ...] = ()
    """A line above the header, in which equal neighbours are joined."""
    is_for_paper: bool = False

    def is_text(self, column: int) -> bool:
        return column < self.text_columns or (not self.is_for_paper and self.header[column] in _WORDS)

    def without_empty_columns(self) -> "Table":
        filled = [any(row[column] not in ("", "n/a") for row in self.rows) for column in range(len(self.header))]
        return self._narrowed([column for column, has in enumerate(filled) if has or column < self.text_columns])

    def spans(self) -> list[tuple[str, int]]:
        """Each of `groups` once, with its number of columns."""
        return [(name, len(list(columns))) for name, columns in groupby(self.groups)]

    def flat_header(self) -> list[str]:
        groups = self.groups or [""] * len(self.header)
        return [f"{group} {name}" if group else name for group, name in zip(groups, self.header, strict=True)]

    def bands(self, width: int) -> list["Table"]:
        """Cut into tables of at most `width` columns of numbers, between the groups where it can be."""
        bands: list[list[int]] = []
        numbers = range(self.text_columns, len(self.header))
        for _, group in groupby(numbers, lambda column: self.groups[column] if self.groups else None):
            columns = list(group)
            if bands and len(bands[-1]) + len(columns) <= width:
                bands[-1] += columns
            else:
                size = ceil(len(columns) / ceil(len(columns) / width))
                bands += [columns[start : start + size] for start in range(0, len(columns), size)]
        return [self._narrowed([*range(self.text_columns), *band]) for band in bands]

    def _narrowed(self, columns: list[int]) -> "Table":
        header, *rows = ([line[column] for column in columns] for line in (self.header, *self.rows))
        groups = tuple(self.groups[column] for column in columns) if self.groups else ()
        return replace(self, header=header, rows=rows, groups=groups)


def select(rows: Iterable[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def distinct(rows: Iterable[Row], key: str) -> list[Any]:
    return list(dict.fromkeys(row[key] for row in rows))


def with_and(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{100 * value:.1f}"


def number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def to_four_digits(value: float | None) -> str:
    return "n/a" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.4g}"


def interval(row: Row, unit: Unit | None = None) -> str:
    """The one that decides the verdict, with more digits where rounding would make it touch zero."""
    if row["verdict"] is None:
        return "n/a"
    unit = unit or Unit.of(row)
    size, width = unit.factor * row["difference"], unit.factor * row["corrected_half_width"]
    options = range(unit.digits, unit.digits + 4)
    digits = next((n for n in options if abs(size) <= width or round(abs(size), n) > round(width, n)), options.stop)
    return f"{size:+,.{digits}f} ± {width:,.{digits}f}"


def gap(row: Row) -> str:
    """Its `interval` without the sign, and with the unit."""
    return interval(row)[1:] + Unit.of(row).points


def score(row: Row) -> str:
    return Unit.of(row).with_bounds(row["score"], row["half_width"])


def bare_score(row: Row) -> str:
    return Unit.of(row).number(row["score"])


def to_decide(row: Row) -> str:
    """What an undecided comparison would take in all. Empty for any other."""
    counts = {name: count for name in ("seeds", "draws", "images") if (count := row[f"{name}_needed"])}
    steps = {name: 10 ** max(0, len(str(count)) - 2) for name, count in counts.items()}
    return " and ".join(f"{ceil(count / steps[name]) * steps[name]:,} {name}" for name, count in counts.items())


def fair_score(row: Row) -> float | None:
    """That on its unseen images."""
    return row["score_unseen"] if row["images_seen"] else row["score"]


def unseen(*rows: Row) -> str:
    """What follows the marks of the rows' mean score."""
    if not any(row["images_seen"] for row in rows):
        return ""
    scores = [found for found in map(fair_score, rows) if found is not None]
    return f" ({Unit.of(rows[0]).number(fmean(scores)) if scores else 'none'})"


def marks(*rows: Row) -> str:
    return "".join(sign for column, (sign, _) in MARKS.items() if any(row[column] for row in rows))


def mark_notes(rows: list[Row]) -> list[str]:
    return [f"{sign} {note}" for sign, note in MARKS.values() if sign in marks(*rows)]


def interval_notes(part: Row, compared: list[Row]) -> list[str]:
    if not compared:
        return []
    baselines, looks = distinct(compared, "baseline"), max(row["looks"] for row in compared)
    families = " or ".join(map(str, sorted(distinct(compared, "comparisons"))))
    unit, plural = Unit.of(part), "" if families == "1" else "s"
    return [
        f"Differences from {baselines[0] if len(baselines) == 1 else 'the baseline'} are in "
        f"{unit.points.strip() or unit.called}, with 95% intervals that are widened for {families} comparison{plural}"
        f"{f' and {looks} looks' if looks > 1 else ''}. Better or worse means that the interval excludes zero, and the "
        f"same that it lies within {unit.margin(part['margin'])}.",
        *(_EXTENTS[extent] for extent in distinct(compared, "holds_for") if extent in _EXTENTS),
    ]


def by_evaluation(results: Row) -> dict[str, Row]:
    """The lists of `results`, narrowed to each evaluation; with its name, what is known about it, and the models."""
    keys = ["comparisons", "summary", "cells", "anomalies", "reliability", "per_class", "explanations"]
    keys += ["landscapes", "inference", "anomaly_means", "safety", "per_label", "curves", "samples"]
    return {
        name: {"name": name, **about, "by_subgroup": select(results["subgroups"], evaluation=name)}
        | {"models": {model: own for model, own in results["models"].items() if model not in about["absent"]}}
        | {"margin": results["verdict"]["margin"]}
        | {key: select(results[key], evaluation=name) for key in keys}
        | {"baselines": distinct(select(results["comparisons"], evaluation=name), "baseline")}
        for name, about in results["evaluations"].items()
    }


def main_means(part: Row) -> list[Row]:
    """Each model's mean in the setting that the answer is about."""
    return select(part["summary"], scope="mean OOD") or select(part["summary"], scope="mean ID")


def source_label(part: Row, source: str) -> str:
    return f"all but {part['left_out'][source]}" if part["left_out"] and " + " in source else source


def compared_name(part: Row, row: Row) -> str:
    """A comparison goes by its model's name, unless there are several baselines."""
    is_plain = "baseline" not in row or len(part["baselines"]) == 1
    return row["model"] if is_plain else f"{row['model']} against {row['baseline']}"


def grids(part: Row, name: str) -> list[Row]:
    """The cells of the list `name`: a grid for each model, or with a single source one for all."""
    cells = [row | {"model": compared_name(part, row)} for row in select(part[name], scope="cell")]
    sources = {source: source_label(part, source) for source in distinct(part["cells"], "source")}
    if len(sources) == 1:
        rows = {(row["model"], row["target"]): row for row in cells}
        return [{"title": f"source: {next(iter(sources))}", "side": "model", "cells": rows}]
    return [
        {
            "title": model,
            "side": "source",
            "cells": {(sources[row["source"]], row["target"]): row for row in select(cells, model=model)},
        }
        for model in distinct(cells, "model")
    ]


def verdict_table(part: Row) -> Table:
    means = [row for row in part["summary"] if row["scope"].startswith("mean")]
    compared, rows = [row for row in part["comparisons"] if row["scope"].startswith("mean")], []
    for row in sorted(means, key=lambda row: row["scope"] != "mean OOD"):
        own, shown = select(compared, model=row["model"], scope=row["scope"]), bare_score(row) + unseen(row)
        lines = [(one, compared_name(part, one), _outcome(one)) for one in own]
        lines = lines or [(row, row["model"], ["", "baseline" if row["model"] in part["baselines"] else "", ""])]
        for marked, name, outcome in lines:
            rows.append([row["scope"] + marks(marked), name, shown, Unit.of(row).number(row["score_sd"]), *outcome])
    header = ["scope", "model", Unit.of(part).called, "sd over seeds", *_OUTCOME]
    return Table(
        "verdict", "Verdict", header, rows, 2, " ".join([*interval_notes(part, compared), *mark_notes(means)])
    ).without_empty_columns()


def _outcome(compared: Row, unit: Unit | None = None) -> list[str]:
    return [interval(compared, unit), compared["verdict"] or "no verdict", to_decide(compared)]


def accuracy_table(part: Row) -> Table:
    """Source x target. Where corrupted domains are many, they are averaged by severity."""
    cells = select(part["summary"], scope="cell")
    severities = {row["target"]: row["severity"] for row in part["cells"]}
    grouped = len(severities) > MAX_TARGET_COLUMNS
    column = {name: f"severity {level}" if level and grouped else name for name, level in severities.items()}
    entries: dict[tuple[str, str], dict[str, list[Row]]] = {}
    for row in cells:
        names = row["model"], source_label(part, row["source"])
        entries.setdefault(names, {}).setdefault(column[row["target"]], []).append(row)
    columns = list(dict.fromkeys(column.values()))
    rows = [
        [*names, *(_marked_mean(own[one]) if one in own else "" for one in columns)] for names, own in entries.items()
    ]
    header = ["model", "source", *columns]
    caption = " ".join([f"{Unit.of(part).heading}, mean over seeds. * In distribution.", *mark_notes(cells)])
    return Table("accuracy", f"{Unit.of(part).title}, source x target", header, rows, 2, caption)


def _marked_mean(rows: list[Row]) -> str:
    scores = [row["score"] for row in rows if row["score"] is not None]
    mean = Unit.of(rows[0]).number(fmean(scores) if scores else None)
    return mean + ("*" if rows[0]["setting"] == "ID" else "") + marks(*rows) + unseen(*rows)


def metrics_table(part: Row) -> Table:
    unit = Unit.of(part)
    accuracy = "exact match" if part["task"] == "multilabel" else "top-1"
    shares = {"accuracy": accuracy, "top5": "top-5", "balanced_accuracy": "balanced"}
    shares |= {name: unit._replace(metric=METRICS[name]).called for name in ("macro_f1", "auroc", "average_precision")}
    if max((len(row["accuracy"]) for row in part["per_class"]), default=0) <= _FEW_CLASSES:
        del shares["top5"]
    columns: dict[str, tuple[str, Callable[[float | None], str]]] = {
        "score": (shares.get(part["metric"], unit.called), unit.number),
        **{key: (name, percent) for key, name in shares.items()},
        **{"r2": ("R²", number), "mae": ("MAE", to_four_digits), "rank_correlation": ("rank correlation", number)},
        **{"drop": ("drop", unit.number), "chance": ("chance", unit.number)},
        **{"ece": ("ECE", percent), "smoothed_ece": ("smECE", percent)},
        **{"nll": ("NLL", number), "brier": ("Brier", number), "spread": ("spread", number)},
    }
    del columns[part["metric"]]
    rows = [
        [
            *(row["scope"] + marks(row), row["model"]),
            *(shown(row[key]) + (unseen(row) if key == "score" else "") for key, (_, shown) in columns.items()),
        ]
        for scope in distinct(part["summary"], "scope")
        if scope != "cell"
        for row in select(part["summary"], scope=scope)
    ]
    units = "; shares and calibration errors in %" if unit.metric.is_fraction else ""
    caption = (
        f"Means over sources, targets and seeds{units}. Chance and the drop from ID to OOD are of the first metric."
    )
    caption = " ".join([caption, *mark_notes(part["summary"])])
    header = ["scope", "model", *(name for name, _ in columns.values())]
    return Table("metrics", "All metrics", header, rows, 2, caption).without_empty_columns()


def differences_table(part: Row) -> Table:
    compared = [row for row in part["comparisons"] if not row["scope"].startswith("mean")]
    rows = [
        [
            *(compared_name(part, row), source_label(part, row["source"]) if row["source"] else "all"),
            *((row["target"] or row["scope"]) + marks(row), *_outcome(row)),
        ]
        for row in compared
    ]
    caption = " ".join([*interval_notes(part, compared), *mark_notes(compared)])
    header = ["model", "source", "target", *_OUTCOME]
    return Table("differences", "Differences by source and target", header, rows, 3, caption).without_empty_columns()


def size_mark(part: Row, model: str) -> str:
    """For a table that no other mark bears on."""
    return MARKS["off_size"][0] if part["models"][model]["own_size"] else ""


def size_notes(part: Row) -> list[str]:
    return [" ".join(MARKS["off_size"])] if any(size_mark(part, model) for model in part["models"]) else []


def anomalies_table(part: Row) -> Table:
    rows = [
        [
            *(row["anomalies"], row["model"] + size_mark(part, row["model"]), row["score"]),
            *(Unit().with_bounds(row["auroc"], row["half_width"]), percent(row["fpr_at_95_tpr"])),
        ]
        for row in sorted(part["anomaly_means"], key=lambda row: row["anomalies"])
    ]
    caption = (
        "In %, mean over sources and seeds, with a 95% interval over images and seeds. FPR is the share of anomalies "
        "let in with 95% of ID images."
    )
    header = ["anomalies", "model", "score", "AUROC", "FPR at 95% TPR"]
    return Table("anomalies", "Anomaly rejection", header, rows, 3, " ".join([caption, *size_notes(part)]))


def safety_table(part: Row) -> Table:
    in_percent = Unit()
    rows = [
        [
            (f"AUROC of {row['score']}" if row["score"] else "smECE") + f", {row['scope']}{marks(row)}",
            *(row["model"], row["baseline"]),
            *(percent(row["score_unseen"]), percent(row["baseline_score_unseen"]), *_outcome(row, in_percent)),
        ]
        for row in part["safety"]
    ]
    notes = interval_notes(part | {"metric": "accuracy", "point": in_percent.point}, part["safety"])
    notes += mark_notes(part["safety"])
    caption = " ".join(["In %, on images that neither model has seen. A lower smECE is better.", *notes])
    header = ["measure", "model", "baseline", "its score", "the baseline's", *_OUTCOME]
    title = "Verdicts on calibration and anomalies"
    return Table("safety", title, header, rows, 3, caption).without_empty_columns()


def tables_of(part: Row) -> dict[str, Table]:
    makers = (verdict_table, accuracy_table, metrics_table, differences_table, anomalies_table, safety_table)
    return {table.name: table for make in makers if (table := make(part)).rows}
