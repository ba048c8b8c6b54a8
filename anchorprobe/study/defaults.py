"""The defaults that a study began with. It keeps them for all its arms, so that its finished work stays finished."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from anchorprobe.config.experiment import Experiment
from anchorprobe.study.earlier import has_runs_of_0_1
from anchorprobe.study.report_files import RESULTS_FILE
from anchorprobe_core.settings import changed_defaults
from anchorprobe_core.storage.damage import is_sound
from anchorprobe_core.storage.formats import read_document
from pretrain.training import RUN_FOLDERS
from probe.method import kinds

DEFAULTS_FILE = "defaults.json"
_WORK = (RESULTS_FILE, "probes", "timings", "cache/features", f"checkpoints/{RUN_FOLDERS}")
"""In an output folder."""


class Beginning(NamedTuple):
    defaults: dict[str, Any]
    """Those that differed from the frozen values."""
    is_new: bool = False
    """It takes today's, which are to be recorded before any work."""
    is_of_0_1: bool = False
    """Those releases kept no record, and their defaults are the frozen values."""


def todays_defaults() -> dict[str, Any]:
    """Those that differ from the frozen values."""
    kinds()  # A study without evaluations has not imported their settings, and may get some later.
    return changed_defaults()


def beginning_of(experiment: Experiment) -> Beginning:
    record, has_work = experiment.output / DEFAULTS_FILE, _holds(experiment.output, _WORK)
    if not record.exists() and (has_work or has_runs_of_0_1(experiment)):
        return Beginning({}, is_of_0_1=True)
    may_have_work = (
        has_work or _holds(experiment.checkpoint_dir, [RUN_FOLDERS]) or _holds(experiment.cache_dir, ["features"])
    )
    if may_have_work and is_sound(record, read_document, "defaults"):
        return Beginning(read_document(record, "defaults")["defaults"])
    return Beginning(todays_defaults(), is_new=True)


def _holds(folder: Path, patterns: Iterable[str]) -> bool:
    return any(next(folder.glob(pattern), None) for pattern in patterns)
