"""The tables that take a score apart: by subgroup, and by label or quantity."""

from collections.abc import Callable
from statistics import fmean

from anchorprobe.report.tables import (
    Row,
    Table,
    distinct,
    main_means,
    mark_notes,
    marks,
    number,
    percent,
    select,
    to_four_digits,
)
from anchorprobe.report.units import Unit

_MOST_LABELS = 100
_OWN_LABELS = "Each score is a mean over the labels that are defined in its subgroup, so all may lie above the whole."
_Shown = dict[str, tuple[str, Callable[[float | None], str]]]
_OF_LABELS: _Shown = {"average_precision": ("AP", percent), "auroc": ("AUROC", percent)}
_OF_QUANTITIES: _Shown = {
    "r2": ("R²", number),
    "mae": ("MAE", to_four_digits),
    "rank_correlation": ("rank correlation", number),
}


def subgroups_table(part: Row) -> Table:
    """A row for each subgroup, and a column for each model."""
    found, means = part["by_subgroup"], [row for row in part["summary"] if row["scope"].startswith("mean")]
    models, unit = distinct(found, "model"), Unit.of(found[0])
    entries = {(row["setting"], row["subgroup"], row["model"]): row for row in found}
    signs = {(row["setting"], row["model"]): marks(row) for row in means}

    def shown(row: Row | None) -> str:
        if not (row and row["n"]):
            return "all seen"
        return unit.between(row["score"], row["low"], row["high"]) + signs[row["setting"], row["model"]]

    rows = []
    for setting in sorted(distinct(found, "setting"), reverse=True):
        for name in distinct(select(found, setting=setting), "subgroup"):
            own = [entries.get((setting, name, model)) for model in models]
            count = "" if name == "worst" else f"{max(row['n'] for row in own if row):,}"
            rows.append([setting, name, count, *map(shown, own)])
    caption = [
        f"{unit.heading} on unseen images, with 95% intervals. That of the worst subgroup allows for picking it.",
        *(["Each subgroup is of one class, so it has no other metric."] if unit.metric.name != part["metric"] else []),
        *([_OWN_LABELS] if part["task"] == "multilabel" else []),
        "An image with a blank value is in no subgroup.",
    ]
    if any(row["score"] is None and row["n"] for row in found):
        caption.append(f"n/a means that {unit.metric.undefined_if}.")
    header = ["setting", "subgroup", "images", *models]
    return Table("subgroups", "Subgroups", header, rows, 2, " ".join([*caption, *mark_notes(means)]))


def labels_table(part: Row) -> Table:
    """Over the cells of the answer. Each metric has a column for each model."""
    means, is_regression = main_means(part), part["task"] == "regression"
    shown = _OF_QUANTITIES if is_regression else _OF_LABELS
    by_label: dict[str, list[Row]] = {}
    for row in select(part["per_label"], setting=means[0]["setting"]):
        by_label.setdefault(row["label"], []).append(row)

    def mean(rows: list[Row], key: str) -> float | None:
        values = [row[key] for row in rows if row[key] is not None]
        return fmean(values) if values else None

    def total(rows: list[Row], key: str) -> int:
        return sum({row["target"]: row[key] or 0 for row in rows}.values())

    counts = {"n": "images"} | ({} if is_regression else {"positives": "positives"})
    columns = [(key, row) for key in shown for row in means]
    rows = [
        [
            *(label, *(f"{total(own, key):,}" for key in counts)),
            *(shown[key][1](mean(select(own, model=row["model"]), key)) for key, row in columns),
        ]
        for label, own in sorted(by_label.items(), key=lambda item: -total(item[1], "positives"))[:_MOST_LABELS]
    ]
    word = "quantity" if is_regression else "label"
    caption = [f"Means over the {means[0]['setting']} results and the seeds{'' if is_regression else ', in %'}."]
    if any("n/a" in row for row in rows):
        why = "the values do not vary" if is_regression else "no scored image is positive, or none is negative"
        caption.append(f"n/a means that {why}.")
    if len(by_label) > _MOST_LABELS:
        caption.append(f"These are the first {_MOST_LABELS} of {len(by_label):,}; per_label.csv has all.")
    header = [word, *counts.values(), *(row["model"] + marks(row) for _, row in columns)]
    groups = ("", *("" for _ in counts), *(shown[key][0] for key, _ in columns))
    return Table("labels", f"By {word}", header, rows, 1, " ".join([*caption, *mark_notes(means)]), groups)
