"""Run by `make gpu`, which sets ANCHORPROBE_GPU; the other tests see no GPU."""

from pathlib import Path

import numpy as np
import pytest
import torch

from anchorprobe_core.backbones import build
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.runtime.processes import join
from feature_cache.bank import Bank
from feature_cache.extractor import Extractor
from feature_cache.index import ExactIndex
from feature_cache.settings import FeatureSettings
from pretrain.learner import Learner
from pretrain.log import read_log
from pretrain.loop import train
from pretrain.model import card_of
from probe import LinearProbe
from tests.anchorprobe_core.backbones.test_factories import PLAIN, live_features, pixels_of
from tests.feature_cache.test_extraction import PROTOCOLS, assert_close, configure, features_of, plain_loop, request_of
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
from tests.models import assert_near, imported, own_module, recipe_from, write_model
from tests.pretrain.test_training import FULL, batches_of, interrupt_at, training_of
from tests.probe.test_probe import blobs

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


@pytest.mark.parametrize("architecture", [VIT, SWIN], ids=["vit", "swinv2"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_fp32_features_equal_a_plain_loop_on_the_cpu(shapes, protocol, architecture):
    net = write_checkpoint("model", architecture=architecture)[1]
    request = request_of(config := configure(shapes, protocol, batch_size=7, workers=2))
    bank = Bank(request.references, request.settings.references, None)
    views = plain_loop(net, bank, manifest_of("lists", root=shapes).part("day", "train"))
    assert_close(features_of(config).values, views.mean(1))


@pytest.mark.parametrize("change", ["precision=tf32", "precision=bf16", "precision=fp16", "compile=true"])
def test_faster_extraction_stays_near_fp32(shapes, change):
    config = configure(shapes, batch_size=10)
    full, fast = features_of(config).values, features_of(config, f"features.{change}", "output=fast").values
    assert np.linalg.norm(fast - full) / np.linalg.norm(full) < (1e-5 if "compile" in change else 3e-2)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_training_step_never_waits_for_the_device(shapes, precision):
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


@pytest.mark.parametrize("change", [{"precision": "bf16"}, {"precision": "fp16"}, {"compile": True}], ids=str)
def test_a_study_learns(shapes, cli, change):
    recipe = {"anchoring": {}, "steps": 150, "batch_size": 18, "learning_rate": 5e-3, "validate_every": 50, **change}
    cli("run", write_config(shapes, models={"m": {"pretrain": recipe}}))
    assert read_log(next(Path("out/checkpoints").glob("masked*")))[-1]["val_accuracy"] > 0.9
    assert float(results()[0]["accuracy"]) > 0.9


@pytest.mark.parametrize("kind", ["factory", "pixels", "clip", "siglip", "dinov3", "mae", "swin", "resnet"])
def test_every_adapter_gives_the_features_of_the_cpu(kind):
    entry = write_model(kind)
    layers = {"pixels": [None], "factory": [None, "norm"]}.get(kind, [None, 0])
    pixels = torch.randint(255, (9, *[entry.get("image_size", 16)] * 2, 3), dtype=torch.uint8)

    def features(device, **settings):
        extractor = Extractor(imported(**entry), FeatureSettings(**settings), None, torch.device(device))
        return extractor(pixels, np.zeros(9), [1])[1]["mean"].cpu()

    for layer in layers:
        expected = features("cpu", layer=layer)
        assert_near(features("cuda", layer=layer), expected)
        assert_near(features("cuda", layer=layer, precision="bf16"), expected, 5e-2)
        assert_near(features("cuda", layer=layer, compile=True), expected, 1e-4)


@pytest.mark.parametrize("change", [{"precision": "bf16"}, {"compile": True}], ids=str)
@pytest.mark.parametrize("kind", ["factory", "mae", "swin", "resnet"])
def test_every_adapter_learns_and_its_snapshots_and_blends_are_probed(shapes, cli, kind, change):
    recipe = recipe_from(write_model(kind), anchoring={}, steps=150, batch_size=18, learning_rate=5e-3, **change)
    model = {"pretrain": recipe, "sweep": {"snapshot": [0.1, 1.0], "blend": [0.5, 1.0]}}
    cli("run", write_config(shapes, models={"m": model}))
    assert read_log(next(Path("out/checkpoints").glob("masked*")))[-1]["val_accuracy"] > 0.6
    assert len({row["model"] for row in results()}) == 4


def test_a_live_module_stays_on_its_gpu(shapes):
    net = own_module().cuda()
    found = live_features(shapes, {"factory": net, **PLAIN})
    assert_near(found.values, net(pixels_of(shapes, found.ids).cuda()).cpu(), 1e-3)


def test_a_run_resumes(shapes, monkeypatch, capsys):
    recipe = {**FULL, "anchoring": {}, "checkpoint_every": 2, "optimizer": "sgd", "precision": "fp32"}
    train(training_of(shapes, output="clean", **recipe), "m")
    interrupt_at(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        train(training := training_of(shapes, **recipe), "m")
    train(training, "m")
    assert "resumed at step 4" in capsys.readouterr().out
    assert largest_gap(trained_weights(), trained_weights("clean")) < 1e-6


def test_real_out_of_memory_halves_the_batch():
    extractor = Extractor(backbone_of(VIT), FeatureSettings(batch_size=40_000), None, torch.device("cuda"))
    pixels = torch.randint(255, (40_000, 16, 16, 3), dtype=torch.uint8)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 250e6
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties(0).total_memory)
    try:
        features = extractor(pixels, np.zeros(40_000), [1])[1]["mean"]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert extractor.rows < 40_000
    assert_close(features[-9:].cpu().numpy(), extractor(pixels[-9:], np.zeros(9), [1])[1]["mean"].cpu().numpy())


def test_the_solver_agrees_with_the_cpu():
    X, y = blobs(6000, 128, 40)
    on_gpu, on_cpu = (LinearProbe(device=device).fit(X.astype(np.float32), y) for device in ("cuda", "cpu"))
    assert on_gpu.C_ == on_cpu.C_
    np.testing.assert_allclose(on_gpu.predict_proba(X), on_cpu.predict_proba(X), atol=5e-3)


def test_faiss_on_the_gpu_agrees_with_the_cpu():
    import faiss

    if not faiss.get_num_gpus():
        pytest.skip("this FAISS has no GPU support")
    keys, queries = np.random.default_rng(0).normal(size=(2, 300, 192))
    on_gpu, on_cpu = (ExactIndex(keys, None, gpu).search(queries, 5)[1] for gpu in (0, None))
    assert np.array_equal(on_gpu, on_cpu)


def test_the_control_trains_and_its_landscape_is_centred_on_its_accuracy(shapes, cli):
    own = {"dataset": "shapes", "probe": {"kind": "none"}, "landscape": {"points": 3}, "inference_time": True}
    models = {"control": {"pretrain": {"augmentation": {"subtract": 0.5}, "label_noise": 0.2}}}
    cli("run", write_config(shapes, models=models, evaluations={"e": own | {"sources": ["day"]}}))
    centres = {row["setting"]: float(row["centre"]) for row in results(name="widths")}
    assert centres == pytest.approx({row["setting"]: float(row["accuracy"]) for row in results()})
    assert torch.cuda.get_device_name() in results(name="inference")[0]["on"]


def test_weights_of_five_axes_move_to_the_gpu():
    backbone = build.create(ModelCard(backbone="lambda_resnet26t", preprocessing=Preprocessing(image_size=64)))
    backbone.net.eval()
    expected = backbone.tried(backbone.features)
    backbone.on(torch.device("cuda"))
    assert_near(backbone.tried(backbone.features).cpu(), expected, 1e-2)
