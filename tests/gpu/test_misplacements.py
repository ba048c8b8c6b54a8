"""The pretend GPUs catch a tensor that is left in the wrong place, in each stage."""

import inspect
import sys
import textwrap

import numpy as np
import pytest

import anchorprobe
from anchorprobe.predictor import Predictor
from anchorprobe.steps.plan import STEPS
from anchorprobe_core.backbones import plane
from anchorprobe_core.runtime import nearest
from anchorprobe_core.runtime.devices import Device
from feature_cache.extractor import Extractor
from pretrain import learner, loop
from probe import LinearProbe, objective, tuning
from tests.gpu import HAS_GPU
from tests.making import write_config
from tests.probe.test_probe import blobs

pytestmark = [
    pytest.mark.skipif(HAS_GPU, reason="these test the pretend GPUs"),
    pytest.mark.usefixtures("blank_figures"),
]
PLANTS = {
    "pretrain: a sum": (learner.Learner, "__init__", ", device=self.device.place", "", "cuda"),
    "pretrain: the labels of validation": (loop, "validate", "labels = device.put", "labels = ", "cuda"),
    "pretrain: a copy that is not waited for": (Device, "put", "self.pins_memory", "True", "mps"),
    "extract: the model": (Extractor, "__init__", "backbone.on(device)", "pass", "cuda"),
    "extract: float64": (Extractor, "_forward", "torch.float32", "torch.float64", "mps"),
    "probe: the labels": (objective.CrossEntropy, "__init__", "int64, device=like.device", "int64", "cuda"),
    "probe: float64": (tuning, "basis_for", " if device.has_float64 else CPU.place", "", "mps"),
    "probe: the queries of kNN": (nearest.LargestProducts, "search", "self._device.put(block)", "block", "cuda"),
    "measure: a direction": (plane, "direction", ".to(weight.device)", "", "cuda"),
    "predict: the spread": (Predictor, "_predictions", '"spread"].tolist()', '"spread"].numpy()', "cuda"),
}


def every_stage(shapes, cli):
    recipe = {"anchoring": {}, "steps": 2, "validate_every": 1, "ema_decay": 0.9, "workers": 0}
    own = {"dataset": "shapes", "sources": ["day"], "targets": ["day"]}
    measured = own | {"probe": {"kind": "none"}, "landscape": {"points": 3}, "inference_time": True}
    evaluations = {"own": measured, "knn": own | {"probe": {"kind": "knn"}}}
    features = {"workers": 0, "references": {"count": 2}}
    config = write_config(shapes, models={"m": {"pretrain": recipe}}, evaluations=evaluations, features=features)
    cli("run", config, "--debug")
    cli("export", config, "--model", "m", "--evaluation", "knn", "--to", "exported")
    predictions = anchorprobe.load("exported").predict(np.zeros((2, 16, 16, 3), np.uint8))
    X, y = blobs(4000, 128, 40)  # Smaller ones stay on the CPU.
    LinearProbe(C=0.01).fit(X.astype(np.float32), y)
    return predictions


def test_a_new_stage_must_get_a_plant():
    computing = {stage for stage, step in STEPS.items() if step.computes}
    assert {name.partition(":")[0] for name in PLANTS} == computing | {"predict"}


def test_without_a_plant_every_stage_runs(gpu, shapes, cli):
    assert len(every_stage(shapes, cli)) == 2


@pytest.mark.parametrize("name", PLANTS)
def test_a_plant_is_caught(pretended, shapes, cli, monkeypatch, name):
    owner, attribute, old, new, kind = PLANTS[name]
    function = inspect.unwrap(getattr(owner, attribute))
    source, made = textwrap.dedent(inspect.getsource(function)), {}
    assert source.count(old) == 1
    exec(source.replace(old, new), vars(sys.modules[function.__module__]), made)
    monkeypatch.setattr(owner, attribute, made[attribute])
    pretended(kind)
    with pytest.raises((RuntimeError, TypeError), match=f"{kind}:0"):
        every_stage(shapes, cli)
