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
    """The features of one split, a row for each image. `anchorprobe.features` returns this."""

    values: np.ndarray
    """float32 [N, D], the mean over references; for tokens, [N, L, D]."""
    labels: np.ndarray
    """Class ids [N], and -1 for an unlabelled image. For several labels or quantities [N, C], with NaN if unknown."""
    ids: np.ndarray
    """Each image's path from the dataset's root, or its row [N]."""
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
    """Run an experiment and write its report, as `anchorprobe run` does. Finished work is skipped.

    Parameters
    ----------
    config_path
        A config file, or a mapping with the same keys.
    overrides
        Changes to the config, such as `"pretrain.epochs=5"`.
    processes
        How many processes share a training or an extraction. By default, one for each GPU.
    jobs
        How many jobs run at the same time. By default, one.
    quiet
        Print nothing.
    verbose
        Print every step and table, and not just the answer.

    Returns
    -------
    Path
        The output folder, which `anchorprobe.results` opens.

    Raises
    ------
    UserError
        For bad input. If a model fails, this is raised once the others have finished.

    Examples
    --------
    ```python
    import anchorprobe

    output = anchorprobe.run("demo.yaml", ["verdict.margin=2"])
    print(anchorprobe.results(output))
    ```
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
    """Rank models on your data without a config, as `anchorprobe compare` does.

    Parameters
    ----------
    data
        A folder, a table or a hub name; a mapping of a dataset's config keys; or a list of those.
    models
        A list, or a mapping from the names that the tables should show. Each is a name or a path of weights, a torch
        module, or a mapping of a model's config keys.
    image_size
        The input size of every model. By default, each model has its own.
    leave_one_out
        Fit on all domains but the scored one. By default, each domain is the source in turn.
    shots
        Fit on this many images of each class, as in `[1, 5, "all"]`.
    metric
        Such as `"auroc"`. By default it follows from the training labels.
    probe
        `"linear"`, `"knn"`, `"zero_shot"` or `"attentive"`, or a list of them. The first decides the ranking.
    output
        The output folder. By default, `runs/<the data's name>`.
    thumbnails
        Whether `examples.html` shows small copies of some images.
    quiet
        Print nothing.
    verbose
        Print every step and table, and not just the answer.

    Returns
    -------
    Results
        The ranking, and every other result.

    Examples
    --------
    ```python
    import anchorprobe

    data = {"kind": "folders", "root": "runs/demo/data", "limit_per_class": 10}
    results = anchorprobe.compare(data, ["timm/resnet18.a1_in1k", "pixels"], leave_one_out=True)
    print(results.ranking[["model", "score"]])
    ```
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
    """Get one model's features of one split. They are extracted if they are not cached; nothing is pretrained.

    Parameters
    ----------
    config_path
        A config file, or a mapping with the same keys.
    model, dataset
        Their names in the config.
    split
        `"train"`, `"val"` or `"test"`.
    domain
        Needed if the dataset has several.
    seed
        Which of a trained model's seeds.
    evaluation
        Use this evaluation's `features` settings.
    overrides
        Changes to the config, such as `"features.pooling=mean"`.
    quiet
        Print nothing.

    Returns
    -------
    Features
        The arrays, in the dataset's order.

    Examples
    --------
    ```python
    import anchorprobe
    from probe import LinearProbe

    where = {"model": "masked-label", "dataset": "digits"}
    train = anchorprobe.features("demo.yaml", **where, domain="handwritten", split="train")
    test = anchorprobe.features("demo.yaml", **where, domain="printed", split="test")
    print(LinearProbe().fit(train.values, train.labels).score(test.values, test.labels))
    ```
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
