"""How well each score tells anomalies from a source's test images."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from anchorprobe.findings.intervals import Estimate, Scores
from anchorprobe.study.cells import Rejection, Row
from anchorprobe_core.storage.formats import read_arrays
from probe.scoring import ANOMALY_SCORES

Sides = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The scores [seeds, draws, N] of the normal images and of the anomalies, and then the groups [N] of each."""
_NAMES = ("evaluation", "model", "anomalies")


def auroc(sources: Sequence[Sides]) -> Estimate:
    """The mean over `sources`, for a score that is high on anomalies.

    AUROC is the mean share of the other side that an image is ranked rightly against, on either side. The errors of
    those two means add up to DeLong's.
    """
    cells = []
    for normal, anomalous, normal_groups, anomalous_groups in sources:
        sides = (1 - _ranks(normal, anomalous), normal_groups), (_ranks(anomalous, normal), anomalous_groups)
        # Each side weighs a half in the mean, and must count wholly in the error.
        cells += [Scores(2 * shares - shares.mean(2, keepdims=True), groups) for shares, groups in sides]
    fewest = min(len(np.unique(cell.groups)) for cell in cells)
    # The term for errors that are too rare to be seen then adds 1 / fewest² to the variance.
    return replace(Estimate.of(cells), evidence=ndtri(0.975) * fewest)


def _ranks(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The share of `others` [seeds, draws, M] below each of `scores` [seeds, draws, N]. A tie counts half."""
    found, others = np.empty(scores.shape), np.sort(others)
    for run in np.ndindex(scores.shape[:2]):
        found[run] = others[run].searchsorted(scores[run], "left") + others[run].searchsorted(scores[run], "right")
    return found / (2 * others.shape[2])


def let_in(normal: np.ndarray, anomalous: np.ndarray) -> float:
    """The share of the anomalies [..., M] that is let in when 95% of the normal images [..., N] are."""
    return float(np.mean(anomalous <= np.quantile(normal, 0.95, -1, method="inverted_cdf", keepdims=True)))


def anomaly_rows(stored: Sequence[Rejection]) -> list[Row]:
    """A row for each run, source, set of anomalies and score."""
    return [one.facts | row for one in stored for row in _measured([[one]])]


def anomaly_means(stored: Sequence[Rejection]) -> list[Row]:
    """The same over seeds and sources."""
    return [
        dict(zip(_NAMES, key, strict=True)) | row for key, own in by_model(stored).items() for row in _measured(own)
    ]


def by_model(stored: Sequence[Rejection]) -> dict[tuple[str, ...], list[list[Rejection]]]:
    """By evaluation, model and set of anomalies: the seeds of each source."""
    found: dict[tuple[str, ...], dict[str, list[Rejection]]] = defaultdict(lambda: defaultdict(list))
    for one in stored:
        found[tuple(one.facts[name] for name in _NAMES)][one.facts["source"]].append(one)
    return {key: list(sources.values()) for key, sources in found.items()}


def read_sides(seeds: list[Rejection]) -> dict[str, Sides]:
    """Of one source, for each score that the head has."""
    arrays = [read_arrays(one.file, "predictions")[0] for one in seeds]
    normal, anomalous = seeds[0].images
    return {
        score: (
            np.stack([one[f"normal_{score}"] for one in arrays]),
            np.stack([one[f"anomalous_{score}"] for one in arrays]),
            normal.groups,
            anomalous.groups,
        )
        for score in ANOMALY_SCORES
        if f"normal_{score}" in arrays[0]
    }


def _measured(sources: list[list[Rejection]]) -> Iterator[Row]:
    scored = list(map(read_sides, sources))
    for score in scored[0]:
        sides = [source[score] for source in scored]
        found, false_share = auroc(sides), float(np.mean([let_in(*own[:2]) for own in sides]))
        yield {"score": score, "auroc": found.mean, "fpr_at_95_tpr": false_share, "half_width": found.half_width()}
