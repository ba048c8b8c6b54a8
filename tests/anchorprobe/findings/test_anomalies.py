"""The interval of an AUROC."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from anchorprobe.findings.anomalies import auroc
from benchmarks.small_data import auroc_coverage


def test_it_is_scikit_learns_with_delongs_variance_and_a_term_for_few_images():
    rng = np.random.default_rng(0)
    normal, anomalous = rng.normal(0, 2, 300).round(), rng.normal(2, 2, 80).round()
    found = auroc([(normal[None, None], anomalous[None, None], np.arange(300), 300 + np.arange(80))])
    assert found.mean == pytest.approx(roc_auc_score(np.arange(380) >= 300, np.concatenate([normal, anomalous])))
    wins = (np.sign(anomalous[:, None] - normal) + 1) / 2
    variance = wins.mean(1).var(ddof=1) / 80 + wins.mean(0).var(ddof=1) / 300 + 1 / 80**2
    assert found.half_width() == pytest.approx(1.96 * variance**0.5, rel=0.006)


def test_copies_of_an_anomaly_are_no_new_evidence():
    rng = np.random.default_rng(0)
    normal, anomalous = rng.normal(0, 1, (1, 1, 500)), rng.normal(1, 1, (1, 1, 30))
    once, copied = (
        auroc([(normal, np.tile(anomalous, times), np.arange(500), 500 + np.tile(np.arange(30), times))])
        for times in (1, 9)
    )
    assert copied.half_width() == pytest.approx(once.half_width())


def test_it_covers_with_twenty_anomalies_that_are_nearly_all_found():
    assert auroc_coverage(200, 20, 3, 200) >= 0.95
