"""FAISS is kept from crashing a run: beside torch on macOS, and on a GPU that it cannot use."""

import sys
from pathlib import Path

import numpy as np
import pytest

from anchorprobe_core.backbones.checkpoint import References
from anchorprobe_core.runtime.devices import CPU, chosen_device
from anchorprobe_core.storage.hashes import HASH
from feature_cache import index
from feature_cache.bank import Bank
from feature_cache.settings import ReferenceSettings
from tests.making import run_at_start_of_processes

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None"
ABORTS = "import faiss, os; open('tries', 'a').write('x'); faiss.get_num_gpus = os.abort"


@pytest.mark.parametrize("protocol", ["diverse", "nearest", "transductive"])
def test_a_mac_chooses_the_same_references_with_faiss_and_torch_never_in_one_process(pretended, monkeypatch, protocol):
    pixels = np.random.default_rng(0).integers(200, 256, (90, 16, 16, 3), np.uint8)
    pixels[10:30], hashes = pixels[10], np.arange(90).astype(HASH)
    given = References(pixels[:70], hashes[:70], {}), ReferenceSettings(protocol=protocol, count=5), None
    expected = Bank(*given).choose(pixels, hashes)
    monkeypatch.setattr(index, "MAY_IMPORT_FAISS", False)
    monkeypatch.setitem(sys.modules, "faiss", None)
    run_at_start_of_processes(WITHOUT_TORCH, monkeypatch)
    pretended("mps")
    assert np.array_equal(Bank(*given, chosen_device()).choose(pixels, hashes), expected)


def test_torch_proposes_the_distances_that_faiss_does():
    keys, queries = np.random.default_rng(0).normal(size=(2, 200, 12))
    theirs = index._faiss_index(keys, None, CPU).search(queries.astype(np.float32), 9)
    np.testing.assert_allclose(index._TorchIndex(keys, CPU).search(queries, 9), theirs, atol=1e-4)


def test_a_faiss_that_would_abort_on_the_gpu_is_tried_once_and_searches_on_the_cpu(pretended, monkeypatch):
    import faiss

    monkeypatch.setattr(faiss, "StandardGpuResources", None, raising=False)
    monkeypatch.delattr(faiss, "get_num_gpus")
    monkeypatch.setattr(index, "_resources", index.cache(index._resources.__wrapped__))
    run_at_start_of_processes(ABORTS, monkeypatch)
    index.ExactIndex(np.eye(4), None, CPU)
    assert not Path("tries").exists()
    pretended("cuda")
    for _ in range(2):
        assert index.ExactIndex(np.eye(4), None, chosen_device()).search(np.eye(4)[[2]], 1)[1].tolist() == [[2]]
    assert Path("tries").read_text() == "x"
