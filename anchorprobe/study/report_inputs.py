"""All that the report is made from, and whether the one on disk was made from the same.

The findings are given these inputs and not the study, so nothing that the key misses can reach them.
"""

import json
import platform
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from anchorprobe.study.evaluations import Target
from anchorprobe.study.leaks import domains_seen, was_seen
from anchorprobe.study.probes import Probe, probes_of
from anchorprobe.study.study import Run, Study
from anchorprobe.study.warnings import data_warnings
from anchorprobe_core.storage.formats import read_document, read_metadata
from anchorprobe_core.storage.hashes import hash_array, hash_bytes
from pretrain.log import read_log

RESULTS_FILE = "results.json"
_PACKAGES = ("anchorprobe", "torch", "torchvision", "timm", "accelerate", "numpy", "scikit-learn", "pillow")
Row = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    """A run, a source and a target, whose per-image results are in `file`."""

    facts: Row
    """Its columns of `results.csv` that are not computed from those results."""
    target: Target
    file: Path


@dataclass(frozen=True)
class Rejection:
    """A run, a source and a data set of anomalies, whose per-image scores are in `file`."""

    facts: Row
    file: Path


@dataclass(frozen=True)
class ReportInputs:
    cells: list[Cell]
    """By evaluation, arm, seed, source and target."""
    rejections: list[Rejection]
    baseline: str
    """It has no cells if it has failed."""
    context: Row
    """The parts of `results.json` that no per-image result enters."""

    @cached_property
    def key(self) -> str:
        scored: list[Cell | Rejection] = [*self.cells, *self.rejections]
        stored = [[one.facts, read_metadata(one.file, "predictions")] for one in scored]
        origins = [hash_array(target.images.origins) for target in dict.fromkeys(cell.target for cell in self.cells)]
        return hash_bytes(json.dumps([stored, origins, self.baseline, self.context]).encode(), *_reporting_code())


def is_reported(study: Study, runs: list[Run]) -> bool:
    """For runs that are all probed."""
    output = study.experiment.output
    if not (output / RESULTS_FILE).exists():
        return False
    document = read_document(output / RESULTS_FILE, "results")
    whole = all((output / name).exists() for name in document.get("files", ()))
    return whole and document.get("key") == report_inputs(study, runs).key


def report_inputs(study: Study, runs: list[Run], failures: Sequence[str] = ()) -> ReportInputs:
    cards = {run.arm: study.weights(run).card for run in runs}
    order = list(study.evaluations)
    probes = [probe for run in runs for probe in probes_of(study, run)]
    probes.sort(key=lambda probe: order.index(probe.evaluation.name))
    rejections = [
        Rejection(_names(probe) | {"anomalies": name}, probe.anomalies_file(images))
        for probe in probes
        for name, images in probe.evaluation.anomalies.items()
    ]
    context = {
        "note": study.experiment.settings.note,
        "failures": list(failures),
        "warnings": data_warnings(study, cards),
        "models": {arm.name: {"model": arm.model, "swept": arm.swept} for arm in cards},
        "training": _logs(study, runs),
        "provenance": _provenance(study, runs),
    }
    return ReportInputs(list(_cells(study, probes)), rejections, next(iter(study.experiment.arms)), context)


def _names(probe: Probe) -> Row:
    run = probe.run
    return {"evaluation": probe.evaluation.name, "model": run.arm.name, "seed": run.seed, "source": probe.source.name}


def _cells(study: Study, probes: list[Probe]) -> Iterator[Cell]:
    output, is_seen = study.experiment.output, cache(partial(was_seen, study))
    for probe in probes:
        seen = domains_seen(study, probe.run.arm, probe.request.card, probe.evaluation)
        for target in probe.evaluation.targets:
            file = probe.predictions_file(target)
            facts = _names(probe) | {
                "target": target.name,
                "setting": target.setting(probe.source),
                "n": len(target.images),
                "severity": target.severity,
                "passes": probe.request.passes,
                "probe": probe.settings.kind,
                "head": probe.head_files[0].relative_to(output).as_posix(),
                "predictions": file.relative_to(output).as_posix(),
                "target_seen": is_seen(target, seen),
            }
            yield Cell(facts, target, file)


def _logs(study: Study, runs: list[Run]) -> list[Row]:
    """One log for each checkpoint, under the first arm that uses it."""
    first: dict[Path, Run] = {}
    for run in runs:
        if run.arm.recipe:
            first.setdefault(study.training(run).folder, run)
    return [{"model": run.arm.name, "seed": run.seed, "log": read_log(folder)} for folder, run in first.items()]


def _provenance(study: Study, runs: list[Run]) -> Row:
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
                "weights": study.weights(run).hash,
                "features": {name: study.request(run, name).store.folder.name for name in study.evaluations},
            }
            for run in runs
        },
        "config": study.experiment.resolved(),
    }


def _reporting_code() -> list[bytes]:
    """In the key, so that a new metric or a corrected verdict shows without a version that could be forgotten."""
    rooms = [Path(str(files("anchorprobe"))) / name for name in ("findings", "report")]
    return [file.read_bytes() for room in rooms for kind in ("py", "html") for file in sorted(room.rglob(f"*.{kind}"))]
