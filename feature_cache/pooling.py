"""From a model's input to one feature vector."""

from typing import Any

import torch
from timm.models import VisionTransformer
from torch import Tensor, nn

from anchorprobe_core.errors import UserError
from feature_cache.settings import FeatureSettings


class Pooled(nn.Module):
    """A timm model as a map from inputs [B, C, H, W] to features [B, D]."""

    def __init__(self, net: Any, settings: FeatureSettings) -> None:
        super().__init__()
        self.net, self.pooling, self.blocks = net, settings.pooling, settings.last_blocks
        name = type(net).__name__
        if "cls" in self.pooling and getattr(net, "cls_token", None) is None:
            raise UserError(f"pooling is {self.pooling}, but a {name} has no class token; use model or mean")
        if self.blocks > 1 and (not isinstance(net, VisionTransformer) or self.blocks > len(net.blocks)):
            raise UserError(f"last_blocks is {self.blocks}, but this {name} has no such run of ViT blocks")

    def forward(self, x: Tensor) -> Tensor:
        net = self.net
        if self.pooling == "model":
            return net.forward_head(net.forward_features(x), pre_logits=True)
        if self.blocks == 1:
            return self._pool(net.forward_features(x))
        outputs = net.forward_intermediates(
            x, self.blocks, return_prefix_tokens=True, norm=True, output_fmt="NLC", intermediates_only=True
        )
        if net.num_prefix_tokens:
            outputs = [torch.cat([prefix, patches], 1) for patches, prefix in outputs]
        return torch.cat([self._pool(tokens) for tokens in outputs], 1)

    def _pool(self, tokens: Tensor) -> Tensor:
        if tokens.ndim == 4:
            return tokens.mean((1, 2) if getattr(self.net, "output_fmt", "") == "NHWC" else (2, 3))
        prefix = getattr(self.net, "num_prefix_tokens", int(getattr(self.net, "cls_token", None) is not None))
        pooled = {"cls": tokens[:, 0], "mean": tokens[:, prefix:].mean(1)}
        return torch.cat([pooled[part] for part in self.pooling.split("+")], 1)
