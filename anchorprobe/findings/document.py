"""All findings as one document, `results.json`, from which every table and figure is made."""

from collections.abc import Callable

import pandas as pd

from anchorprobe.findings.anomalies import anomaly_means, anomaly_rows
from anchorprobe.findings.cells import columns_of, over_seeds, read_cells
from anchorprobe.findings.comparisons import comparisons
from anchorprobe.findings.explanations import explanations
from anchorprobe.findings.frames import rows_of, with_any_names
from anchorprobe.findings.landscapes import landscape_rows, landscape_warnings
from anchorprobe.findings.ranking import rankings
from anchorprobe.findings.summaries import overall, per_class, pooled_reliability, summary
from anchorprobe.study.cells import Row
from anchorprobe.study.report_inputs import ReportInputs
from anchorprobe_core.errors import listing
from probe.method import kinds

_TROUBLES: dict[str, Callable[[Row], bool]] = {
    "the solver has not converged (raise probe.max_iter)": lambda cell: not cell["converged"],
    "the best C lies at the end of the widest grid": lambda cell: cell["C_at_edge"],
    "the pretrained classifier lacks classes of a target, which count as wrong": (
        lambda cell: kinds()[cell["probe"]].is_classifier and cell["n_unknown_class"] > 0
    ),
}


@with_any_names
def gather(inputs: ReportInputs) -> Row:
    key = inputs.key  # Before the files are read, so that a change meanwhile leaves the report out of date.
    frame = read_cells(inputs.cells)
    metrics = list(dict.fromkeys(name for cell in inputs.cells for name in cell.task.metrics))
    cells, scored = rows_of(frame[columns_of(metrics)]), over_seeds(inputs.cells, frame["scores"])
    pairing = inputs.pairing
    ranking, pairs = rankings(frame, scored, pairing, inputs.context["costs"])
    landscapes = landscape_rows(inputs.landscapes)
    warnings = [*_head_warnings(cells), *_naming_warnings(frame), *landscape_warnings(landscapes, cells)]
    return {
        "key": key,
        **inputs.context,
        "warnings": inputs.context["warnings"] + warnings,
        "verdict": {
            "ranks": pairing.ranks,
            "is_named": bool(pairing.named),
            "margin": pairing.margin,
        },
        "ranking": ranking,
        "pairs": pairs,
        "comparisons": comparisons(frame, scored, pairing),
        "summary": summary(frame, scored, metrics),
        "cells": cells,
        "anomalies": anomaly_rows(inputs.rejections),
        "anomaly_means": anomaly_means(inputs.rejections),
        "landscapes": landscapes,
        "reliability": pooled_reliability(frame),
        "per_class": per_class(frame),
        "overall": overall(frame, scored, [about["datasets"][0] for about in inputs.context["evaluations"].values()]),
        "explanations": explanations(inputs.cells, pairing.baseline),
    }


def _head_warnings(cells: list[Row]) -> list[str]:
    found = []
    for text, has in _TROUBLES.items():
        if heads := dict.fromkeys("{model} on {source} in {evaluation}".format(**cell) for cell in cells if has(cell)):
            found.append(f"{text}: {listing(heads)}")
    return found


def _naming_warnings(cells: pd.DataFrame) -> list[str]:
    found = []
    for (evaluation, target), own in cells.dropna(subset="relabelled").groupby(["evaluation", "target"], sort=False):
        cell = own.iloc[0]
        found.append(
            f'evaluation "{evaluation}": the classes of {target} may be named or numbered unlike the head\'s: '
            f"swapping their names would take {cell['model']} on {cell['source']} from "
            f"{cell['accuracy']:.0%} to {cell['relabelled']:.0%}"
        )
    return found
