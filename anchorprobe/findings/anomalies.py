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
    names = ("evaluation", "model", "anomalies")
    arms: dict[tuple[str, ...], dict[str, list[Rejection]]] = defaultdict(lambda: defaultdict(list))
    for one in stored:
        arms[tuple(one.facts[name] for name in names)][one.facts["source"]].append(one)
    return [dict(zip(names, key, strict=True)) | row for key, own in arms.items() for row in _measured([*own.values()])]


def _measured(sources: list[list[Rejection]]) -> Iterator[Row]:
    """For each score that the head has. `sources` holds each one's seeds."""
    arrays = [[read_arrays(one.file, "predictions")[0] for one in seeds] for seeds in sources]
    for score in (score for score in ANOMALY_SCORES if f"normal_{score}" in arrays[0][0]):
        sides: list[Sides] = []
        for (first, *_), seeds in zip(sources, arrays, strict=True):
            normal, anomalous = (
                np.stack([one[f"{side}_{score}"] for one in seeds]) for side in ("normal", "anomalous")
            )
            sides.append((normal, anomalous, first.normal_groups, first.anomalous_groups))
        found, false_share = auroc(sides), float(np.mean([let_in(*own[:2]) for own in sides]))
        yield {"score": score, "auroc": found.mean, "fpr_at_95_tpr": false_share, "half_width": found.half_width()}
