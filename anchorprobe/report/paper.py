"""The tables that go into a paper: scores with their intervals, and the best in bold."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from anchorprobe.report import captions
from anchorprobe.report.tables import (
    MAX_TARGET_COLUMNS,
    Best,
    Row,
    Table,
    distinct,
    fair_score,
    main_means,
    mark_notes,
    marks,
    score,
    select,
    source_label,
    unseen,
    with_and,
)
from anchorprobe.report.units import Unit
from anchorprobe.study.about import averaged

_MAX_DOMAIN_COLUMNS = _MAX_DOMAIN_ROWS = 12


class _Column(NamedTuple):
    group: str
    name: str
    rows: list[Row]
    """Of the summary, one for each model."""


def paper_table(part: Row) -> Table:
    """A row for each model; a column for each held-out domain or pair of source and target; then their average."""
    means = main_means(part)
    cells = select(part["summary"], scope="cell", setting=means[0]["setting"])
    places = _by_place(cells)
    columns, remarks = _columns(part, places)
    if len(places) > 1:
        columns.append(_Column("", "average", means))
    scored = select(part["cells"], setting=means[0]["setting"])
    caption = [
        f"{Unit.of(part).heading} on {with_and(part['datasets'])}, of {captions.heads([part], scored)}.",
        *captions.metric([part]),
        *remarks,
        captions.images(part, scored),
        *captions.absences([part]),
    ]
    return _table(
        "paper",
        Unit.of(part).title,
        columns,
        [*caption, *captions.intervals(part["models"], scored), *mark_notes(cells)],
    )


def _by_place(cells: list[Row]) -> dict[tuple[str, str], list[Row]]:
    places: dict[tuple[str, str], list[Row]] = {}
    for row in cells:
        places.setdefault((row["source"], row["target"]), []).append(row)
    return places


def _columns(part: Row, places: dict[tuple[str, str], list[Row]]) -> tuple[list[_Column], list[str]]:
    """With the sentences that say what they are."""
    sources = list(dict.fromkeys(source for source, _ in places))
    severities = {row["target"]: row["severity"] for row in part["cells"]}
    if not part["has_source"]:
        remark = "Each column is a domain that is scored with prompts alone."
    elif main_means(part)[0]["setting"] == "ID":
        remark = "Each column is in distribution."
    elif len(sources) == 1:
        remark = f"The source domain is {sources[0]}, and each column is another domain."
    elif all(part["left_out"].get(source) == target for source, target in places):
        columns = [_Column("", target, rows) for (_, target), rows in places.items()]
        return columns, ["Each column is a held-out domain, and the others are its source."]
    else:
        remark = "Each domain's column is a target, under its source."
    levels = sorted({severities[target] for _, target in places} - {None}) if len(places) > MAX_TARGET_COLUMNS else []
    columns = [
        _Column(f"{source_label(part, source)} →" if len(sources) > 1 else "", target, rows)
        for (source, target), rows in places.items()
        if severities[target] not in levels
    ]
    columns += [_Column("", f"severity {n}", select(part["summary"], scope=f"severity {n}")) for n in levels]
    pooled = f"{captions.severities(part)} The average weighs all {len(places)} source-target pairs equally."
    is_all_pooled = len(columns) == len(levels) and len(sources) > 1
    return columns, [pooled] if is_all_pooled else [remark, pooled] if levels else [remark]


def _scores(rivals: list[Row]) -> list[str]:
    """Those that are the best on unseen images, as they are printed, are bold."""
    fair = [found for found in map(fair_score, rivals) if found is not None]
    unit = Unit.of(rivals[0])
    best = unit.number(unit.best(fair)) if len(fair) > 1 else None
    return [
        (Best if unit.number(fair_score(row)) == best else str)(score(row) + marks(row) + unseen(row)) for row in rivals
    ]


def _table(name: str, title: str, columns: list[_Column], caption: Iterable[str]) -> Table:
    shown = [dict(zip(distinct(column.rows, "model"), _scores(column.rows), strict=True)) for column in columns]
    models = dict.fromkeys(model for own in sorted(shown, key=len, reverse=True) for model in own)
    rows = [[model, *(own.get(model, "–") for own in shown)] for model in models]
    header, groups = ["model", *(column.name for column in columns)], ("", *(column.group for column in columns))
    return Table(name, title, header, rows, 1, " ".join(caption), groups if any(groups) else (), is_for_paper=True)


def overview_table(parts: dict[str, Row], overall: list[Row]) -> Table:
    """A row for each model, and a column for each evaluation's average."""
    headings = dict.fromkeys(Unit.of(part).heading for part in parts.values())

    def group(part: Row) -> str:
        setting = main_means(part)[0]["setting"]
        return setting if len(headings) == 1 else f"{setting} {Unit.of(part).called}"

    columns = [_Column(group(part), name, main_means(part)) for name, part in parts.items()]
    cells = [row for part in parts.values() for row in part["cells"]]
    caption = [
        f"{with_and(list(headings))}, of {captions.heads(list(parts.values()), cells)}.",
        "Each column is an evaluation's average: out of distribution (OOD) where it has such domains, and else in "
        "distribution (ID).",
    ]
    if overall:
        columns.append(_Column("", "average", overall))
        which = "the evaluations" if len(names := averaged(parts)) == len(parts) else with_and(names)
        caption.append(f"The last weighs {which} equally.")
    caption += [
        *captions.remarks(list(parts.values())),
        *captions.absences(list(parts.values())),
        *captions.intervals({name: own for part in parts.values() for name, own in part["models"].items()}, cells),
        *mark_notes([r for one in columns for r in one.rows]),
    ]
    return _table("overview", "All evaluations", columns, caption)


def domain_tables(part: Row) -> Iterator[tuple[str, Table]]:
    """As the anchoring paper has DomainNet: a row for each target, and the models side by side under each source.

    Swept models get one for each set of values that they all have, which is yielded with it. A large one is left out.
    """
    cells = select(part["summary"], scope="cell", setting="OOD")
    sources, outside = distinct(cells, "source"), set(distinct(cells, "target"))
    targets = [target for target in distinct(part["cells"], "target") if target in outside]
    if len(sources) < 2 or part["left_out"] or len(targets) > _MAX_DOMAIN_ROWS:
        return
    variants = {name: name.removeprefix(arm["model"]) for name, arm in part["models"].items()}
    for variant in dict.fromkeys(filter(None, variants.values())) or [""]:
        models = [name for name, own in variants.items() if own in ("", variant)]
        has_all = {part["models"][name]["model"] for name in models} == {a["model"] for a in part["models"].values()}
        if has_all and len(models) > 1 and len(models) * len(sources) <= _MAX_DOMAIN_COLUMNS:
            yield variant, _domain_table(part, models, sources, targets, variant)


def _domain_table(part: Row, models: list[str], sources: list[str], targets: list[str], variant: str) -> Table:
    cells = [row for row in select(part["summary"], scope="cell", setting="OOD") if row["model"] in models]
    scored = [row for row in select(part["cells"], setting="OOD") if row["model"] in models]
    places = _by_place(cells)

    def entries(source: str, target: str) -> list[str]:
        return _scores(places[source, target]) if (source, target) in places else ["–"] * len(models)

    rows = [[target, *(entry for source in sources for entry in entries(source, target))] for target in targets]
    header = ["target", *[part["models"][model]["model"] for model in models] * len(sources)]
    groups = ("", *(f"source: {source}" for source in sources for _ in models))
    heading = Unit.of(part).heading.replace("Top-1", "top-1")
    caption = [f"OOD {heading} on {with_and(part['datasets'])}, of {captions.heads([part], scored)}."]
    caption += [f"Swept models are at {variant[1:-1]}."] if variant else []
    caption += [captions.images(part, scored), *captions.intervals(part["models"], scored), *mark_notes(cells)]
    return Table("domains", "By source domain", header, rows, 1, " ".join(caption), groups, is_for_paper=True)
