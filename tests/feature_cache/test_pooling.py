import pytest
import torch

from feature_cache.pooling import Pooled
from feature_cache.settings import FeatureSettings
from tests.feature_cache.test_extraction import RESNET
from tests.making import SWIN, VIT, backbone_of


@pytest.mark.parametrize("pooling", ["cls", "mean", "cls+mean"])
@pytest.mark.parametrize("blocks", [1, 2])
@torch.no_grad()
def test_pooling_matches_the_blocks_own_outputs(pooling, blocks):
    backbone, outputs, x = backbone_of(VIT), [], torch.randn(2, 3, 16, 16)
    net = backbone.net
    for block in net.blocks:
        block.register_forward_hook(lambda _, __, tokens: outputs.append(net.norm(tokens)))
    pooled = Pooled(backbone, FeatureSettings(pooling=pooling, last_blocks=blocks))(x)
    parts = [{"cls": t[:, 0], "mean": t[:, 1:].mean(1)}[part] for t in outputs[-blocks:] for part in pooling.split("+")]
    torch.testing.assert_close(pooled, torch.cat(parts, 1))


@pytest.mark.parametrize("architecture", [SWIN, RESNET])
@torch.no_grad()
def test_mean_pooling_finds_the_channel_axis(architecture):
    backbone, x = backbone_of(architecture), torch.randn(2, 3, 16, 16)
    torch.testing.assert_close(
        Pooled(backbone, FeatureSettings(pooling="mean"))(x), Pooled(backbone, FeatureSettings())(x)
    )


@torch.no_grad()
def test_the_last_blocks_of_a_vit_without_a_class_token_are_pooled():
    args = VIT["backbone_args"] | {"class_token": False, "global_pool": "avg"}
    backbone, x = backbone_of(VIT | {"backbone_args": args}), torch.randn(2, 3, 16, 16)
    pooled = Pooled(backbone, FeatureSettings(pooling="mean", last_blocks=2))(x)
    torch.testing.assert_close(pooled[:, 16:], backbone.net.forward_features(x).mean(1))
