"""Weights from elsewhere are run and fed as those who trained them did it."""

import argparse
import json
import shutil
import sys
from collections import defaultdict
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import Mock

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import transformers as hf
from huggingface_hub import constants
from huggingface_hub.errors import GatedRepoError
from PIL import Image
from safetensors.torch import save_file

from anchorprobe import UserError
from anchorprobe_core.backbones.build import Normalise
from anchorprobe_core.backbones.importers import hub
from tests.anchorprobe_core.backbones.test_parts import dino, moco_v3, zeros
from tests.anchorprobe_core.backbones.test_transformers import edit_config
from tests.making import VIT, findings_on, mentions, randomised, timm_model
from tests.models import TOWER, assert_near, imported, recipe_from

ARGS = VIT["backbone_args"]
IMAGENETS, STATED = (0.485, 0.456, 0.406), {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}
X = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def pictures():
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(30, 30, 3), dtype=np.uint8))
    return [noise.resize(size) for size in ((301, 200), (200, 333), (51, 51), (50, 175), (64, 37))]


def fed(backbone, picture):
    preprocessing = backbone.card.preprocessing
    return Normalise(preprocessing)(torch.from_numpy(np.array(preprocessing.resize(picture)))[None])


def write_timms(folder, architecture, args, **pretrained):
    net = randomised(timm.create_model(architecture, num_classes=0, **args))
    Path(folder).mkdir(parents=True)
    save_file(net.state_dict(), Path(folder, "model.safetensors"))
    pretrained = {"input_size": [3, 32, 32], "crop_pct": 1.0, "interpolation": "bicubic", **STATED} | pretrained
    config = {"architecture": architecture, "num_classes": 0, "model_args": args, "pretrained_cfg": pretrained}
    Path(folder, "config.json").write_text(json.dumps(config))
    return net, pretrained


def bare(saved, **settings):
    torch.save(saved, "theirs.pth")
    return imported(weights="theirs.pth", **VIT | settings, image_size=32).card.preprocessing


@pytest.mark.parametrize(
    "arguments",
    [
        {"args": argparse.Namespace(**STATED)},
        {"hyper_parameters": {"data": {"transform": STATED}}},
        STATED,
        {"cfg": {"aug": {"noise": {"mean": [0, 0, 0]}}, "data": {key: torch.tensor(STATED[key]) for key in STATED}}},
        {"config": {"pixel_mean": [25.5, 51, 76.5], "pixel_std": [102, 127.5, 153]}},
    ],
)
def test_the_mean_and_std_that_a_checkpoint_states_are_used(arguments):
    saved = {"state_dict": timm_model(VIT).state_dict(), **arguments}
    assert [*bare(saved).mean, *bare(saved).std] == pytest.approx(STATED["mean"] + STATED["std"])
    assert bare(saved, mean=[0, 0, 0]).mean == (0, 0, 0)


def test_a_bare_vit_is_given_no_mean_that_nothing_tells():
    state = timm_model(VIT).state_dict()
    with pytest.raises(UserError, match="nothing tells the mean and std"):
        bare(state)
    with pytest.raises(UserError, match="nothing tells the mean and std"):
        bare({"model": state, "teacher": zeros("fc.weight")})
    with pytest.raises(UserError, match="as a NumPy array"):
        bare({"model": state, "args": {"mean": np.zeros(3)}})
    assert bare({"model": state, "args": {"mean": [0.13], "std": [0.3]}}).mean == (0.13, 0.13, 0.13)
    with pytest.raises(UserError, match="have each of"):
        bare({"model": state, "config": {"train": STATED, "val": {"mean": [0, 0, 0]}}})
    assert bare(state, backbone="vit_small_patch16_224.dino").mean == IMAGENETS
    assert bare(dino(state, state), part="teacher").mean == bare(moco_v3(state, state), part="base_encoder").mean
    assert bare({"model": state | zeros("decoder_embed.weight")}).mean == bare(dino(state, {})).mean == IMAGENETS
    script = argparse.Namespace(model="vit_tiny_patch16_224", mean=None, std=None, gp=None)
    assert bare({"state_dict": state, "args": script}).mean == (0.5, 0.5, 0.5)


def test_an_omegaconf_config_is_read_and_nothing_in_it_is_run(monkeypatch):
    """With the classes and the state that OmegaConf 2.3 and 2.4 pickle."""

    def made(module, name, **state):
        holder = sys.modules.get(module) or ModuleType(module)
        monkeypatch.setitem(sys.modules, module, holder)
        kind = vars(holder).setdefault(name, type(name, (), {"__module__": module}))
        vars(one := kind()).update(state)
        return one

    def node(value):
        about = made("omegaconf.base", "Metadata", ref_type=Any, resolver_cache=defaultdict(dict, now={(): "today"}))
        if isinstance(value, dict):
            content = {key: node(one) for key, one in value.items()}
            return made("omegaconf.dictconfig", "DictConfig", _content=content, _metadata=about)
        if isinstance(value, list):
            return made("omegaconf.listconfig", "ListConfig", _content=list(map(node, value)), _metadata=about)
        return made("omegaconf.nodes", "AnyNode", _val=value, _metadata=about)

    monkeypatch.setitem(sys.modules, "omegaconf", ModuleType("omegaconf"))

    class Hook:
        def __reduce__(self):
            return shutil.copyfile, ("theirs.pth", "made")

    config = node({"data": STATED, "hook": Hook()})
    assert list(bare({"state_dict": timm_model(VIT).state_dict(), "hyper_parameters": config}).std) == STATED["std"]
    assert not Path("made").exists()


@pytest.mark.parametrize(("tag", "architecture"), [("openai", "clip_quickgelu"), ("laion2b", "clip")])
def test_clip_has_the_activation_that_it_was_trained_with(tag, architecture):
    net, _ = write_timms("clip", "vit_base_patch16_clip_224", ARGS | {"img_size": 32}, tag=tag)
    right = timm.create_model(f"vit_base_patch16_{architecture}_224", num_classes=0, img_size=32, **ARGS).eval()
    right.load_state_dict(net.state_dict())
    torch.save(net.state_dict(), "clip.pth")
    tagged = {"backbone": f"vit_base_patch16_clip_224.{tag}", "backbone_args": ARGS, "image_size": 32}
    for backbone in (imported(weights="clip"), imported(weights="clip.pth", **tagged)):
        assert_near(backbone.features(X), right(X), 1e-6)


def test_clip_that_was_tuned_in_timm_keeps_timms_activation_and_mean():
    tagged = {"backbone": "vit_base_patch16_clip_224.openai", "backbone_args": ARGS}
    net = timm_model(tagged)
    script = argparse.Namespace(model=tagged["backbone"], mean=None, std=None, gp=None)
    torch.save({"state_dict": net.state_dict(), "args": script}, "tuned.pth")
    timm.models._hub.save_for_hf(net, "tuned", model_args=ARGS | {"img_size": 32}, safe_serialization=True)
    for entry in ({"weights": "tuned.pth", **tagged}, {"weights": "tuned"}):
        backbone = imported(**entry, image_size=32)
        assert_near(backbone.net(X), net(X), 1e-6)
        assert backbone.card.preprocessing.mean == timm.data.OPENAI_CLIP_MEAN


def test_dinov3_gives_its_class_token_unless_it_follows_timm():
    net, _ = write_timms("v3", "vit_small_patch16_dinov3", ARGS)
    assert_near(imported(weights="v3").features(X), net.forward_features(X)[:, 0])
    assert_near(imported(weights="v3", follow="timm").features(X), net(X))


@pytest.mark.parametrize("name", ["Dinov2", "ViT"])
def test_a_model_of_transformers_gives_its_features_at_another_size(name):
    model = randomised(getattr(hf, f"{name}Model")(getattr(hf, f"{name}Config")(**TOWER | {"image_size": 76})))
    model.save_pretrained("theirs")
    processor = hf.BitImageProcessor(size={"shortest_edge": 37}, crop_size={"height": 32, "width": 32})
    processor.save_pretrained("theirs")
    ours, timms = imported(weights="theirs"), imported(weights="theirs", follow="timm")
    for picture in pictures():
        x = processor(picture, return_tensors="pt")["pixel_values"]
        expected = model(x, **{"interpolate_pos_encoding": True} if name == "ViT" else {}).last_hidden_state[:, 0]
        assert_near(fed(ours, picture), x, 0.01)
        assert_near(ours.features(x), expected)
        assert (timms.features(x) - expected).norm() > 1e-3 * expected.norm()


def test_the_dinov2_release_is_resampled_by_a_scale_with_its_offset():
    args = {"backbone": "vit_small_patch14_dinov2", "backbone_args": ARGS}
    torch.save((net := timm_model(args, 76)).state_dict(), "v2.pth")
    square = net.pos_embed[:, 1:].reshape(1, 19, 19, -1).permute(0, 3, 1, 2)
    expected = F.interpolate(square, scale_factor=8.1 / 19, mode="bicubic").permute(0, 2, 3, 1).reshape(1, 64, -1)
    assert_near(imported(weights="v2.pth", **args, image_size=32).net.pos_embed[:, 1:], expected)
    by_timm = timm.layers.resample_abs_pos_embed(net.pos_embed, [8, 8])
    assert torch.equal(imported(weights="v2.pth", **args, image_size=32, follow="timm").net.pos_embed, by_timm)


@pytest.mark.parametrize("crop_pct", [1.0, 0.875])
@pytest.mark.parametrize("shape", [(32, 32), (48, 32), (24, 40)], ids=str)
@pytest.mark.parametrize("crop_mode", ["border", "center", "squash"])
def test_a_picture_is_prepared_as_timm_does_it(crop_mode, shape, crop_pct):
    given = {"crop_mode": crop_mode, "input_size": [3, *shape], "crop_pct": crop_pct}
    net, pretrained = write_timms("theirs", VIT["backbone"], ARGS | {"img_size": shape}, **given)
    backbone, transform = imported(weights="theirs"), timm.data.create_transform(**pretrained)
    for picture in pictures():
        assert_near(fed(backbone, picture), x := transform(picture)[None])
        assert_near(backbone.features(x), net(x))


@pytest.mark.parametrize("crop", ["pad", "resized"])
def test_a_model_whose_input_is_not_square_is_anchored_trained_and_probed(shapes, crop):
    write_timms("tall", VIT["backbone"], ARGS | {"img_size": (24, 16)}, input_size=[3, 24, 16], crop_mode="border")
    recipe = recipe_from({"weights": "tall"}, image_size=None, anchoring={}, augmentation={"crop": crop})
    models = {"m": {"pretrain": recipe, "features": {"references": {"protocol": "nearest"}}}}
    findings = findings_on(shapes, models=models, seeds=[0, 1])
    assert findings["cells"][0]["accuracy"] > 0.9
    assert mentions(findings["choices"], "24 high and 16 px wide", "padded")


def test_the_commit_behind_a_hub_name_is_recorded(shapes, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").resolve()))
    write_timms(f"hub/models--me--net/snapshots/{(commit := '5eed' * 10)}", VIT["backbone"], ARGS | {"img_size": 32})
    Path("hub/models--me--net/refs").mkdir()
    Path("hub/models--me--net/refs/main").write_text(commit)
    models = {"fixed": {"weights": "me/net"}, "warm": {"pretrain": recipe_from({"weights": "me/net"}, image_size=32)}}
    runs = findings_on(shapes, models=models)["provenance"]["runs"]
    assert [run["commit"] for run in runs.values()] == [f"me/net@{commit}"] * 2


def test_a_gated_model_is_not_taken_for_a_typo(monkeypatch):
    monkeypatch.setattr(hub, "hf_hub_download", Mock(side_effect=GatedRepoError("401", response=Mock(headers={}))))
    with pytest.raises(UserError, match=r"^facebook/dinov3-vits16 is gated: accept its terms"):
        imported(weights="facebook/dinov3-vits16")


@pytest.mark.parametrize("name", ["ViT", "DeiT"])
def test_a_classifier_without_names_opens(name):
    model = randomised(getattr(hf, f"{name}ForImageClassification")(getattr(hf, f"{name}Config")(**TOWER)))
    model.save_pretrained("theirs")
    hf.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained("theirs")
    edit_config("theirs", id2label=None, label2id=None)
    backbone, x = imported(weights="theirs"), X[..., :16, :16]
    assert backbone.card.classes is None
    assert_near(backbone.net(x), model(x).logits)
