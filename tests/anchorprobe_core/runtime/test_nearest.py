import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from anchorprobe_core.runtime import nearest
from anchorprobe_core.runtime.devices import CPU
from probe.kinds.knn import NeighbourHead
from tests.probe.test_probe import blobs


@pytest.mark.parametrize("k", [1, 7, 299, 300])
def test_ties_go_to_the_lower_rows_in_blocks_of_any_size(monkeypatch, k):
    monkeypatch.setattr(nearest, "_PRODUCTS", 2000)
    keys, queries = np.random.default_rng(0).integers(-2, 3, (2, 300, 4))
    products, rows = nearest.LargestProducts(keys, CPU).search(queries, k)
    expected = np.argsort(-queries @ keys.T, axis=1, kind="stable")[:, :k]
    assert np.array_equal(np.sort(rows), np.sort(expected))
    assert np.array_equal(products, np.take_along_axis(queries @ keys.T, expected, 1))


@pytest.mark.parametrize("device", [None, CPU], ids=["the process's", "the cpu"])
def test_knn_votes_as_scikit_learns_on_the_device_that_was_chosen(pretended, device):
    X, y = blobs(400, 16, 5)
    gpu = pretended("cuda")
    votes = np.exp(NeighbourHead(list("abcde"), X[:300], y[:300], 9, 0.07, device=device).logits(X[300:]))
    oracle = KNeighborsClassifier(9, metric="cosine", weights=lambda distances: np.exp(-distances / 0.07))
    expected = oracle.fit(X[:300], y[:300]).predict_proba(X[300:])
    np.testing.assert_allclose(votes / votes.sum(1, keepdims=True), expected, atol=1e-4)
    assert (gpu.calls > 0) == (device is None)
