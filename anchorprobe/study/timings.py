"""What each unit took: a training by its log, and an extraction or a probe by a record of its own."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from anchorprobe.study.study import Run, Study
from anchorprobe_core.storage.damage import is_sound
from anchorprobe_core.storage.formats import read_document
from anchorprobe_core.storage.hashes import hash_json


def timing_file(study: Study, stage: str, first: Run) -> Path:
    """Of the unit that begins with that run. Its features are in the name, so other settings have other records."""
    features = [study.features(first, name).key for name in study.evaluations]
    return study.experiment.output / "timings" / f"{stage}-{hash_json([str(first), features])[:16]}.json"


def stored_timing(file: Path) -> dict[str, Any]:
    """Empty if it is missing or damaged."""
    return read_document(file, "timing") if is_sound(file, read_document, "timing") else {}


def timings(study: Study, runs: list[Run], logs: dict[Run, list[dict[str, Any]]]) -> list[dict[str, Any]]:
    """Rows of `stage`, `of`, `seconds`, `images` and `images_per_second`, for the units that have a record."""
    stored = (stored_timing(timing_file(study, stage, run)) for stage in ("extract", "probe") for run in runs)
    rows = [row for row in (*_of_trainings(logs), *stored) if row.get("seconds")]
    return [row | {"images_per_second": row["images"] / row["seconds"]} for row in rows]


def _of_trainings(logs: dict[Run, list[dict[str, Any]]]) -> Iterator[dict[str, Any]]:
    for run, log in logs.items():
        if log and run.arm.recipe:
            seconds, images = sum(one.get("seconds", 0) for one in log), log[-1]["step"] * run.arm.recipe.batch_size
            yield {"stage": "pretrain", "of": str(run), "seconds": seconds, "images": images}
