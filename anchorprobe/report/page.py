"""The self-contained HTML page."""

import base64
import json
from importlib.resources import files

import jinja2
import pandas as pd

from anchorprobe.report.tables import Row, distinct, interval, mark_notes, marks, percent, select

_HARDEST = 15


def _grids(part: Row) -> list[Row]:
    """For each model, its accuracy and its difference from the baseline by (source, target)."""
    cells, compared = select(part["summary"], scope="cell"), select(part["comparisons"], scope="cell")
    return [
        {
            "model": model,
            "accuracy": {(row["source"], row["target"]): row for row in select(cells, model=model)},
            "difference": {(row["source"], row["target"]): row for row in select(compared, model=model)},
        }
        for model in distinct(cells, "model")
    ]


def _hardest_classes(part: Row) -> list[tuple[str, list[float]]]:
    """Each model's accuracy, averaged over the cells, on the classes where the first model does worst."""
    cells = pd.DataFrame([row["accuracy"] for row in part["per_class"]])
    means = cells.groupby(pd.Series([row["model"] for row in part["per_class"]]), sort=False).mean()
    return sorted(means.to_dict("list").items(), key=lambda item: item[1][0])[:_HARDEST]


def render_page(results: Row, sections: list[Row], training: bytes | None) -> str:
    """Each of `sections` has an evaluation's `name`, `part` of the results, `tables` and SVG `figures`."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "percent": percent,
        "interval": interval,
        "marks": marks,
        "mark_notes": mark_notes,
        "distinct": distinct,
        "grids": _grids,
        "hardest_classes": _hardest_classes,
        "json": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
        "svg": lambda content: "data:image/svg+xml;base64," + base64.b64encode(content).decode(),
    }
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.render(results=results, sections=sections, training=training)
