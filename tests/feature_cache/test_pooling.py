import pytest
import torch

from feature_cache.pooling import Pooled
from feature_cache.settings import FeatureSettings
from tests.feature_cache.test_extraction import RESNET
from tests.making import SWIN, VIT, write_checkpoint


@pytest.mark.parametrize("pooling", ["cls", "mean", "cls+mean"])
@pytest.mark.parametrize("blocks", [1, 2])
@torch.no_grad()
def test_pooling_matches_the_blocks_own_outputs(pooling, blocks):
    net, outputs, x = write_checkpoint("model", anchored=False)[1], [], torch.randn(2, 3, 16, 16)
    for block in net.blocks:
        block.register_forward_hook(lambda _, __, tokens: outputs.append(net.norm(tokens)))
    pooled = Pooled(net, FeatureSettings(pooling=pooling, last_blocks=blocks))(x)
    parts = [{"cls": t[:, 0], "mean": t[:, 1:].mean(1)}[part] for t in outputs[-blocks:] for part in pooling.split("+")]
    torch.testing.assert_close(pooled, torch.cat(parts, 1))


@pytest.mark.parametrize("architecture", [SWIN, RESNET])
@torch.no_grad()
def test_mean_pooling_finds_the_channel_axis(architecture):
    net, x = write_checkpoint("model", False, architecture=architecture)[1], torch.randn(2, 3, 16, 16)
    torch.testing.assert_close(Pooled(net, FeatureSettings(pooling="mean"))(x), Pooled(net, FeatureSettings())(x))


@torch.no_grad()
def test_the_last_blocks_of_a_vit_without_a_class_token_are_pooled():
    args = VIT["backbone_args"] | {"class_token": False, "global_pool": "avg"}
    net, x = write_checkpoint("model", False, architecture=VIT | {"backbone_args": args})[1], torch.randn(2, 3, 16, 16)
    pooled = Pooled(net, FeatureSettings(pooling="mean", last_blocks=2))(x)
    torch.testing.assert_close(pooled[:, 16:], net.forward_features(x).mean(1))
