"""Every kind of head, beside itself on the CPU."""

import numpy as np
import pytest
from scipy.special import expit

import anchorprobe
from anchorprobe.task.values import Labels
from anchorprobe_core.runtime.devices import CPU
from anchorprobe_core.runtime.nearest import LargestProducts
from probe import LinearProbe
from probe.method import kinds
from tests.gpu import on_the_cpu
from tests.making import column, results, write_checkpoint, write_config, write_faint
from tests.models import write_two_towers
from tests.pretending.machine import placement
from tests.probe.test_other_heads import fitted
from tests.probe.test_probe import blobs


def shares_on(device, folder):
    return [list(one.probabilities.values()) for one in anchorprobe.load("exported", device=device).predict(folder)]


@pytest.mark.parametrize("kind", kinds())
def test_a_head_scores_and_predicts_as_on_the_cpu(gpu, cli, kind):
    write_two_towers(folder="model") if kinds()[kind].needs_text else write_checkpoint("model")
    root = write_faint("faint", domains=["day", "night"], each=6)
    evaluations = {"e": {"dataset": "shapes", "sources": ["day"], "probe": {"kind": kind, "epochs": 3}}}
    study = {
        "models": {"m": {"weights": "model", "classes_from": "shapes"}},
        "evaluations": evaluations,
        "features": {"workers": 0, "precision": "fp32"},
    }
    config = write_config(root, datasets={"shapes": {"kind": "folders"}}, **study)
    with on_the_cpu():
        assert "on the CPU" in cli("run", config, "output=cpu").out
    assert gpu.name in cli("run", config).out
    assert column(results(), "accuracy") == column(results("cpu"), "accuracy")
    cli("export", config, "--model", "m", "--to", "exported")
    found = shares_on("auto", root / "night")
    calls = placement() and placement().calls
    np.testing.assert_allclose(found, shares_on("cpu", root / "night"), atol=1e-3)
    assert calls == (placement() and placement().calls)  # The CPU was chosen, so the GPU is left alone.


def test_the_solver_agrees_with_the_cpu(gpu):
    X, y = blobs(4000, 128, 40)  # Smaller ones stay on the CPU.
    on_gpu, on_cpu = (LinearProbe(device=device).fit(X.astype(np.float32), y) for device in ("auto", "cpu"))
    assert on_gpu.C_ == on_cpu.C_
    np.testing.assert_allclose(on_gpu.predict_proba(X), on_cpu.predict_proba(X), atol=5e-3)


def test_neighbours_that_tie_are_those_of_the_cpu(gpu):
    keys, queries = np.random.default_rng(0).integers(3, size=(2, 500, 6))
    found, expected = (np.sort(LargestProducts(keys, device).search(queries, 7)[1]) for device in (gpu, CPU))
    assert np.array_equal(found, expected)


def test_the_heads_of_several_labels_agree_with_the_cpu(gpu):
    X, y = blobs(4000, 128, 40)
    flags = np.eye(40)[y] + np.eye(40)[(y + 1) % 40]
    on_gpu = fitted(Labels(), X.astype(np.float32), flags)
    with on_the_cpu():
        on_cpu = fitted(Labels(), X.astype(np.float32), flags)
    assert on_gpu.fit["C"] == on_cpu.fit["C"]
    np.testing.assert_allclose(expit(on_gpu.logits(X)), expit(on_cpu.logits(X)), atol=1e-2)
