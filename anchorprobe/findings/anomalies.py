"""How well each score tells anomalies from a source's test images."""

from collections.abc import Iterator

import numpy as np

from anchorprobe.study.report_inputs import Rejection, Row
from anchorprobe_core.storage.formats import read_arrays
from probe.scoring import ANOMALY_SCORES


def rejection(normal: np.ndarray, anomalous: np.ndarray) -> dict[str, float]:
    """For a score that is high on anomalies: AUROC, and the anomalies let in when 95% of normal images are."""
    from sklearn.metrics import roc_auc_score

    is_anomaly = np.arange(len(normal) + len(anomalous)) >= len(normal)
    threshold = np.quantile(normal, 0.95, method="inverted_cdf")
    return {
        "auroc": float(roc_auc_score(is_anomaly, np.concatenate([normal, anomalous]))),
        "fpr_at_95_tpr": float(np.mean(anomalous <= threshold)),
    }


def anomaly_rows(stored: Rejection) -> Iterator[Row]:
    """A row for each score that the head has, with means over the draws."""
    arrays, _ = read_arrays(stored.file, "predictions")
    for score in ANOMALY_SCORES:
        if f"normal_{score}" in arrays:
            draws = list(map(rejection, arrays[f"normal_{score}"], arrays[f"anomalous_{score}"]))
            means = {name: float(np.mean([draw[name] for draw in draws])) for name in draws[0]}
            yield stored.facts | {"score": score} | means
