"""The CPU's fast path gives the plain module's features, or is not taken."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from anchorprobe_core.backbones.build import load_model
from anchorprobe_core.runtime import frozen, fusing
from anchorprobe_core.runtime.devices import CPU
from anchorprobe_core.runtime.frozen import Frozen, rows_in_cache
from anchorprobe_core.runtime.shares import limited_to
from feature_cache import extract
from feature_cache.extractor import Extractor
from feature_cache.settings import FeatureSettings
from feature_cache.store import Store
from tests.feature_cache.test_extraction import assert_close, configure, features_of
from tests.making import SWIN, VIT, backbone_of
from tests.models import imported, write_model

pytestmark = pytest.mark.skipif(not frozen.can_freeze(), reason="needs AVX2")
PIXELS = torch.from_numpy(np.random.default_rng(0).integers(256, size=(7, 16, 16, 3), dtype=np.uint8))
ACTIVATED = [{"backbone": "test_resnet", "backbone_args": {"act_layer": name}} for name in ("relu", "hard_swish")]


def extractor_of(backbone, *others, **settings):
    torch.manual_seed(0)
    for norm in (layer for layer in backbone.net.modules() if isinstance(layer, nn.BatchNorm2d)):
        norm.running_mean.normal_(std=0.2), norm.running_var.uniform_(0.5, 2)
    return Extractor(backbone, FeatureSettings(batch_size=4, **settings), None, CPU, others)


def found_by(extractor):
    return [own["mean"].flatten(1).numpy() for own in extractor.every_way(PIXELS, np.zeros(7), [1], 0).values()]


def operators(extractor):
    return {str(node.target) for node in extractor.model._graph.graph.nodes}


@pytest.mark.parametrize("architecture", [*ACTIVATED, {"backbone": "test_efficientnet"}], ids=["relu", "hard", "silu"])
def test_convolutions_are_fused_and_give_the_same_features(architecture):
    extractor = extractor_of(backbone_of(architecture), FeatureSettings(layer=1), FeatureSettings(pooling="tokens"))
    plain = found_by(extractor)
    assert extractor.freeze()
    assert ("mkldnn._convolution_pointwise.binary" in operators(extractor)) == (architecture in ACTIVATED)
    assert not operators(extractor) & {"aten.convolution.default", "aten.native_batch_norm.default"}
    for found, expected in zip(found_by(extractor), plain, strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize(
    ("kind", "onednn"),
    [(VIT, False), (VIT, True), (SWIN, True), ("registers", True), ("swin", False), ("resnet", False)],
)
def test_linear_layers_go_by_the_processor_and_give_the_same_features(monkeypatch, kind, onednn):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512" if onednn else "AVX2")
    extractor = extractor_of(imported(**write_model(kind)) if isinstance(kind, str) else backbone_of(kind))
    (plain,) = found_by(extractor)
    assert extractor.freeze()
    assert ("mkldnn._linear_pointwise.default" in operators(extractor)) == onednn
    assert_close(*found_by(extractor), plain)


def test_a_graph_that_computes_something_else_is_not_used(monkeypatch):
    monkeypatch.setitem(fusing._ACTIVATIONS, torch.ops.aten.hardswish_.default, "swish")
    extractor = extractor_of(backbone_of(ACTIVATED[1]))
    plain = found_by(extractor)
    assert not extractor.freeze()
    assert np.array_equal(found_by(extractor), plain)


@pytest.mark.parametrize(
    "by_values",
    [lambda x: x if x.mean() < 5 else -x, lambda x: x + len(x[x > 5]), lambda x: x + len((x > 5).nonzero())],
    ids=["branch", "mask", "nonzero"],
)
def test_a_pass_that_goes_by_its_values_is_not_frozen_though_a_trial_would_agree(by_values):
    with pytest.raises(ValueError, match="depend on the image"):
        Frozen(lambda x: [by_values(x)], torch.zeros(2, 3))


def test_a_tensor_that_a_pass_spells_out_and_changes_is_new_in_each():
    adding = Frozen(lambda x: [torch.tensor([[1.0], [2.0]]).add_(x)], torch.ones(2, 1))
    assert adding(torch.full((5, 1), 10.0))[0].flatten().tolist() == [11, 12, 11, 12, 11]


def test_neither_a_factory_nor_half_precision_is_frozen():
    assert not extractor_of(imported(**write_model("factory"))).freeze()
    assert not extractor_of(backbone_of(VIT), precision="bf16").freeze()


def test_the_features_are_the_same_to_the_bit_on_any_number_of_cores():
    backbone, found = backbone_of(ACTIVATED[0]), []
    with limited_to(1):
        for threads in (1, 3):
            torch.set_num_threads(threads)
            extractor = extractor_of(backbone)
            assert extractor.freeze() and extractor.rows == 4 * threads
            found += found_by(extractor)
            assert torch.get_num_threads() == threads
    assert np.array_equal(*found)


def test_batches_shrink_as_images_grow():
    assert [rows_in_cache((side, side)) for side in (32, 112, 224, 256, 518)] == [128, 16, 4, 2, 1]


def test_long_work_is_frozen_also_when_little_is_left_and_resumes_to_the_bit(shapes, monkeypatch):
    config, calls, call = configure(shapes, shard_size=8), [], Frozen.__call__
    monkeypatch.setattr(Frozen, "__call__", lambda self, x: calls.append(len(x)) or call(self, x))
    plain = features_of(config, "output=plain")
    assert not calls
    model = load_model(Path("model/model.safetensors"))
    each = extract.effort_of(model, model.features).operations
    monkeypatch.setattr(extract, "_WORTH_FREEZING", 30 * each)
    whole, add, written = features_of(config, "output=whole"), Store.add, []

    def killed_before_the_last(*arguments):
        if len(written) == 4:
            raise KeyboardInterrupt
        written.append(add(*arguments))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, "add", killed_before_the_last)
        features_of(config)
    calls.clear()
    assert np.array_equal(features_of(config).values, whole.values)
    assert calls == [1, 4, 4, 4]  # The trial, and the last four images with each reference.
    assert_close(whole.values, plain.values)
