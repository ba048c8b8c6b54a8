"""The HTML pages. Each loads nothing from outside."""

import base64
import json
from typing import Any

import jinja2
import pandas as pd

from anchorprobe.report.answers import answer, cost_of_best
from anchorprobe.report.captions import severities
from anchorprobe.report.figures import has_many_cells, shading
from anchorprobe.report.standings import MOST_ROWS, Standing, leading, standing_table
from anchorprobe.report.tables import (
    Best,
    Row,
    bare_score,
    distinct,
    grids,
    interval,
    mark_notes,
    marks,
    percent,
    unseen,
)
from anchorprobe.report.units import Unit

_HARDEST = 15


def _hardest_classes(part: Row) -> list[tuple[str, list[float]]]:
    """Each model's accuracy, averaged over the cells, on the classes where the first model does worst."""
    cells = pd.DataFrame([row["accuracy"] for row in part["per_class"]])
    means = cells.groupby(pd.Series([row["model"] for row in part["per_class"]]), sort=False).mean()
    return sorted(means.to_dict("list").items(), key=lambda item: item[1][0])[:_HARDEST]


def with_examples(explanations: list[Row]) -> list[Row]:
    return [row for row in explanations if any(row["galleries"].values())]


def render_page(template: str, **content: Any) -> str:
    return _environment().get_template(template).render(content)


def lead_of(results: Row, standing: Standing) -> Row:
    table = standing_table(results, standing, MOST_ROWS)
    return {"answer": answer(results, standing), "cost": cost_of_best(results, standing), "table": table}


def render_for_notebook(results: Row, warnings: list[str]) -> str:
    """The answer, its table, and what could change it."""
    leads = [lead_of(results, standing) for standing in leading(results)]
    return render_page("notebook.html", leads=leads, caveats=results["caveats"], warnings=warnings)


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": percent,
        "bare_score": bare_score,
        "unit": Unit.of,
        "shading": shading,
        "interval": interval,
        "marks": marks,
        "unseen": unseen,
        "mark_notes": mark_notes,
        "distinct": distinct,
        "grids": grids,
        "severities": severities,
        "hardest_classes": _hardest_classes,
        "with_examples": with_examples,
        "json": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
        "svg": lambda content: "data:image/svg+xml;base64," + base64.b64encode(content).decode(),
    }
    environment.tests |= {"best": lambda cell: isinstance(cell, Best), "crowded": has_many_cells}
    return environment
