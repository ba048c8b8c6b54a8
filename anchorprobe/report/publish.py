"""Writing the findings in every form."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from anchorprobe.findings import ranking
from anchorprobe.findings.frames import with_any_names
from anchorprobe.report import breakdowns, canvas, curves, figures, measured, task_figures
from anchorprobe.report.canvas import Drawing
from anchorprobe.report.formats import as_csv, as_latex, as_markdown
from anchorprobe.report.page import lead_of, render_page, with_examples
from anchorprobe.report.paper import domain_tables, overview_table, paper_table
from anchorprobe.report.replacing import replace_report
from anchorprobe.report.standings import MOST_ROWS, Standing, leading, standing_table, standings
from anchorprobe.report.tables import Row, Table, by_evaluation, compared_name, distinct, select, tables_of
from anchorprobe.report.thumbnails import Thumbnails
from anchorprobe.report.units import Unit
from anchorprobe.study.report_inputs import ScoredImages
from anchorprobe_core.storage.hashes import hash_json

_CSV_FILES = {"results": "cells"} | {
    name: name
    for name in ("comparisons", "pairs", "summary", "anomalies", "safety", "inference", "per_label", "subgroups")
}
Files = dict[str, str | bytes]


def publish(results: Row, output: Path, images: ScoredImages) -> None:
    """Without `images`, the page of examples has no thumbnails."""
    files = {
        name: content.encode(errors="backslashreplace") if isinstance(content, str) else content
        for name, content in _files(results, images).items()
    }
    replace_report(output, results, files)


def main_table(results: Row) -> str:
    """Its path in the output folder."""
    first, *others = results["evaluations"]
    return "tables/overview.tex" if others else f"tables/{_slug(first)}.paper.tex"


def _slug(name: str) -> str:
    """A file name for a user's name, with a hash where anything had to change."""
    safe = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[:60]
    return safe if safe == name else f"{safe}-{hash_json(name)[:6]}".lstrip("-")


@with_any_names
def _files(results: Row, images: ScoredImages) -> Files:
    files: Files = {f"{name}.csv": as_csv(results[key]) for name, key in _CSV_FILES.items() if results[key]}
    files["ranking.csv"] = as_csv([{name: row[name] for name in ranking.COLUMNS} for row in results["ranking"]])
    if per_class := results["per_class"]:
        rows = [row | {"class": name, "accuracy": own} for row in per_class for name, own in row["accuracy"].items()]
        files["per_class.csv"] = as_csv(rows)
    if landscapes := results["landscapes"]:
        files["widths.csv"] = as_csv([{key: row[key] for key in row if key != "accuracy"} for row in landscapes])
    parts = by_evaluation(results)
    sections = [
        {"part": part, "stem": _slug(part["name"]), "tables": _tables(part, files), **_figures(part, files)}
        for part in parts.values()
    ]
    overview = overview_table(parts, results["overall"]) if len(parts) > 1 else None
    if overview:
        _write_table("overview", overview, files)
    logs = [run for run in results["training"] if run["log"]]
    files["report.html"] = render_page(
        "page.html",
        results=results,
        standings=[_standing(results, standing, files) for standing in standings(results)],
        figure_of_cost=_against_cost(leading(results)[0], files),
        sections=sections,
        overview=overview,
        series=list(_series(list(parts.values()), files)),
        training=_drawn(partial(figures.training, logs), files, "training") if logs else None,
    )
    if with_examples(results["explanations"]):
        files["examples.html"] = render_page("examples.html", sections=sections, thumbnail=Thumbnails(images))
    return files


def _standing(results: Row, standing: Standing, files: Files) -> Row:
    name = "ranking" if standing.evaluation is None else f"{_slug(standing.evaluation)}.ranking"
    _write_table(name, standing_table(results, standing), files)
    return lead_of(results, standing) | {"evaluation": standing.evaluation, "leads": standing in leading(results)}


def _against_cost(standing: Standing, files: Files) -> Row | None:
    rows = [row for row in standing.rows if row["flops"] and row["score"] is not None][:MOST_ROWS]
    if len(rows) < 2:
        return None
    svg = _drawn(partial(curves.against_cost, rows), files, "cost")
    return {"of": standing.evaluation, "title": Unit.of(rows[0]).title, "svg": svg}


def _write_table(name: str, table: Table, files: Files) -> None:
    files |= {f"tables/{name}.md": as_markdown(table), f"tables/{name}.tex": as_latex(table, name)}


def _tables(part: Row, files: Files) -> dict[str, Table]:
    stem, tables = _slug(part["name"]), {"paper": paper_table(part)} | tables_of(part)
    if part["by_subgroup"]:
        tables["subgroups"] = breakdowns.subgroups_table(part)
    if part["per_label"] and not part["positive"]:
        tables["labels"] = breakdowns.labels_table(part)
    if part["landscapes"]:
        tables["landscape"] = measured.landscape_table(part)
    if part["inference"]:
        tables["inference"] = measured.inference_table(part)
    for name, table in tables.items():
        _write_table(f"{stem}.{name}", table, files)
    for variant, table in domain_tables(part):
        _write_table(f"{stem}.domains" + (f".{_slug(variant)}" if variant else ""), table, files)
    return tables


def _drawn(drawing: Drawing, files: Files, *names: str) -> bytes:
    """The SVG for the page. The PDF goes into `files`."""
    rendered = canvas.render(drawing)
    files |= {f"figures/{name}.pdf": rendered["pdf"] for name in names}
    return rendered["svg"]


def _figures(part: Row, files: Files) -> Row:
    """One evaluation's `figures` by their kind, and its `sweeps` by their key."""
    stem = _slug(part["name"])
    means = [row for row in part["comparisons"] if row["scope"].startswith("mean") and row["verdict"]]
    means = [row | {"model": compared_name(part, row)} for row in means]
    has_both = len(part["models"]) > 1 and len(distinct(part["summary"], "setting")) > 1
    drawings = {
        "differences": partial(figures.differences, means) if means else None,
        "id-ood": partial(curves.id_against_ood, part) if has_both else None,
        "severity": curves.against_severity(part),
        "heat-maps": partial(figures.heat_maps, part),
        "reliability": partial(figures.reliability, part["reliability"]) if part["reliability"] else None,
        "roc": partial(task_figures.roc_and_precision, part) if part["curves"] else None,
        "predicted": partial(task_figures.predicted_against_true, part["samples"]) if part["samples"] else None,
        "anomalies": partial(figures.anomalies, part["anomalies"]) if part["anomalies"] else None,
        "inference": partial(curves.against_time, measured.timed(part)) if part["inference"] else None,
    }
    for setting in distinct(part["landscapes"], "setting"):
        drawings[f"landscape-{setting.lower()}"] = partial(measured.landscapes, part, setting)
    return {
        "figures": {kind: _drawn(drawing, files, f"{stem}.{kind}") for kind, drawing in drawings.items() if drawing},
        "sweeps": {
            key: _drawn(drawing, files, *(f"{stem}.sweep.{_slug(model)}" for model in models))
            for key, models, drawing in curves.along_sweeps(part)
        },
    }


def _series(parts: list[Row], files: Files) -> Iterator[Row]:
    for name in distinct(parts, "series"):
        own = select(parts, series=name)
        if drawing := curves.against_shots(own):
            rows = [row for part in own for row in part["summary"]]
            yield {"name": name, "summary": rows, "figure": _drawn(drawing, files, f"{_slug(name)}.shots")}
