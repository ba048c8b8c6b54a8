"""The Python face of the commands."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from anchorprobe.config.experiment import Config, load_experiment
from anchorprobe.config.shorthand import Models
from anchorprobe.running.comparing import answer
from anchorprobe.running.on_demand import extract_missing
from anchorprobe.running.runner import perform
from anchorprobe.steps.importing import import_missing
from anchorprobe.study.given_data import Data
from anchorprobe.study.models.joins import Use
from anchorprobe.study.models.run import Run
from anchorprobe.study.proposal import Question, Shots
from anchorprobe.study.study import Study
from anchorprobe_core.errors import UserError, listing, located, unknown
from anchorprobe_core.runtime.terminal import brief, silenced

if TYPE_CHECKING:
    from anchorprobe.report.reading import Results


@dataclass(frozen=True)
class Features:
    """One split's features, in manifest order."""

    values: np.ndarray
    """float32 [N, D], the mean over references; for tokens, [N, L, D]."""
    labels: np.ndarray
    """Class ids [N], and -1 for an unlabelled image. For several labels or quantities [N, C], with NaN if unknown."""
    ids: np.ndarray
    """Each image's path from the data set's root, or its row [N]."""
    classes: dict[int, str]
    """The names of the classes by id, or of the columns of `labels`."""
    spread: np.ndarray | None
    """RMS standard deviation over references [N]; None for a standard model or a single reference."""
    content_hashes: np.ndarray
    """Text [N]: the first 32 hex digits of the SHA-256 of each image's file."""


def run(
    config_path: Config,
    overrides: Iterable[str] = (),
    *,
    processes: int | None = None,
    jobs: int | None = None,
    quiet: bool = False,
    verbose: bool = False,
) -> Path:
    """Do every stage that is not yet done, as `anchorprobe run` does, and return the output folder.

    The config is a file, or a mapping with the same keys. Raises `UserError` for bad input, and after the other arms
    have finished if one has failed. A bug is then its `__cause__`. With `quiet`, nothing is printed,
    and with `verbose` every step and table.
    Units run one at a time, unless `jobs` says how many may run side by side.
    """
    if jobs is not None and not (isinstance(jobs, Integral) and jobs >= 1):
        raise UserError(f"jobs is {jobs!r}; expected a whole number, 1 or more")
    with silenced(quiet), brief(not verbose):
        study = Study(load_experiment(config_path, overrides))
        perform(study, study.runs(), processes=processes, jobs=int(jobs or 1))
    return study.experiment.output


def compare(
    data: Data | list[Data] | tuple[Data, ...],
    models: Models,
    *,
    image_size: int | None = None,
    leave_one_out: bool = False,
    shots: Shots = None,
    metric: str | None = None,
    probe: str | Iterable[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    thumbnails: bool = True,
    quiet: bool = False,
    verbose: bool = False,
) -> "Results":
    """Compare `models` on `data` with no config, as `anchorprobe compare` does.

    `data` is a path, a data set's keys, or a list of those. `models` is a list, or a mapping from their names; each is
    a name or path of weights, a live module, or a model's keys. In `shots`, "all" stands for all images. `probe` is a
    kind of head, or several.
    """
    from anchorprobe.report.reading import Results

    datasets = list(data) if isinstance(data, list | tuple) else [data]
    with silenced(quiet), brief(not verbose):
        question = Question(datasets, models, image_size, leave_one_out, shots, output, thumbnails, metric, probe)
        return Results(answer(question).experiment.output)


def features(
    config_path: Config,
    *,
    model: str,
    dataset: str,
    split: str,
    domain: str | None = None,
    seed: int = 0,
    evaluation: str | None = None,
    overrides: Iterable[str] = (),
    quiet: bool = False,
) -> Features:
    """A split's features from the cache; any that are missing are extracted. Nothing is pretrained.

    `domain` may be left out for data with one domain. `evaluation` applies that evaluation's `features`.
    """
    with silenced(quiet):
        study = Study(load_experiment(config_path, overrides))
        return _features(study.run(model, seed), dataset, domain, split, evaluation)


def _features(one: Run, dataset: str, domain: str | None, split: str, evaluation: str | None) -> Features:
    if evaluation not in one.arm.features:
        raise UserError(unknown("evaluation", evaluation, one.arm.probes))
    manifest = one.study.data.manifest(dataset)
    if domain is None:
        domain, *others = manifest.clean_domains() or manifest.domains()
        if others:
            raise UserError(f'dataset "{dataset}" has several domains; choose one of {listing([domain, *others])}')
    images = manifest.part(domain, split)
    import_missing([one])
    with located(one):
        found = one.features_of(Use(dataset, manifest.domain(domain), images), evaluation)
        extract_missing(one, found, [images])
        columns = found.reader()(images, "mean", "spread")
    labels = np.array([manifest.class_ids.get(name, -1) for name in images.classes])
    if images.targets:
        labels = images.values(list(manifest.class_ids))
    ids, hashes = images.ids.astype(str), images.hashes.astype(str)
    return Features(
        np.asarray(columns["mean"], np.float32), labels, ids, manifest.names_by_id(), columns.get("spread"), hashes
    )
