"""What a head makes of each image, and the summaries of that."""

import numpy as np
from scipy.special import logsumexp

from probe.calibration import ece, smoothed_ece

PerImage = dict[str, np.ndarray]


def per_image(logits: np.ndarray, labels: np.ndarray) -> PerImage:
    """Columns [N] from `logits` [N, C]. The label -1 is a class that the head lacks, and is always wrong."""
    rows, known = np.arange(len(labels)), labels >= 0
    total = logsumexp(logits, 1)
    with np.errstate(invalid="ignore"):
        probabilities = np.nan_to_num(np.exp(logits - total[:, None]))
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
    }


def class_accuracies(correct: np.ndarray, classes: np.ndarray) -> dict[str, float]:
    """By name, for the classes that occur."""
    names, index = np.unique(classes.astype(str), return_inverse=True)
    return dict(zip(names.tolist(), (np.bincount(index, correct) / np.bincount(index)).tolist(), strict=True))


def summarise(scored: PerImage, classes: np.ndarray) -> dict[str, float | None]:
    """NLL is over the images whose class the head knows, and None where it is infinite."""
    nll = scored["nll"][~np.isnan(scored["nll"])]
    return {
        "accuracy": float(scored["correct"].mean()),
        "balanced_accuracy": float(np.mean(list(class_accuracies(scored["correct"], classes).values()))),
        "top5": float(scored["in_top5"].mean()),
        "nll": float(nll.mean()) if len(nll) and np.isfinite(nll).all() else None,
        "brier": float(scored["brier"].mean()),
        "ece": ece(scored["confidence"], scored["correct"]),
        "smoothed_ece": smoothed_ece(scored["confidence"], scored["correct"]),
    }


def rejection(normal: np.ndarray, anomalous: np.ndarray) -> dict[str, float]:
    """For a score that is high on anomalies: AUROC, and the anomalies let in when 95% of normal images are."""
    from sklearn.metrics import roc_auc_score

    is_anomaly = np.arange(len(normal) + len(anomalous)) >= len(normal)
    threshold = np.quantile(normal, 0.95, method="inverted_cdf")
    return {
        "auroc": float(roc_auc_score(is_anomaly, np.concatenate([normal, anomalous]))),
        "fpr_at_95_tpr": float(np.mean(anomalous <= threshold)),
    }
