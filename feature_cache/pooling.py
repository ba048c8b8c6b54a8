"""From a model's input to one feature vector."""

import torch
from torch import Tensor, nn

from anchorprobe_core.backbones.backbone import Backbone, Pools
from anchorprobe_core.errors import UserError
from feature_cache.settings import FeatureSettings


class Pooled(nn.Module):
    """A backbone as a map from inputs [B, C, H, W] to features [B, D]."""

    def __init__(self, backbone: Backbone, settings: FeatureSettings) -> None:
        super().__init__()
        self.backbone, self.net = backbone, backbone.net
        self.pooling, self.layer = settings.pooling, settings.layer
        self.places = _places(backbone, settings)
        self.parts = self.pooling.split("+")
        self.prefers_cls = self.pooling == "model" and bool(self.places) and backbone.pools_class_token
        self.channels_last = isinstance(self.layer, str) and backbone.has_channels_last(self.layer)

    def forward(self, x: Tensor) -> Tensor:
        if self.pooling == "model" and self.layer is None:
            return self.backbone.features(x)
        if self.pooling == "projected":
            return self.backbone.projected(x)
        layers = self._layers(x)
        if self.pooling == "model":
            cls, mean = layers[0]  # CaiT's class token joins only after its numbered blocks.
            return cls if self.prefers_cls and cls is not None else mean
        pooled = [getattr(pools, part) for pools in layers for part in self.parts]
        if any(vectors is None for vectors in pooled):
            name = self.backbone.card.backbone
            raise UserError(f"pooling is {self.pooling}, but {name} has no class token there; use model or mean")
        return torch.cat(pooled, 1)

    def _layers(self, x: Tensor) -> list[Pools]:
        if isinstance(self.layer, str):
            return [self.backbone.named_layer(x, self.layer, self.channels_last, "cls" in self.parts)]
        return self.backbone.layers(x, self.places) if self.places else [self.backbone.last_layer(x)]


def _places(backbone: Backbone, settings: FeatureSettings) -> range:
    """Of the numbered layers that are asked for, if any are."""
    name, blocks, layer = backbone.card.backbone, settings.last_blocks, settings.layer
    if isinstance(layer, str) or (layer is None and blocks == 1):
        return range(0)
    if blocks > 1 and not backbone.is_vit:
        raise UserError(f"last_blocks is {blocks}, but {name} has no such run of ViT blocks")
    depth, layer = backbone.depth, -1 if layer is None else layer
    if not -depth <= layer < depth:
        kind = "blocks" if backbone.is_vit else "stages"
        raise UserError(f"layer is {layer}, but {name} has {depth} {kind}: 0 to {depth - 1}, or {-depth} to -1")
    end = layer % depth + 1
    if blocks > end:
        raise UserError(f"last_blocks is {blocks}, but {name} has no such run of ViT blocks that ends at {layer}")
    return range(end - blocks, end)
