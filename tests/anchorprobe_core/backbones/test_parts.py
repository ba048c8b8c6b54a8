"""Checkpoints in the layouts of self-supervised training."""

import argparse
import re
from pathlib import Path

import pytest
import timm
import torch

from anchorprobe import UserError
from tests.making import VIT, mentions, randomised, timm_model
from tests.models import MYNET, TOWER, assert_near, imported, own_module, write_transformers

RESNET = {"backbone": "test_resnet", "backbone_args": {}}
X = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def headless(family, seed=0):
    net = timm_model(family)
    net.reset_classifier(0)
    torch.manual_seed(seed)
    return randomised(net)


def under(prefix, state):
    return {prefix + key: value for key, value in dict(state).items()}


def zeros(*keys):
    return {key: torch.zeros(2, 2) for key in keys}


def load(saved, family=VIT, **settings):
    torch.save(saved, "theirs.pth")
    return imported(
        weights="theirs.pth", **family, **{"image_size": 32, "mean": [0.5] * 3, "std": [0.5] * 3} | settings
    )


def dino(first, second):
    head = zeros("head.mlp.0.weight", "head.last_layer.weight_g")
    return {
        "student": under("module.", under("backbone.", first) | head),
        "teacher": under("backbone.", second) | head,
        "optimizer": {"state": {0: zeros("exp_avg")}, "param_groups": [{"lr": 0.1}]},
        "args": argparse.Namespace(output_dir=Path("somewhere")),
        "dino_loss": zeros("center"),
    }


def moco(first, second):
    head = zeros("fc.0.weight", "fc.2.weight")
    return {
        "state_dict": under("module.encoder_q.", first | head)
        | under("module.encoder_k.", second | head)
        | zeros("module.queue")
    }


def moco_v3(first, second):
    head = zeros("head.0.weight")
    state = (
        under("base_encoder.", first | head) | under("momentum_encoder.", second | head) | zeros("predictor.0.weight")
    )
    return {"state_dict": under("module.", state)}


@pytest.mark.parametrize(
    ("layout", "family", "names", "short"),
    [
        (dino, VIT, ["student.backbone", "teacher.backbone"], "teacher"),
        (moco, RESNET, ["state_dict.encoder_q", "state_dict.encoder_k"], "module.encoder_k"),
        (moco_v3, VIT, ["state_dict.base_encoder", "state_dict.momentum_encoder"], "momentum_encoder"),
        (lambda first, second: first | under("ema.", second), VIT, [".", "ema"], "ema."),
    ],
)
def test_of_two_backbones_both_are_named_and_part_chooses(layout, family, names, short):
    nets = [headless(family, seed) for seed in range(2)]
    saved = layout(*(net.state_dict() for net in nets))
    with pytest.raises(UserError, match=re.escape(f"holds 2 backbones; choose one with part: {', '.join(names)}")):
        load(saved, family)
    for part, net in zip([*names, short], [*nets, nets[1]], strict=True):
        backbone = load(saved, family, part=part)
        assert_near(backbone.features(X), net(X))
        assert not backbone.card.origin["warnings"]
    with pytest.raises(UserError, match=f'no part "{names[1]}x" in theirs.pth; did you mean "{names[1]}"'):
        load(saved, family, part=f"{names[1]}x")


@pytest.mark.parametrize(
    ("layout", "said"),
    [
        (
            lambda state: {"model": state | zeros("mask_token", "decoder_embed.weight", "decoder_blocks.0.norm1.bias")},
            "under model, and not model.mask_token, model.decoder_embed, model.decoder_blocks",
        ),
        (
            lambda state: {
                "state_dict": under("backbone.", state) | zeros("projector.0.weight"),
                "hyper_parameters": {},
            },
            "under state_dict.backbone, and not state_dict.projector",
        ),
        (lambda state: under("_orig_mod.module.", state | zeros("head.mlp.0.weight")), "the weights, and not head"),
    ],
    ids=["mae", "lightning", "wrapped"],
)
def test_the_only_backbone_is_taken_and_the_rest_is_named(layout, said):
    net = headless(VIT)
    backbone = load(layout(net.state_dict()))
    assert_near(backbone.features(X), net(X))
    assert mentions(backbone.card.origin["choices"], said)


@pytest.mark.parametrize("nest", ["model", "state_dict"])
def test_the_trained_weights_are_taken_unless_part_asks_for_their_average(nest):
    plain, average = headless(VIT), headless(VIT, 1)
    saved = {f"{nest}_ema": average.state_dict(), nest: plain.state_dict()}
    assert_near(load(saved).features(X), plain(X))
    assert_near(load(saved, part=f"{nest}_ema").features(X), average(X))


def test_a_missing_key_stays_an_error_in_the_part_that_is_asked_for():
    state = headless(VIT).state_dict()
    saved = dino(state, {key: value for key, value in state.items() if key != "norm.bias"})
    with pytest.raises(UserError, match=r"missing: norm.bias"):
        load(saved, part="teacher.backbone")
    del saved["student"]
    with pytest.raises(UserError, match=r"missing: norm.bias"):
        load(saved)


@pytest.mark.parametrize(
    "key", ["blocks.2.norm1.bias", "blocks.0.ls1.gamma", "norm_pre.bias", "dist_token", "register_tokens"]
)
def test_the_weights_of_a_larger_architecture_are_not_cut_down_to_fit(key):
    with pytest.raises(UserError, match="unexpected: "):
        load({"teacher": headless(VIT).state_dict() | zeros(key)})


def test_what_may_be_part_of_the_backbone_is_left_out_with_a_warning():
    assert mentions(load(headless(VIT).state_dict() | zeros("adapter.weight")).card.origin["warnings"], "adapter")


@pytest.mark.parametrize("chunked", [False, True])
def test_the_dinov2_release_with_registers_matches_transformers(chunked):
    from anchorprobe_core.backbones.importers import vits_for_timm

    model = write_transformers("registers")
    config = model.config.to_dict() | {"model_type": "dinov2"}
    processor = {"size": 16, "do_normalize": False}
    saved = timm.models.load_state_dict("registers/model.safetensors")
    state = {
        key.removeprefix("embeddings."): value
        for key, value in vits_for_timm.convert(config, processor, saved, "makers")[1].items()
    }
    assert {"register_tokens", "blocks.1.ls1.gamma"} <= state.keys()
    state |= zeros("mask_token")
    if chunked:  # As its training saves them.
        state = {re.sub(r"^blocks\.(\d)", r"blocks.\1.\1", key): value for key, value in state.items()}
        state = {"teacher": under("backbone.", state) | zeros("dino_head.mlp.0.weight")}
    args = {"patch_size": TOWER["patch_size"], "embed_dim": 16, "depth": 2, "num_heads": 2, "reg_tokens": 9}
    backbone = load(state, {"backbone": "vit_small_patch14_reg4_dinov2", "backbone_args": args}, image_size=16)
    assert_near(backbone.features(X[..., :16, :16]), model(X[..., :16, :16]).pooler_output)


def test_a_factory_takes_a_part_too():
    Path("mynet.py").write_text(MYNET)
    student, teacher = own_module(seed=1), own_module(seed=2)
    saved = dino(student.state_dict(), teacher.state_dict())
    backbone = load(saved, {"factory": "mynet.py:build"}, part="teacher", image_size=16)
    assert_near(backbone.features(x := X[..., :16, :16].contiguous()), teacher(x))


def test_dicts_that_hold_each_other_are_refused():
    saved = {"model": headless(VIT).state_dict()}
    saved["a"] = saved["b"] = saved
    with pytest.raises(UserError, match="hold each other"):
        load(saved)
