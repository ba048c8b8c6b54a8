"""Every kind of model, beside itself on the CPU."""

from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch

from anchorprobe_core.backbones import build
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.runtime.devices import CPU
from anchorprobe_core.runtime.precision import tf32
from anchorprobe_core.runtime.processes import join
from feature_cache.extractor import Extractor
from feature_cache.settings import FeatureSettings
from pretrain.learner import Learner
from pretrain.model import card_of
from tests.anchorprobe_core.backbones.test_factories import PLAIN, live_features, pixels_of
from tests.gpu import compiles, on_the_cpu
from tests.making import imported_study, losses, write_config
from tests.models import KINDS, MYNET, TRAINABLE, assert_near, imported, own_module, recipe_from, write_model
from tests.pretrain.test_training import batches_of

ONE_OF_EACH_LIBRARY = ["timm", "factory", "swin"]


def features_of(entry, device, **settings):
    side = entry.get("image_size", 16)
    pixels = torch.from_numpy(np.random.default_rng(0).integers(255, size=(9, side, side, 3), dtype=np.uint8))
    extractor = Extractor(imported(**entry), FeatureSettings(**settings), None, device)
    return extractor(pixels, np.zeros(9), [1])[1]["mean"].cpu()


def test_a_new_library_of_models_must_join_these_tests():
    libraries = {imported(**write_model(kind)).card.library for kind in [*ONE_OF_EACH_LIBRARY, "pixels"]}
    assert libraries == set(get_args(ModelCard.model_fields["library"].annotation))


@pytest.mark.parametrize("kind", KINDS)
def test_features_are_those_of_the_cpu(gpu, kind):
    entry = write_model(kind)
    for layer in {"pixels": [None], "factory": [None, "norm"]}.get(kind, [None, 0]):
        expected = features_of(entry, CPU, layer=layer)
        assert_near(features_of(entry, gpu, layer=layer), expected, 1e-4)
    assert_near(features_of(entry, gpu, layer=layer, precision="bf16"), expected, 5e-2)


@compiles
@pytest.mark.parametrize("kind", ONE_OF_EACH_LIBRARY)
def test_compiled_features_are_those_of_the_cpu(cuda, kind):
    entry = write_model(kind)
    assert_near(features_of(entry, cuda, compile=True), features_of(entry, CPU), 1e-4)


@pytest.mark.parametrize("kind", TRAINABLE)
def test_training_moves_the_weights_as_on_the_cpu(gpu, shapes, kind):
    entry = write_model(kind)
    Path("mynet.py").write_text(MYNET.replace("Dropout(0.5)", "Dropout(0.0)"))  # Each device has its own draws.
    recipe = recipe_from(entry, anchoring={}, optimizer="sgd", precision="fp32", learning_rate=0.01, drop_path=0)
    training = imported_study(write_config(shapes, models={"m": {"pretrain": recipe}})).run("m", 0).training

    def moves():
        learner, make = Learner(training, card_of(training), join()), batches_of(training)
        before = [weight.detach().cpu().clone() for weight in learner.net.parameters()]
        for step in range(2):
            learner.step(step, iter([make(step)]))
            learner.net.eval().train()  # As for validation. transformers would now look for kernels on the hub.
        after = [weight.detach().cpu() for weight in learner.net.parameters()]
        return torch.cat([(new - old).flatten() for new, old in zip(after, before, strict=True)]), learner.device

    with on_the_cpu():
        expected, _ = moves()
    with tf32(allowed=False):
        found, device = moves()
    assert device.is_gpu and expected.norm() > 0
    assert_near(found, expected, 2e-2)


@pytest.mark.parametrize("kind", ONE_OF_EACH_LIBRARY)
def test_snapshots_and_blends_score_as_the_cpu_scores_them(gpu, shapes, cli, kind):
    recipe = recipe_from(write_model(kind), anchoring={}, steps=4, validate_every=1, workers=0)
    model = {"pretrain": recipe, "sweep": {"snapshot": [0.5, 1.0], "blend": [0.5, 1.0]}}
    evaluations = {"e": {"dataset": "shapes", "sources": ["day"], "targets": ["day"], "probe": {"C": 1.0}}}
    features = {"references": {"count": 1}, "workers": 0, "precision": "fp32"}
    config = write_config(shapes, models={"m": model}, evaluations=evaluations, features=features)
    cli("run", config)
    with on_the_cpu():
        assert "pretrained" not in cli("run", config, "output=cpu", "checkpoint_dir=out/checkpoints", "--jobs=1").out
    assert len(set(losses())) == 4
    assert losses() == pytest.approx(losses("cpu"), rel=2e-2, abs=1e-3)


def test_a_live_module_stays_on_its_gpu(gpu, shapes):
    net = own_module().to(gpu.place)
    found = live_features(shapes, {"factory": net, **PLAIN})
    assert_near(found.values, net(gpu.put(pixels_of(shapes, found.ids))).cpu(), 1e-2)


def test_weights_of_five_axes_move_to_it(gpu):
    backbone = build.create(ModelCard(backbone="lambda_resnet26t", preprocessing=Preprocessing(image_size=64)))
    expected = backbone.tried(backbone.features)
    backbone.on(gpu)
    assert_near(backbone.tried(backbone.features).cpu(), expected, 1e-2)
