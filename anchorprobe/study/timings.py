"""What each unit took: a training by its log, and an extraction or a probe by a record of its own."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from anchorprobe.study.models.run import Run
from anchorprobe.study.taking_part import evaluations_of
from anchorprobe_core.storage.damage import is_sound
from anchorprobe_core.storage.formats import read_document
from anchorprobe_core.storage.hashes import hash_json
from pretrain.log import read_log
from pretrain.training import Training


class Log(NamedTuple):
    """Of a training, under the first run that uses it."""

    run: Run
    training: Training
    records: list[dict[str, Any]]


def logs_of(runs: list[Run]) -> list[Log]:
    logs: dict[Path, Log] = {}
    for run in runs:
        for training in (one for one in run.trainings if one.folder not in logs):
            logs[training.folder] = Log(run, training, read_log(training.folder))
    return list(logs.values())


def timing_file(stage: str, first: Run) -> Path:
    """Of the unit that begins with that run. Its features are in the name, so other settings have other records."""
    features = [first.features(name).key for name in evaluations_of(first.arm, first.card())]
    return first.study.experiment.output / "timings" / f"{stage}-{hash_json([str(first), features])[:16]}.json"


def stored_timing(file: Path) -> dict[str, Any]:
    """Empty if it is missing or damaged."""
    return read_document(file, "timing") if is_sound(file, read_document, "timing") else {}


def timings(runs: list[Run], logs: list[Log]) -> list[dict[str, Any]]:
    """Rows of `stage`, `of`, `seconds`, `images` and `images_per_second`, for the units that have a record."""
    stored = (stored_timing(timing_file(stage, run)) for stage in ("extract", "probe") for run in runs)
    rows = [row for row in (*_of_trainings(logs), *stored) if row.get("seconds")]
    return [row | {"images_per_second": row["images"] / row["seconds"]} for row in rows]


def _of_trainings(logs: list[Log]) -> Iterator[dict[str, Any]]:
    for run, training, records in logs:
        if records:
            seconds, steps = sum(one.get("seconds", 0) for one in records), records[-1]["step"]
            yield {
                "stage": "pretrain",
                "of": str(run),
                "seconds": seconds,
                "images": steps * training.recipe.batch_size,
            }
