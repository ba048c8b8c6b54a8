"""All findings as one document, `results.json`, from which every table and figure is made."""

from anchorprobe.findings.anomalies import anomaly_means, anomaly_rows
from anchorprobe.findings.cells import COLUMNS, over_seeds, read_cells
from anchorprobe.findings.columns import mean_curves, per_label, samples
from anchorprobe.findings.comparisons import comparisons
from anchorprobe.findings.doubts import head_warnings, naming_warnings, undefined_warnings
from anchorprobe.findings.explanations import explanations
from anchorprobe.findings.frames import rows_of, with_any_names
from anchorprobe.findings.landscapes import landscape_rows, landscape_warnings
from anchorprobe.findings.ranking import rankings
from anchorprobe.findings.safety import safety
from anchorprobe.findings.scopes import main_cells
from anchorprobe.findings.subgroups import subgroup_rows
from anchorprobe.findings.summaries import overall, per_class, pooled_reliability, summary
from anchorprobe.study.about import averaged
from anchorprobe.study.cells import Row
from anchorprobe.study.report_inputs import ReportInputs


@with_any_names
def gather(inputs: ReportInputs) -> Row:
    key = inputs.key  # Before the files are read, so that a change meanwhile leaves the report out of date.
    frame, scored, pairing = read_cells(inputs.cells), over_seeds(inputs.cells), inputs.pairing
    cells, of_classes = rows_of(frame[COLUMNS]), frame[frame["task"] == "classes"]
    evaluations = inputs.context["evaluations"]
    names = averaged(evaluations)
    ranking, pairs = rankings(frame, scored, pairing, inputs.context["costs"], names)
    datasets = [evaluations[name]["datasets"][0] for name in names]
    landscapes, labels, subgroups = landscape_rows(inputs.landscapes), per_label(frame), subgroup_rows(inputs.cells)
    warnings = [*undefined_warnings(cells, labels, subgroups), *head_warnings(cells), *naming_warnings(frame)]
    warnings += landscape_warnings(landscapes, cells)
    return {
        "key": key,
        **inputs.context,
        "warnings": inputs.context["warnings"] + warnings,
        "verdict": {
            "ranks": pairing.ranks,
            "is_named": pairing.is_named,
            "margin": pairing.margin,
        },
        "ranking": ranking,
        "pairs": pairs,
        "comparisons": comparisons(frame, scored, pairing),
        "summary": summary(frame, scored),
        "cells": cells,
        "anomalies": anomaly_rows(inputs.rejections),
        "anomaly_means": anomaly_means(inputs.rejections),
        "safety": safety(frame, inputs.rejections, pairing),
        "landscapes": landscapes,
        "reliability": pooled_reliability(of_classes),
        "per_class": per_class(of_classes),
        "per_label": labels,
        "curves": mean_curves(main_cells(frame)),
        "samples": samples(main_cells(frame)),
        "subgroups": subgroups,
        "overall": overall(frame[frame["evaluation"].isin(names)], scored, datasets),
        "explanations": explanations(list(of_classes["cell"]), pairing.baseline),
    }
