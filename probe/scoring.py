"""What a head makes of each image. This is what is stored; every metric is computed from it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from probe.heads import Head

PerImage = dict[str, np.ndarray]
ANOMALY_SCORES = {
    "energy": ("energy", 1),
    "max_softmax": ("confidence", -1),
    "spread": ("spread", 1),
    "logit_spread": ("logit_spread", 1),
}
"""For each score, its per-image column, and the sign that makes it high on anomalies."""
_ROWS = 4096


def per_image(logits: np.ndarray, labels: np.ndarray, keeps_all: bool = False) -> PerImage:
    """Columns [N] from `logits` [N, C]. The label -1 is a class that the head lacks, and is always wrong.

    `keeps_all` adds `outputs` [N, C], the log of each probability, which unlike that does not round to a tie near 1.
    """
    from scipy.special import logsumexp  # Here, since a finished study imports this module and never scores.

    rows, known = np.arange(len(labels)), labels >= 0
    total = logsumexp(logits, 1)
    with np.errstate(invalid="ignore"):
        logs = np.where(total[:, None] > -np.inf, logits - total[:, None], -np.inf)
    probabilities = np.nan_to_num(np.exp(logs))
    own = np.where(known, logits[rows, labels], -np.inf)
    # Ties go to the lower class, in the top five as in the top one.
    ahead = (logits > own[:, None]) | ((logits == own[:, None]) & (np.arange(logits.shape[1]) < labels[:, None]))
    rank = np.where(own > -np.inf, ahead.sum(1), np.inf)
    with np.errstate(invalid="ignore"):
        nll = np.where(known, total - own, np.nan)
    return {
        "prediction": logits.argmax(1),
        "confidence": probabilities.max(1),
        "correct": rank == 0,
        "in_top5": rank < 5,
        "nll": nll,
        "brier": np.square(probabilities).sum(1) + 1 - 2 * known * probabilities[rows, labels],
        "energy": -total,
        **({"outputs": logs.astype(np.float32)} if keeps_all else {}),
    }


def score_by_fold(
    heads: Sequence["Head"],
    folds: np.ndarray,
    classes: list[str],
    features: Mapping[str, np.ndarray],
    labels: np.ndarray,
    restricted: bool = False,
    keeps_all: bool = False,
) -> PerImage:
    """As `score`, with each image given to the head of its fold [N]. Labels and predictions are places in `classes`."""
    if len(heads) == 1 and heads[0].names == classes:
        return score(heads[0], features, labels, labels if restricted else None, keeps_all)
    found: PerImage = {}
    for fold in np.unique(folds):
        head, rows = heads[fold], folds == fold
        places = np.array([classes.index(name) for name in head.names])
        own = np.full(len(classes) + 1, -1)  # The last is for the label -1.
        own[places] = np.arange(len(places))
        given = {name: values[rows] for name, values in features.items()}
        part = score(head, given, own[labels[rows]], own[labels] if restricted else None, keeps_all)
        if keeps_all:
            part["outputs"] = np.where(own[:-1] >= 0, part["outputs"][:, own[:-1]], np.float32(-np.inf))
        for name, values in (part | {"prediction": places[part["prediction"]]}).items():
            found.setdefault(name, np.empty((len(labels), *values.shape[1:]), values.dtype))[rows] = values
    return found


def score(
    head: "Head",
    features: Mapping[str, np.ndarray],
    labels: np.ndarray,
    allowed: np.ndarray | None = None,
    keeps_all: bool = False,
) -> PerImage:
    """Columns [N] from the cached `mean`, and `spread` and `views` where there are any.

    The head may choose only among the `allowed` labels, if those are given.
    """
    barred = False if allowed is None else ~np.isin(np.arange(len(head.names)), allowed)
    parts = []
    for rows in (slice(start, start + _ROWS) for start in range(0, len(labels), _ROWS)):
        part = per_image(np.where(barred, -np.inf, head.logits(features["mean"][rows])), labels[rows], keeps_all)
        if not head.has_scale:
            del part["energy"]
            part["nll"][:] = np.inf
        elif "views" in features and "spread" in features:
            part["logit_spread"] = np.sqrt(head.logits(features["views"][rows]).var(1, ddof=1).mean(1))
        if "spread" in features:
            part["spread"] = features["spread"][rows]
        parts.append(part)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def outputs_by_fold(heads: Sequence["Head"], folds: np.ndarray, names: list[str], X: np.ndarray) -> np.ndarray:
    """The logits or quantities [N, names] from the head of each image's fold; NaN for one that this head lacks."""
    found = np.full((len(X), len(names)), np.nan)
    for fold in np.unique(folds):
        places, every = np.array(list(map(names.index, heads[fold].names))), np.flatnonzero(folds == fold)
        for rows in np.array_split(every, 1 + len(every) // _ROWS):
            found[np.ix_(rows, places)] = heads[fold].logits(X[rows])
    return found
