"""Gathering the probes' files into one document, from which every table and figure is made."""

import platform
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import numpy as np

from anchorprobe.audit import data_warnings, domains_seen, was_seen
from anchorprobe.cells import Probe
from anchorprobe.study import Run, Study
from anchorprobe.tasks import Target, Task
from anchorprobe.verdicts import Outcomes, Row, compare, scopes
from anchorprobe_core.errors import listing
from anchorprobe_core.storage.formats import read_header
from pretrain.log import read_log

_PACKAGES = ("anchorprobe", "torch", "torchvision", "timm", "accelerate", "numpy", "scikit-learn", "pillow")


def gather(study: Study, runs: list[Run], failures: list[str]) -> dict[str, Any]:
    arms = list(dict.fromkeys(run.arm for run in runs))
    cells: list[Row] = []
    anomalies: list[Row] = []
    details: list[Row] = []
    outcomes: dict[Task, list[Outcomes]] = {task: [] for task in study.tasks.values()}
    for task in study.tasks.values():
        for arm in arms:
            own = [run for run in runs if run.arm is arm]
            seen = domains_seen(study, own[0], task.name)
            flagged = {target: was_seen(study, target, seen) for target in task.targets}
            outcomes[task].append(found := Outcomes(arm.name, {}))
            for probe in (Probe(study, run, task, source) for run in own for source in task.sources):
                rows = []
                for target in task.targets:
                    arrays, header = probe.predictions(target)
                    found.cells.setdefault((probe.source.name, target.name), []).append(arrays["correct"])
                    rows.append(_cell(probe, target, arrays, header) | {"target_seen": flagged[target]})
                    details.append(rows[-1] | {key: header[key] for key in ("per_class", "reliability")})
                cells += _with_drops(rows)
                anomalies += _anomalies(probe)
    has_baseline = arms[0] is next(iter(study.experiment.arms.values()))
    return {
        "note": study.experiment.settings.note,
        "failures": failures,
        "warnings": data_warnings(study, runs) + _fit_warnings(cells),
        "models": {arm.name: {"model": arm.model, "swept": arm.swept} for arm in arms},
        "comparisons": compare(outcomes) if has_baseline else [],
        "summary": [row for task in outcomes for arm in arms for row in _summary(task, arm.name, cells)],
        "cells": cells,
        "anomalies": anomalies,
        **_details(details),
        "training": _training(study, runs),
        "provenance": _provenance(study, runs),
    }


def _mean(values: Iterable[float | None]) -> float | None:
    given = list(values)
    return None if None in given else float(np.mean(np.array(given, float)))


def _names(probe: Probe) -> Row:
    return {
        "evaluation": probe.task.name,
        "model": probe.run.arm.name,
        "seed": probe.run.seed,
        "source": probe.source.name,
    }


def _cell(probe: Probe, target: Target, arrays: dict[str, np.ndarray], header: dict[str, Any]) -> Row:
    """Few-shot metrics are means over the draws; `C` and `head` are those of the first."""
    fits, draws, output = header["fits"], header["metrics"], probe.study.experiment.output
    return {
        **_names(probe),
        "target": target.name,
        "setting": target.setting(probe.source),
        "n": len(target.images),
        **{name: _mean(draw[name] for draw in draws) for name in draws[0]},
        "drop": None,
        "spread": float(arrays["spread"].mean()) if "spread" in arrays else None,
        "severity": target.severity,
        "n_unknown_class": int((arrays["label"] < 0).sum()),
        "passes": probe.request.passes,
        "probe": probe.settings.kind,
        "n_train": fits[0].get("n_train"),
        "draws": len(draws),
        "C": fits[0].get("C"),
        "converged": all(fit.get("converged", True) for fit in fits),
        "C_at_edge": any(fit.get("at_edge", False) for fit in fits),
        "head": probe.head_file().relative_to(output).as_posix(),
        "predictions": probe.predictions_file(target).relative_to(output).as_posix(),
    }


def _with_drops(rows: list[Row]) -> list[Row]:
    """The drop of an OOD cell is the same head's ID accuracy less its own."""
    if inside := [row["accuracy"] for row in rows if row["setting"] == "ID"]:
        for row in rows:
            row["drop"] = float(np.mean(inside)) - row["accuracy"] if row["setting"] == "OOD" else None
    return rows


def _anomalies(probe: Probe) -> list[Row]:
    return [
        _names(probe) | {"anomalies": name, "score": score} | {key: _mean(d[key] for d in draws) for key in draws[0]}
        for name, images in probe.task.anomalies.items()
        for score, draws in read_header(probe.anomalies_file(images), "predictions")["metrics"].items()
    ]


def _summary(task: Task, model: str, cells: list[Row]) -> Iterable[Row]:
    """Means over cells and seeds. `accuracy_sd` is over seeds, and None for a single one."""
    by_cell: dict[tuple[str, str], list[Row]] = {}
    for row in cells:
        if (row["evaluation"], row["model"]) == (task.name, model):
            by_cell.setdefault((row["source"], row["target"]), []).append(row)
    for (scope, source, target), members in scopes(task).items():
        rows = [row for cell in members for row in by_cell[cell]]
        by_seed = np.mean([[row["accuracy"] for row in by_cell[cell]] for cell in members], 0)
        yield {
            **{"evaluation": task.name, "model": model, "scope": scope, "source": source, "target": target},
            "setting": rows[0]["setting"],
            "target_seen": any(row["target_seen"] and row["setting"] == "OOD" for row in rows),
            "seeds": len(by_seed),
            "passes": rows[0]["passes"],
            "accuracy": float(by_seed.mean()),
            "accuracy_sd": float(by_seed.std(ddof=1)) if len(by_seed) > 1 else None,
            **{
                name: _mean(row[name] for row in rows)
                for name in ("balanced_accuracy", "top5", "nll", "brier", "ece", "smoothed_ece", "drop", "spread")
            },
        }


def _details(rows: list[Row]) -> dict[str, list[Row]]:
    """Reliability bins pooled over cells and seeds, and per-class accuracy averaged over seeds."""
    bins: dict[tuple[str, ...], np.ndarray] = {}
    classes: dict[tuple[str, ...], list[dict[str, float]]] = {}
    pooled, cell = ("evaluation", "model", "setting"), ("evaluation", "model", "source", "target")
    for row in rows:
        key = tuple(row[name] for name in pooled)
        bins[key] = bins.get(key, 0) + np.array(row["reliability"])
        classes.setdefault(tuple(row[name] for name in cell), []).append(row["per_class"])
    return {
        "reliability": [dict(zip(pooled, key, strict=True), bins=sums.tolist()) for key, sums in bins.items()],
        "per_class": [
            dict(zip(cell, key, strict=True), accuracy={c: sum(s[c] for s in seeds) / len(seeds) for c in seeds[0]})
            for key, seeds in classes.items()
        ],
    }


def _fit_warnings(cells: list[Row]) -> list[str]:
    troubles = {
        "the solver has not converged (raise probe.max_iter)": lambda row: not row["converged"],
        "the best C lies at the end of the widest grid": lambda row: row["C_at_edge"],
        "the pretrained classifier lacks classes of a target, which count as wrong": (
            lambda row: row["probe"] == "none" and row["n_unknown_class"]
        ),
    }
    found = []
    for text, has in troubles.items():
        if heads := dict.fromkeys("{model} on {source} in {evaluation}".format(**row) for row in cells if has(row)):
            found.append(f"{text}: {listing(heads)}")
    return found


def _training(study: Study, runs: list[Run]) -> list[Row]:
    """One log for each checkpoint, under the first arm that uses it."""
    first = {study.training(run).folder: run for run in reversed(runs) if run.arm.recipe}
    return [
        {"model": run.arm.name, "seed": run.seed, "log": read_log(study.training(run).folder)}
        for run in runs
        if run in first.values()
    ]


def _provenance(study: Study, runs: list[Run]) -> dict[str, Any]:
    return {
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}},
        "data": {
            f"{manifest.name}: {domain} {split}": {"images": len(images), "hash": images.fingerprint}
            for manifest in study.manifests
            for (domain, split), images in manifest.parts.items()
        },
        "runs": {
            str(run): {
                "checkpoint": study.checkpoint(run).parent.name,
                "weights": study.request(run, next(iter(study.tasks))).weights_hash,
                "features": {name: study.request(run, name).store.folder.name for name in study.tasks},
            }
            for run in runs
        },
        "config": study.experiment.resolved(),
    }
