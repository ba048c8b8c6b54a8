"""The report's tables, as text that no output format has touched yet.

A finished study shows its accuracy and verdict tables again on each run. Importing pandas would add a third to that
run, so those two do without it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from anchorprobe.study.report_inputs import Row

SEEN = "†"
_MAX_TARGET_COLUMNS = 6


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


def select(rows: Iterable[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def distinct(rows: Iterable[Row], key: str) -> list[Any]:
    return list(dict.fromkeys(row[key] for row in rows))


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{100 * value:.1f}"


def number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def interval(row: Row) -> str:
    return f"{100 * row['difference']:+.1f} ± {100 * row['half_width']:.1f}"


def by_evaluation(results: Row) -> dict[str, Row]:
    """The lists of `results`, narrowed to each evaluation."""
    keys = ("comparisons", "summary", "cells", "anomalies", "reliability", "per_class")
    names = distinct(results["cells"], "evaluation")
    return {name: {key: select(results[key], evaluation=name) for key in keys} for name in names}


def verdict_table(part: Row) -> Table:
    compared = {(row["model"], row["scope"]): row for row in part["comparisons"]}
    means = [row for row in part["summary"] if row["scope"].startswith("mean")]
    rows, used = [], []
    for row in sorted(means, key=lambda row: row["scope"] != "mean OOD"):
        against = compared.get((row["model"], row["scope"]))
        used += [against] if against else []
        accuracy = [percent(row["accuracy"]), percent(row["accuracy_sd"])]
        outcome = [interval(against), against["verdict"]] if against else ["", "baseline" if compared else ""]
        rows.append([row["scope"] + (SEEN if row["target_seen"] else ""), row["model"], *accuracy, *outcome])
    notes = []
    if used:
        notes.append(
            f"Differences from {used[0]['baseline']} are in points, with 95% intervals. Verdicts are corrected "
            f"for {used[0]['comparisons']} comparison(s), so they can be stricter than the intervals."
        )
        if single := distinct(select(used, seeds=1), "model"):
            who = "" if len(single) == len(distinct(used, "model")) else f" of {', '.join(single)}"
            notes.append(f"With one seed, the interval{who} covers test sampling only.")
    header = ["scope", "model", "accuracy", "sd over seeds", "difference", "verdict"]
    return Table("verdict", "Verdict", header, rows, 2, " ".join([*notes, *_seen_note(means)]))


def _seen_note(rows: list[Row]) -> list[str]:
    seen = any(row["target_seen"] for row in rows)
    return [f"{SEEN} An OOD domain here fed the model's pretraining or its bank."] if seen else []


def accuracy_table(part: Row) -> Table:
    """Source x target. Where corrupted domains are many, they are averaged by severity."""
    cells = select(part["summary"], scope="cell")
    severities = {row["target"]: row["severity"] for row in part["cells"]}
    grouped = len(severities) > _MAX_TARGET_COLUMNS
    column = {name: f"severity {level}" if level and grouped else name for name, level in severities.items()}
    entries: dict[tuple[str, str], dict[str, list[Row]]] = {}
    for row in cells:
        entries.setdefault((row["model"], row["source"]), {}).setdefault(column[row["target"]], []).append(row)
    rows = [[*names, *map(_marked_mean, by_column.values())] for names, by_column in entries.items()]
    header = ["model", "source", *dict.fromkeys(column.values())]
    caption = " ".join(["Top-1 accuracy in %, mean over seeds. * In distribution.", *_seen_note(cells)])
    return Table("accuracy", "Accuracy, source x target", header, rows, 2, caption)


def _marked_mean(rows: list[Row]) -> str:
    mean = percent(fmean(row["accuracy"] for row in rows))
    if rows[0]["setting"] == "ID":
        return f"{mean}*"
    return mean + SEEN if any(row["target_seen"] for row in rows) else mean


def metrics_table(part: Row) -> Table:
    shares = {"accuracy": "top-1", "top5": "top-5", "balanced_accuracy": "balanced", "drop": "drop"}
    shares |= {"ece": "ECE", "smoothed_ece": "smECE"}
    plain = {"nll": "NLL", "brier": "Brier", "spread": "spread"}
    rows = [
        [row["scope"], row["model"], *(percent(row[k]) for k in shares), *(number(row[k]) for k in plain)]
        for scope in distinct(part["summary"], "scope")
        if scope != "cell"
        for row in select(part["summary"], scope=scope)
    ]
    caption = "Means over cells and seeds; accuracies and calibration errors in %. The drop is from ID to OOD."
    return Table("metrics", "All metrics", ["scope", "model", *shares.values(), *plain.values()], rows, 2, caption)


def differences_table(part: Row) -> Table:
    rows = [
        [row["model"], row["source"] or "all", row["target"] or row["scope"], interval(row), row["verdict"]]
        for row in part["comparisons"]
        if not row["scope"].startswith("mean")
    ]
    caption = "In points, with 95% intervals. These verdicts are corrected together, apart from the means."
    header = ["model", "source", "target", "difference", "verdict"]
    return Table("differences", "Differences by cell", header, rows, 3, caption)


def anomalies_table(part: Row) -> Table:
    import pandas as pd

    names, metrics = ["anomalies", "model", "score"], ["auroc", "fpr_at_95_tpr"]
    means = pd.DataFrame(part["anomalies"], columns=[*names, *metrics]).groupby(names, sort=False).mean()
    rows = [[*key, *map(percent, values)] for key, *values in means.itertuples()]
    rows.sort(key=lambda row: row[0])
    caption = "In %, mean over sources and seeds. FPR is the share of anomalies let in with 95% of ID images."
    header = ["anomalies", "model", "score", "AUROC", "FPR at 95% TPR"]
    return Table("anomalies", "Anomaly rejection", header, rows, 3, caption)


def tables_of(part: Row) -> dict[str, Table]:
    makers = (verdict_table, accuracy_table, metrics_table, differences_table, anomalies_table)
    return {table.name: table for make in makers if (table := make(part)).rows}
