"""Whole commands on a GPU, each beside the same command on the CPU or in one process."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import anchorprobe
from pretrain.loop import train
from tests.making import (
    cached_features,
    column,
    finish,
    largest_gap,
    results,
    start,
    trained_weights,
    write_checkpoint,
    write_config,
    write_faint,
)
from tests.models import assert_near
from tests.pretrain.test_training import interrupt_at, training_of

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
STEADY = {"optimizer": "sgd", "precision": "fp32", "learning_rate": 0.01}
"""A recipe that does not magnify rounding."""
LAUNCHERS = {
    "torchrun": ["torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--no-python"],
    "accelerate": ["accelerate.commands.launch", "--num_processes", "1", "--no_python"],
}


def test_jobs_that_share_the_gpu_and_their_pixels_give_the_results_of_one(shapes):
    config = write_config(shapes, seeds=[0, 1], pretrain=STEADY)
    alone = start("run", config, "output=alone", "pixel_cache_gb=0")
    assert "a part of a GPU" in finish(start("run", config, "--jobs", 2))
    finish(alone)
    assert any(Path("out").glob("**/pixels/**/*.safetensors"))
    assert column(results(), "accuracy") == column(results("alone"), "accuracy")


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_one_rank_under_a_launcher_trains_as_a_plain_process(shapes, launcher):
    config = write_config(shapes, models={"m": {"pretrain": {"anchoring": {}, **STEADY}}})
    plain = start("run", config, "output=plain")
    command = [sys.executable, "-m", *LAUNCHERS[launcher], Path(sys.executable).with_name("anchorprobe")]
    said = finish(start("run", config, command=command, env=os.environ | {"NCCL_DEBUG": "VERSION"}))
    finish(plain)
    assert torch.cuda.get_device_name() in said
    assert ("NCCL version" in said) == (launcher == "torchrun")
    assert largest_gap(trained_weights(), trained_weights("plain")) < 1e-5


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
@pytest.mark.parametrize("begins_on", ["cpu", "gpu"])
def test_a_run_resumes_on_the_other_device(shapes, monkeypatch, begins_on, optimizer):
    recipe = STEADY | {"optimizer": optimizer, "backbone": "test_resnet", "backbone_args": None}
    recipe |= {"checkpoint_every": 2, "learning_rate": 1e-3}
    train(training_of(shapes, output="clean", **recipe), "m")
    training = training_of(shapes, **recipe)
    if begins_on == "gpu":
        interrupt_at(monkeypatch, 5)
        with pytest.raises(KeyboardInterrupt):
            train(training, "m")
        assert "resumed at step 4" in finish(start("pretrain", "study.yaml", env=NO_GPU))
    else:
        code = "import pytest; from tests.pretrain.test_training import *; interrupt_at(pytest.MonkeyPatch(), 5)\n"
        code += "train(study_of('study.yaml').run('m', 0).training, 'm')"
        cpu = NO_GPU | {"PYTHONPATH": os.pathsep.join(sys.path)}
        assert "KeyboardInterrupt" in finish(start(code, command=[sys.executable, "-c"], env=cpu), -2)
        train(training, "m")
    found, expected = (
        torch.cat([weights[name].flatten() for name in sorted(weights) if "num_batches" not in name])
        for weights in (trained_weights(), trained_weights("clean"))
    )
    print("GAP", begins_on, optimizer, float((found - expected).norm() / expected.norm()))
    assert_near(found, expected, 1e-3)


def test_every_head_scores_and_predicts_as_on_the_cpu(cli):
    write_checkpoint("model")
    kinds = {"linear": {}, "knn": {"kind": "knn"}, "anchored": {"kind": "anchored"}}
    evaluations = {name: {"dataset": "shapes", "sources": ["day"], "probe": probe} for name, probe in kinds.items()}
    data = {"shapes": {"kind": "folders", "root": str(write_faint(Path("faint")))}}
    config = write_config("faint", datasets=data, models={"m": {"weights": "model"}}, evaluations=evaluations)
    on_cpu = start("run", config, "output=cpu", env=NO_GPU)
    said = cli("run", config).out
    finish(on_cpu)
    assert "hint: extraction is in fp32" in said
    assert column(results(), "accuracy") == column(results("cpu"), "accuracy")
    features = [cached_features("night", "test", overrides=[f"output={where}"]).values for where in ("out", "cpu")]
    assert_near(*features, 1e-4)
    cli("export", config, "--model", "m", "--evaluation", "linear", "--to", "exported")
    shares = [
        [list(one.probabilities.values()) for one in anchorprobe.load("exported", device=device).predict("faint/night")]
        for device in ("cuda", "cpu")
    ]
    np.testing.assert_allclose(*shares, atol=1e-3)
