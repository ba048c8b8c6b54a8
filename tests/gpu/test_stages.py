"""Extraction, training and measuring."""

import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch

from anchorprobe_core.runtime.devices import CPU
from anchorprobe_core.runtime.processes import join
from feature_cache.bank import Bank
from feature_cache.extractor import Extractor
from feature_cache.faiss_apart import apart, searches_on
from feature_cache.index import ExactIndex
from feature_cache.settings import FeatureSettings
from pretrain.learner import Learner
from pretrain.log import read_log
from pretrain.loop import train
from pretrain.model import card_of
from pretrain.state import latest_state, load_state
from tests.feature_cache.test_extraction import PROTOCOLS, assert_close, configure, features_of, plain_loop, request_of
from tests.gpu import compiles, on_the_cpu, real_only
from tests.making import (
    SWIN,
    VIT,
    backbone_of,
    largest_gap,
    manifest_of,
    results,
    trained_weights,
    write_checkpoint,
    write_config,
)
from tests.models import assert_near
from tests.pretrain.test_training import FULL, batches_of, interrupt_at, training_of


@pytest.mark.parametrize(("protocol", "architecture"), [*((one, VIT) for one in PROTOCOLS), ("random", SWIN)])
def test_fp32_features_equal_a_plain_loop_on_the_cpu(gpu, shapes, protocol, architecture):
    net = write_checkpoint("model", architecture=architecture)[1]
    request = request_of(config := configure(shapes, protocol, batch_size=7, workers=2, precision="fp32"))
    bank = Bank(request.references, request.settings.references, None)
    views = plain_loop(net, bank, manifest_of("lists", root=shapes).part("day", "train"))
    assert_close(features_of(config).values, views.mean(1))


@pytest.mark.parametrize(
    ("precision", "compiled"),
    [("tf32", False), ("bf16", False), ("fp16", False), pytest.param("tf32", True, marks=compiles)],
)
def test_faster_extraction_stays_near_fp32(gpu, shapes, precision, compiled):
    config = configure(shapes, batch_size=10, workers=0, precision="fp32")
    changes = f"features.precision={precision}", f"features.compile={compiled}", "output=fast"
    assert_near(features_of(config, *changes).values, features_of(config).values, 3e-2)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_training_step_never_waits_for_the_device(cuda, shapes, precision):
    training = training_of(shapes, **FULL, anchoring={"mask_per": "sample"}, precision=precision)
    learner, make = Learner(training, card_of(training), join()), batches_of(training, 2)
    batches = iter([batch._make(part.pin_memory() for part in batch) for batch in map(make, range(12))])
    learner.step(0, batches)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for step in range(1, 6):
            learner.step(step, batches)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert learner.totals[:, 1].sum() == 48


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"precision": "fp16"},
        pytest.param({"compile": True}, marks=compiles),
        pytest.param({"gradient_checkpointing": True}, marks=real_only),
    ],
    ids=str,
)
def test_a_study_learns(gpu, shapes, cli, change):
    recipe = {"anchoring": {}, "steps": 100, "batch_size": 18, "learning_rate": 5e-3, "validate_every": 50, **change}
    cli("run", write_config(shapes, models={"m": {"pretrain": recipe}}))
    assert read_log(next(Path("out/checkpoints").glob("masked*")))[-1]["val_accuracy"] > 0.8
    assert float(results()[0]["accuracy"]) > 0.8


def stopped_at_step_5(monkeypatch, training):
    interrupt_at(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        train(training, "m")


def test_a_run_resumes(gpu, shapes, monkeypatch, capsys):
    recipe = {**FULL, "anchoring": {}, "checkpoint_every": 2, "optimizer": "sgd", "precision": "fp32"}
    train(training_of(shapes, output="clean", **recipe), "m")
    stopped_at_step_5(monkeypatch, training := training_of(shapes, **recipe))
    train(training, "m")
    assert "resumed at step 4" in capsys.readouterr().out
    assert largest_gap(trained_weights(), trained_weights("clean")) < 1e-5


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
@pytest.mark.parametrize("begins_on", ["cpu", "gpu"])
def test_a_run_resumes_on_the_other_device(gpu, shapes, monkeypatch, capsys, begins_on, optimizer):
    """A scrambled state would move the last steps by about their whole length."""
    recipe = {"optimizer": optimizer, "backbone": "test_resnet", "backbone_args": None, "precision": "fp32"}
    recipe |= {"checkpoint_every": 2, "learning_rate": 1e-3, "workers": 0}
    first, then = (on_the_cpu, nullcontext) if begins_on == "cpu" else (nullcontext, on_the_cpu)
    with first():
        stopped_at_step_5(monkeypatch, training := training_of(shapes, **recipe))
        saved = load_state(latest_state(training.folder))["net"]
        shutil.copytree("out", "unmoved")
        train(training_of(shapes, output="unmoved", **recipe), "m")
    with then():
        train(training, "m")
    assert capsys.readouterr().out.count("resumed at step 4") == 2
    convolutions = [name for name, weight in saved.items() if weight.ndim == 4]
    found, expected = (
        torch.cat([(weights[name] - saved[name].cpu()).flatten() for name in convolutions])
        for weights in (trained_weights(), trained_weights("unmoved"))
    )
    assert_near(found, expected, 0.2)


def test_the_control_trains_and_its_landscape_is_centred_on_its_accuracy(gpu, shapes, cli):
    own = {"dataset": "shapes", "probe": {"kind": "none"}, "landscape": {"points": 3}, "inference_time": True}
    models = {"control": {"pretrain": {"augmentation": {"subtract": 0.5}, "label_noise": 0.2}}}
    said = cli("run", write_config(shapes, models=models, evaluations={"e": own | {"sources": ["day"]}})).out
    centres = {row["setting"]: float(row["centre"]) for row in results(name="widths")}
    assert centres == pytest.approx({row["setting"]: float(row["accuracy"]) for row in results()})
    assert results(name="inference")[0]["on"] == f"one {gpu.name}"
    assert ("hint: extraction is in fp32" in said) == (gpu.faster_precisions == ("fp16",))


@real_only
def test_running_out_of_memory_halves_the_batch(cuda):
    extractor = Extractor(backbone_of(VIT), FeatureSettings(batch_size=40_000), None, cuda)
    pixels = torch.randint(255, (40_000, 16, 16, 3), dtype=torch.uint8)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 250e6) / cuda.own_memory())
    try:
        features = extractor(pixels, np.zeros(40_000), [1])[1]["mean"]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert extractor.rows < 40_000
    assert_close(features[-9:].cpu().numpy(), extractor(pixels[-9:], np.zeros(9), [1])[1]["mean"].cpu().numpy())


@real_only
def test_faiss_on_the_gpu_agrees_with_the_cpu(cuda):
    if not apart(searches_on, 0):
        pytest.skip("this FAISS finds no GPU")
    keys, queries = np.random.default_rng(0).normal(size=(2, 300, 192))
    on_gpu, on_cpu = ExactIndex(keys, None, cuda), ExactIndex(keys, None, CPU)
    assert type(on_gpu.index).__name__.startswith("Gpu")
    assert np.array_equal(on_gpu.search(queries, 5)[1], on_cpu.search(queries, 5)[1])


def test_costs_and_refits_are_those_of_the_cpu(gpu, shapes, cli):
    write_checkpoint("model")
    models = {"m": {"weights": "model", "features": {"references": {"protocol": "nearest"}, "precision": "fp32"}}}
    config = write_config(shapes, models=models, verdict={"refits": 2}, report={"costs": True})
    assert "could not be measured" not in cli("run", config, "--processes=1").out
    with on_the_cpu():
        cli("run", config, "output=cpu")
    (found,), (expected,) = results(name="ranking"), results("cpu", "ranking")
    assert (found["flops"], found["parameters"]) == (expected["flops"], expected["parameters"])
    assert float(found["half_width"]) == pytest.approx(float(expected["half_width"]), abs=0.02)
    assert gpu.name in Path("out/tables/shapes.ranking.md").read_text()
