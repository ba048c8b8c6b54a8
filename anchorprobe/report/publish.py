"""Writing the findings in every form."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path

from anchorprobe.findings.frames import with_any_names
from anchorprobe.report import figures
from anchorprobe.report.formats import as_csv, as_latex, as_markdown
from anchorprobe.report.page import render_page
from anchorprobe.report.replacing import replace_report
from anchorprobe.report.tables import Row, by_evaluation, tables_of
from anchorprobe_core.storage.hashes import hash_json

_CSV_FILES = {"results": "cells", "comparisons": "comparisons", "summary": "summary", "anomalies": "anomalies"}


def publish(results: Row, output: Path) -> None:
    files = {
        name: content.encode(errors="backslashreplace") if isinstance(content, str) else content
        for name, content in _files(results).items()
    }
    replace_report(output, results, files)


def _slug(name: str) -> str:
    """A file name for a user's name, with a hash where anything had to change."""
    safe = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[:60]
    return safe if safe == name else f"{safe}-{hash_json(name)[:6]}".lstrip("-")


@with_any_names
def _files(results: Row) -> dict[str, str | bytes]:
    sections: list[Row] = [
        {"name": name, "part": part, "tables": tables_of(part)} for name, part in by_evaluation(results).items()
    ]
    files: dict[str, str | bytes] = {
        f"{name}.csv": as_csv(results[key]) for name, key in _CSV_FILES.items() if results[key]
    }
    by_class = [
        row | {"class": name, "accuracy": value}
        for row in results["per_class"]
        for name, value in row["accuracy"].items()
    ]
    files["per_class.csv"] = as_csv(by_class)

    def drawn(name: str, drawing: figures.Drawing) -> bytes:
        rendered = figures.render(drawing)
        files[f"figures/{name}.pdf"] = rendered["pdf"]
        return rendered["svg"]

    for section in sections:
        stem, section["figures"] = _slug(section["name"]), defaultdict(list)
        for name, table in section["tables"].items():
            files |= {f"tables/{stem}.{name}.md": as_markdown(table), f"tables/{stem}.{name}.tex": as_latex(table)}
        for kind, subject, drawing in figures.drawings(section["part"], results["models"]):
            name = f"{stem}.{kind}" + (f".{_slug(subject)}" if subject else "")
            section["figures"][kind].append((subject, drawn(name, drawing)))
    logs = [run for run in results["training"] if run["log"]]
    curves = drawn("training", partial(figures.training, logs)) if logs else None
    files["report.html"] = render_page(results, sections, curves)
    return files
