import argparse
import json
import os
from pathlib import Path

import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torchvision.models.swin_transformer import PatchMergingV2, SwinTransformerBlockV2

import anchorprobe
from anchoring.method.wrapper import anchor
from anchorprobe_core.backbones.importers.load import import_model
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.errors import UserError
from pretrain.model import card_of, initial_model
from tests.making import ROOT, SWIN, VIT, randomised, results, study_of, write_config

FAMILIES = {
    "vit": VIT,
    "deit": {**VIT, "backbone": "deit_tiny_distilled_patch16_224"},
    "swin": {**SWIN, "backbone": "swin_tiny_patch4_window7_224"},
    "swinv2": SWIN,
    "convnext": {"backbone": "convnext_atto", "backbone_args": {}},
    "regnet": {"backbone": "regnety_002", "backbone_args": {}},
    "resnet": {"backbone": "resnet18", "backbone_args": {}},
}


def load(weights, **settings):
    return import_model(WeightsSettings(weights=str(weights), **settings))


def timm_model(family, size=32):
    torch.manual_seed(0)
    args = family["backbone_args"] | ({"img_size": size} if family["backbone_args"] else {})
    return randomised(timm.create_model(family["backbone"], num_classes=3, **args))


def torchvision_model(kind):
    if kind == "vit":
        return torchvision.models.VisionTransformer(16, 4, 2, 2, 16, 48, num_classes=3)
    parts = {"block": SwinTransformerBlockV2, "downsample_layer": PatchMergingV2}
    return torchvision.models.SwinTransformer([2, 2], 8, [2, 2], [1, 2], [4, 4], num_classes=3, **parts)


def warm_started(root, architecture, source, **recipe):
    save_file(source.state_dict(), "source.safetensors")
    recipe |= {"init": "source.safetensors", "anchoring": {}, "image_size": 32}
    config = write_config(root, pretrain={"backbone_args": None}, models={"m": {"pretrain": recipe}})
    given = json.loads(config.read_text())
    given["pretrain"] |= architecture
    config.write_text(json.dumps(given))
    study = study_of(config)
    training = study.training(study.run("m", 0))
    return initial_model(training, card_of(training)).eval()


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_warm_start_computes_the_same_function(shapes, family):
    source = timm_model(FAMILIES[family])
    x, r = torch.randn(2, 4, 3, 32, 32)
    expected = source(x)
    gap = warm_started(shapes, FAMILIES[family], source)(anchor(x, r)) - expected
    assert gap.norm() / expected.norm() < 1e-5


@pytest.mark.parametrize("architecture", FAMILIES.values(), ids=FAMILIES)
@torch.no_grad()
def test_a_new_classifier_starts_at_zero_on_unchanged_features(shapes, architecture):
    source = timm_model(architecture)
    source.reset_classifier(5)
    x, r = torch.randn(2, 4, 3, 32, 32)
    net = warm_started(shapes, architecture, source)
    assert torch.equal(net(anchor(x, r)), torch.zeros(4, 3))
    ours, expected = (
        m.forward_head(m.forward_features(v), pre_logits=True) for m, v in ((net, anchor(x, r)), (source, x))
    )
    assert (ours - expected).norm() / expected.norm() < 1e-5
    assert warm_started(shapes, architecture, source, zero_head=False)(anchor(x, r)).all()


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
    assert "the OOD target night fed the pretraining or the bank of m" in shown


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
    with pytest.raises(UserError, match="holds more than tensors"):
        load("code.pth")
    assert not Path("made").exists()


@pytest.mark.skipif("ANCHORPROBE_PACS" not in os.environ, reason="needs the PACS sample and the hub")
def test_pacs_matches_plain_timm_and_scikit_learn():
    output = anchorprobe.run(ROOT / "configs/pacs.yaml", [f"datasets.pacs.root={os.environ['ANCHORPROBE_PACS']}"])
    resnet = [95.24, 55.24, 31.90, 30.48, 38.10, 28.10, 45.71, 74.29]
    dinov2 = [98.57, 72.38, 63.33, 45.24, 74.29, 73.81, 70.95, 80.95]
    assert [100 * float(row["accuracy"]) for row in results(output)] == pytest.approx(resnet + dinov2, abs=1.5)
