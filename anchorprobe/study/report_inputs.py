"""All that the report is made from, and whether the one on disk was made from the same.

The findings are given these inputs and not the study, so nothing that the key misses can reach them.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path

from anchorprobe.config.pairs import Pairing
from anchorprobe.study.about import about_evaluations, about_model, pairing_among
from anchorprobe.study.cells import Cell, Rejection, Row, cells_of, names_of, rejections_of
from anchorprobe.study.choices import choices_made, main_choices
from anchorprobe.study.costs import costs_of
from anchorprobe.study.leaks import Leaks
from anchorprobe.study.measurements import InferenceTime, inference_times_of, landscapes_of
from anchorprobe.study.models.run import Run
from anchorprobe.study.models.seeds import require_true_seeds
from anchorprobe.study.probes import Probe, probes_of
from anchorprobe.study.report_files import intact_files, stored_report
from anchorprobe.study.study import Study
from anchorprobe.study.taking_part import absent_from
from anchorprobe.study.timings import logs_of, stored_timing, timings
from anchorprobe.study.warnings import data_warnings
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.errors import UserError, listing
from anchorprobe_core.storage.formats import read_metadata
from anchorprobe_core.storage.hashes import hash_array, hash_bytes
from anchorprobe_core.versions import versions
from pretrain.log import damaged_lines
from probe.heads import made_from

ScoredImages = dict[tuple[str, str, str], Images]
"""By evaluation, source and target."""


@dataclass(frozen=True)
class ReportInputs:
    cells: list[Cell]
    """By evaluation, arm, seed, source and target."""
    rejections: list[Rejection]
    landscapes: list[Row]
    """A cell's names, setting and count of `classes`, and how many of its `images` are `correct` [y, x]."""
    pairing: Pairing
    """Of all arms of the config. One that failed has no cells."""
    context: Row
    """The parts of `results.json` that no per-image result enters."""

    def scored_images(self) -> ScoredImages:
        return {(c.facts["evaluation"], c.facts["source"], c.facts["target"]): c.target.images for c in self.cells}

    @cached_property
    def key(self) -> str:
        scored: list[Cell | Rejection] = [*self.cells, *self.rejections]
        stored: list[object] = [[one.facts, read_metadata(one.file, "predictions")] for one in scored]
        grouped = dict.fromkeys(cell.images for cell in self.cells)
        arrays = [hash_array(column) for images in grouped for column in (images.origins, images.groups)]
        arrays += [hash_array(cell.overlap) for cell in self.cells if len(cell.overlap) > 1]
        arrays += [hash_array(cell.seen) for cell in self.cells if cell.facts["n_seen"]]
        for one in self.rejections:
            arrays += [hash_array(column) for images in one.images for column in (images.origins, images.groups)]
            arrays += map(hash_array, one.seen)
        stored += [[cell.fitted_share, read_metadata(cell.refits, "predictions")] for cell in self.cells if cell.refits]
        named = {cell.target: cell.subgroups for cell in self.cells if cell.subgroups is not None}
        stored += [own.tolist() for own in named.values()]
        context = self.context | {"provenance": self.context["provenance"] | {"versions": None}}
        inputs = json.dumps([stored, arrays, self.landscapes, asdict(self.pairing), context])
        return hash_bytes(inputs.encode(), *_reporting_code())


def is_reported(study: Study, runs: list[Run]) -> bool:
    """For runs that are all probed."""
    output = study.experiment.output
    document = stored_report(output)
    whole = intact_files(output, document) == document.get("files")
    return whole and document.get("key") == report_inputs(study, runs).key


def report_inputs(study: Study, runs: list[Run], failures: Sequence[str] = ()) -> ReportInputs:
    require_true_seeds(runs)
    cards = {run.arm: run.card() for run in runs}
    leaks, order = Leaks(study, cards), list(study.data.evaluations)
    probes = [probe for run in runs for probe in probes_of(run)]
    probes.sort(key=lambda probe: order.index(probe.evaluation.name))
    cells = [cell for probe in probes for cell in cells_of(probe, leaks)]
    if not cells:
        reasons = (f"{name}: {why}" for own in order for name, why in absent_from(own, cards).items())
        raise UserError(f"no model can have the head that is asked for; {listing(reasons, 3)}")
    rejections = [one for probe in probes for one in rejections_of(probe, leaks)]
    landscapes = [
        names_of(one.probe) | {"setting": one.target.setting(one.probe.source), "classes": one.choices} | one.stored()
        for one in landscapes_of(probes)
    ]
    logs = logs_of(runs)
    pairing = pairing_among(study, cards)
    context = {
        "note": study.experiment.settings.note,
        "failures": list(failures),
        "warnings": [*data_warnings(study, leaks), *_log_warnings(runs)],
        "choices": choices_made(study, leaks),
        "main_choices": main_choices(study),
        "models": {arm.name: about_model(arm, card) for arm, card in cards.items()},
        "costs": [row for cost in costs_of(runs) if (row := cost.row())],
        "evaluations": about_evaluations(study, cards),
        "training": [{"model": run.arm.name, "seed": run.seed, "log": log} for run, _, log in logs],
        "timings": timings(runs, logs),
        "inference": list(map(_inference_row, inference_times_of(probes))),
        "provenance": _provenance(study, runs, probes),
    }
    return ReportInputs(cells, rejections, landscapes, pairing, context)


def _inference_row(timed: InferenceTime) -> Row:
    run, stored = timed.probe.run, stored_timing(timed.file)
    names = {"evaluation": timed.probe.evaluation.name, "model": run.arm.name, "seed": run.seed}
    milliseconds = 1000 * stored["seconds"] / stored["images"]
    return names | {"milliseconds": milliseconds, "batch": stored["batch"], "on": stored["on"]}


def _log_warnings(runs: list[Run]) -> Iterator[str]:
    for run in runs:
        if count := sum(damaged_lines(training.folder) for training in run.trainings):
            yield f"{run}: its training curve leaves out {count:,} damaged line(s) of log.jsonl"


def _provenance(study: Study, runs: list[Run], probes: list[Probe]) -> Row:
    """`runs` and `heads` are read from what was stored. `versions` are those that write the report."""
    heads = {probe.folder.name: made_from(probe.head_files[0]) for probe in probes}
    return {
        "versions": versions(),
        "data": {
            f"{manifest.name}: {domain} {split}": {"images": len(images), "hash": images.fingerprint}
            for manifest in study.data.manifests
            for (domain, split), images in manifest.parts.items()
        },
        "runs": {str(run): run.provenance() for run in runs},
        "heads": {name: record and record["settings"] for name, record in heads.items()},
        "config": study.experiment.resolved(),
    }


def _reporting_code() -> list[bytes]:
    """In the key, so that a new metric or a corrected verdict shows without a version that could be forgotten."""
    rooms = [Path(str(files("anchorprobe"))) / name for name in ("task", "findings", "report")]
    return [file.read_bytes() for room in rooms for kind in ("py", "html") for file in sorted(room.rglob(f"*.{kind}"))]
