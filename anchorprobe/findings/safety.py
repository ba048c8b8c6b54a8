"""Verdicts on calibration and on anomaly rejection, for the pairs that the answer is about."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from anchorprobe.config.pairs import Pairing
from anchorprobe.findings.anomalies import Sides, auroc, by_model, read_sides
from anchorprobe.findings.cells import KIND, MARKS, Scored, by_seeds, read_stored
from anchorprobe.findings.comparisons import FEWEST_GROUPS, JUDGED, Contest, judged
from anchorprobe.findings.intervals import Estimate, Scores
from anchorprobe.findings.scopes import main_cells, weighted_places
from anchorprobe.study.cells import Cell, Rejection, Row
from anchorprobe.task.calibration import SmoothedErrors
from anchorprobe.task.metrics import METRICS, Metric, Scale

_SMOOTHED_ECE = Scale(Metric("smoothed_ece", "smECE", None, None, lambda _: np.nan, "", sign=-1, is_smoothed=True))
COLUMNS = ["evaluation", "metric", "scope", "score", *(name for name in JUDGED if name not in KIND), *MARKS]
"""Of `safety.csv`."""


def safety(cells: pd.DataFrame, rejections: Sequence[Rejection], pairing: Pairing) -> list[Row]:
    """In each evaluation, calibration is one family of comparisons and anomaly rejection another."""
    rows: list[Row] = []
    for evaluation, own in main_cells(cells).groupby("evaluation", sort=False):
        stored = [one for one in rejections if one.facts["evaluation"] == evaluation]
        within = pairing.within(evaluation)
        found = [*_of_calibration(own, within), *_of_anomalies(stored, within, own)]
        rows += [{name: row.get(name) for name in COLUMNS} | {"evaluation": evaluation} for row in found]
    return rows


def _of_calibration(cells: pd.DataFrame, pairing: Pairing) -> Iterator[Row]:
    lacking = cells.loc[cells["smoothed_ece"].isna(), "model"]
    models = set(cells["model"]) - set(lacking)
    pairs = [pair for pair in pairing.asked if models >= set(pair)]
    compared = cells[cells["model"].isin({model for pair in pairs for model in pair})]
    scored: Scored = defaultdict(dict)
    for (model, place), seeds in by_seeds(compared["cell"]).items():
        scored[model][place] = _calibration_of(seeds)
    contest = Contest(scored, pairing, *weighted_places(cells.drop(columns="score")))
    names = {"metric": "smoothed_ece", "scope": f"mean {cells['setting'].iloc[0]}"}
    for pair in pairs:
        own = cells[cells["model"].isin(pair)]
        marks = {mark: bool(own[column].any()) for mark, column in MARKS.items()}
        yield contest.judged(pair, len(pairing.asked)) | names | marks


def calibration(confidence: np.ndarray, correct: np.ndarray, groups: np.ndarray) -> Scores:
    """Whose mean is the smECE, from [seeds, draws, N] of both."""
    runs = [SmoothedErrors(confidence[run], correct[run]) for run in np.ndindex(correct.shape[:2])]
    values = np.reshape([run.of_images() for run in runs], correct.shape)
    return Scores(values, groups, bias=float(np.mean([run.bias() for run in runs])), scale=_SMOOTHED_ECE)


def _calibration_of(seeds: list[Cell], rows: np.ndarray | slice = slice(None)) -> Scores:
    first, stored = seeds[0], [read_stored(cell.file)[0] for cell in seeds]
    confidence, correct = (np.stack([one[name][:, rows] for one in stored]) for name in ("confidence", "correct"))
    return calibration(confidence, correct, first.images.groups[rows])._replace(
        overlap=_SMOOTHED_ECE.metric.overlap if first.facts["folds"] else 1.0,
        pictures=first.images.origins[rows],
        seen=first.seen[rows],
        rescore=partial(_calibration_of, seeds),
    )


def _of_anomalies(stored: list[Rejection], pairing: Pairing, cells: pd.DataFrame) -> Iterator[Row]:
    """By the first score that both models have, which is the energy wherever there are logits."""
    runs = {(model, anomalies): sources for (_, model, anomalies), sources in by_model(stored).items()}
    sides = {key: list(map(read_sides, sources)) for key, sources in runs.items()}
    sets = dict.fromkeys(anomalies for _, anomalies in runs)
    overlap = METRICS["auroc"].overlap if cells["folds"].any() else 1
    for anomalies, pair in product(sets, pairing.asked):
        own, base = ((model, anomalies) for model in pair)
        if own not in runs or base not in runs:
            continue
        score = next(name for name in sides[own][0] if name in sides[base][0])
        first = _beside([source[score] for source in sides[own]], runs[own], runs[base], overlap)
        second = _beside([source[score] for source in sides[base]], runs[base], runs[own], overlap)
        marks = dict.fromkeys(MARKS, False) | {
            "images_seen": any(flags.any() for seeds in (*runs[own], *runs[base]) for flags in seeds[0].seen),
            "off_size": bool(cells.loc[cells["model"].isin(pair), "off_size"].any()),
        }
        names = {"metric": "auroc", "scope": anomalies, "score": score}
        yield judged(pair, first, second, len(pairing.asked) * len(sets), pairing) | names | marks


def _beside(
    sides: list[Sides], own: list[list[Rejection]], rival: list[list[Rejection]], overlap: float
) -> Estimate | None:
    """A model's AUROC, at the seeds that its rival has too, and on the images that neither has seen.

    A source is left out if too few groups of either its normal images or the anomalies are left.
    """
    left, pictures = [], []
    for (normal, anomalous, *groups), runs, others in zip(sides, own, rival, strict=True):
        seeds = slice(len(others) if len(others) > 1 else None)
        new, odd = unseen = [~(one | other) for one, other in zip(runs[0].seen, others[0].seen, strict=True)]
        if min(len(np.unique(groups[0][new])), len(np.unique(groups[1][odd]))) >= FEWEST_GROUPS:
            left.append((normal[seeds][..., new], anomalous[seeds][..., odd], groups[0][new], groups[1][odd]))
            pictures += [images.origins[rows] for images, rows in zip(runs[0].images, unseen, strict=True)]
    if not left:
        return None
    found = auroc(left)
    return replace(found, pulls=found.pulls * overlap**0.5, pictures=len(np.unique(np.concatenate(pictures))))
