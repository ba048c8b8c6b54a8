import argparse
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torchvision.models.swin_transformer import PatchMergingV2, SwinTransformerBlockV2

from anchorprobe_core.backbones.importers.load import import_model
from anchorprobe_core.backbones.importers.parts import Part
from anchorprobe_core.backbones.importers.state_files import read_state_file
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.errors import UserError
from tests.making import ROOT, VIT, largest_gap, randomised, timm_model, write_config

pytestmark = pytest.mark.usefixtures("blank_figures")


def load(weights, **settings):
    backbone = import_model(WeightsSettings(weights=str(weights), **settings))
    return backbone.card, backbone.net


def torchvision_model(kind):
    if kind == "vit":
        return torchvision.models.VisionTransformer(16, 4, 2, 2, 16, 48, num_classes=3)
    parts = {"block": SwinTransformerBlockV2, "downsample_layer": PatchMergingV2}
    return torchvision.models.SwinTransformer([2, 2], 8, [2, 2], [1, 2], [4, 4], num_classes=3, **parts)


@pytest.mark.parametrize("name", ["vit_b_16", "swin_v2_t"])
@torch.no_grad()
def test_torchvision_weights_match_torchvision(name):
    torch.manual_seed(0)
    source = torchvision.models.get_model(name).eval()
    for parameter in source.parameters():
        parameter += 0.01 * torch.randn_like(parameter)
    torch.save(source.state_dict(), "source.pth")
    card, net = load("source.pth")
    Path("source.pth").unlink()
    x = torch.randn(1, 3, *[card.preprocessing.image_size] * 2)
    torch.testing.assert_close(net(x), source(x), atol=1e-4, rtol=0)
    assert card.classes[0] == "n01440764"


@pytest.mark.parametrize("kind", ["vit", "swin"])
@torch.no_grad()
def test_the_authors_layout_loads_its_moving_average_and_needs_a_bank(shapes, cli, kind):
    states = []
    for _ in range(2):
        source = torchvision_model(kind)
        parent, name = (source, "conv_proj") if kind == "vit" else (source.features[0], "0")
        old = getattr(parent, name)
        setattr(parent, name, torch.nn.Conv2d(6, old.out_channels, old.kernel_size, old.stride))
        states.append(randomised(source).state_dict())
    average = {"n_averaged": torch.tensor(5), **{f"module.net.{key}": value for key, value in states[1].items()}}
    saved = {"model": {f"net.{key}": value for key, value in states[0].items()}, "model_ema": average}
    torch.save(saved | {"args": argparse.Namespace(lr=0.1), "epoch": 3}, "authors.pth")
    args = {"backbone_args": {"num_heads": 2}} if kind == "vit" else {}
    card, net = load("authors.pth", **args)
    x = torch.randn(2, 6, 16, 16)
    assert card.anchored
    torch.testing.assert_close(net(x), source(x), atol=1e-4, rtol=0)
    config = write_config(shapes, models={"m": {"weights": "authors.pth", **args}})
    assert "features.references.bank" in cli("run", config, status=2).err
    shown = cli("run", config, "features.references.bank={dataset: shapes, domains: [night]}").out
    assert "the OOD target night went into the pretraining or the reference bank of m" in shown


def test_torchvision_swin_is_refused_at_a_size_where_it_would_differ():
    torch.save(torchvision_model("swin").state_dict(), "swin.pth")
    with pytest.raises(UserError, match="multiple of 16"):
        load("swin.pth", image_size=24)


@pytest.mark.parametrize("kind", ["vit", "dinov2"])
@torch.no_grad()
def test_transformers_weights_match_transformers(kind):
    """The fixture holds random weights that the transformers library saved, with its output for a seeded input."""
    folder = ROOT / "tests/fixtures/transformers" / kind
    card, net = load(folder)
    x = torch.arange(3 * 8 * 8).float().sin().view(1, 3, 8, 8)
    expected = torch.tensor(json.loads((folder / "class_token.json").read_text()))
    torch.testing.assert_close(net.forward_features(x)[0, 0], expected, atol=1e-5, rtol=0)
    assert card.preprocessing.mean == (0.1, 0.2, 0.3)
    assert net.norm.eps == 0.01


def test_a_renamed_key_is_named():
    state = timm_model(VIT).state_dict()
    state["blocks.1.mlp.typo.bias"] = state.pop("blocks.1.mlp.fc1.bias")
    save_file(state, "bad.safetensors")
    with pytest.raises(UserError, match=r"missing: blocks.1.mlp.fc1.bias; unexpected: blocks.1.mlp.typo.bias"):
        load("bad.safetensors", **VIT, image_size=32)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


def test_code_in_a_torch_file_is_not_run():
    torch.save({"model": MakesAFolder()}, "code.pth")
    with pytest.raises(UserError, match=r"holds more than tensors: opening its \w+.mkdir could run code"):
        load("code.pth")
    assert not Path("made").exists()


@pytest.mark.parametrize("module", [b"numpy._core.multiarray", b"numpy.core.multiarray"])
def test_numpy_numbers_beside_the_weights_are_no_obstacle(module):
    state = timm_model(VIT).state_dict()
    extras = {"lr": np.float64(0.1), "best": np.float32(1), "epoch": np.int64(9), "rng": np.random.get_state()}
    torch.save({"model": state, **extras}, file := io.BytesIO(), _use_new_zipfile_serialization=False)
    Path("theirs.pth").write_bytes(file.getvalue().replace(b"numpy._core.multiarray", module))
    assert largest_gap(Part(read_state_file(Path("theirs.pth")), "model.").state, state) == 0


def test_numpy_itself_is_never_handed_what_a_file_holds():
    class Misshapen:
        def __reduce__(self):
            return np.ndarray, ((-1,), "no such type")

    torch.save({"model": (state := timm_model(VIT).state_dict()), "extra": Misshapen()}, "odd.pth")
    assert Part(read_state_file(Path("odd.pth")), "model.").state.keys() == state.keys()


def test_code_in_a_numpy_array_is_not_run():
    torch.save({"model": timm_model(VIT).state_dict(), "extra": np.array([MakesAFolder()])}, "code.pth")
    with pytest.raises(UserError, match="more than tensors"):
        load("code.pth")
    assert not Path("made").exists()


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext", "test_nfnet"])
def test_importing_draws_no_weights_and_loses_nothing_by_it(name):
    source = timm.create_model(name).eval()
    torch.save(source.state_dict(), "weights.pth")
    before = torch.get_rng_state()
    _, net = load("weights.pth", backbone=name)
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(net(x := torch.randn(1, 3, 160, 160)), source(x))
