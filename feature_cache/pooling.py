"""From a model's input to its features: a vector for each image, or its tokens."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anchorprobe_core.backbones.backbone import Backbone, Pools
from anchorprobe_core.errors import UserError
from feature_cache.settings import FeatureSettings

_OF_OWN_FEATURE = ("model", "projected")


class Readouts(nn.Module):
    """One pass over inputs [B, C, H, W], read out in several ways. They must agree in `layer` and `last_blocks`."""

    def __init__(self, backbone: Backbone, ways: Sequence[FeatureSettings]) -> None:
        super().__init__()
        self.backbone, self.net, self.ways, self.layer = backbone, backbone.net, list(ways), ways[0].layer
        self.places = _places(backbone, ways[0])
        self.prefers_cls = bool(self.places) and backbone.pools_class_token
        self.channels_last = isinstance(self.layer, str) and backbone.has_channels_last(self.layer)

    def forward(self, x: Tensor) -> list[Tensor]:
        """Features [B, D], or tokens [B, L, D]."""
        if isinstance(self.layer, str):
            output = self.backbone.output_of(self.layer, x)
            return [self._of_layers([self._named(output, way)], way) for way in self.ways]
        if self.places:
            layers = self.backbone.layers(x, self.places)
            return [self._of_layers(layers, way) for way in self.ways]
        if all(way.pooling in _OF_OWN_FEATURE for way in self.ways):
            own = self.backbone.features(x)
            return [self._of_own(own, way) for way in self.ways]
        own, last = self.backbone.ending(x)
        return [
            self._of_own(own, way) if way.pooling in _OF_OWN_FEATURE else self._of_layers([last], way)
            for way in self.ways
        ]

    def _of_own(self, features: Tensor, way: FeatureSettings) -> Tensor:
        return self.backbone.projected(features) if way.pooling == "projected" else features

    def _named(self, output: Tensor, way: FeatureSettings) -> Pools:
        """Where it matters, the class token and any registers are those that come before a square of patches."""
        is_square = self.backbone.card.preprocessing.image_width is None
        matters = "cls" in way.pooling or (way.has_tokens and is_square)
        prefix = output.shape[1] - math.isqrt(output.shape[1]) ** 2 if matters else 0
        return Pools.of(output, prefix, self.channels_last)

    def _of_layers(self, layers: list[Pools], way: FeatureSettings) -> Tensor:
        if way.has_tokens:
            return self._tokens(layers[0].patches, way.grid)
        if way.pooling == "model":
            cls = layers[0].cls  # CaiT's class token joins only after its numbered blocks.
            return cls if self.prefers_cls and cls is not None else layers[0].mean
        pooled = [getattr(pools, part) for pools in layers for part in way.pooling.split("+")]
        if any(vectors is None for vectors in pooled):
            name = self.backbone.card.backbone
            raise UserError(f"pooling is {way.pooling}, but {name} has no class token there; use model or mean")
        return torch.cat(pooled, 1)

    def _tokens(self, patches: Tensor | None, grid: int | None) -> Tensor:
        if patches is None:
            name = self.backbone.card.backbone
            raise UserError(f"{name} gives one vector there, and no tokens; name an earlier layer in features.layer")
        if grid is None:
            return patches.flatten(1, -2)
        patches = patches if patches.ndim == 4 else self._as_map(patches)
        sides = min(grid, patches.shape[1]), min(grid, patches.shape[2])
        return F.adaptive_avg_pool2d(patches.permute(0, 3, 1, 2), sides).flatten(2).mT

    def _as_map(self, patches: Tensor) -> Tensor:
        """From [B, L, D] to [B, H, W, D], in the proportions of the image."""
        (height, width), count = self.backbone.card.preprocessing.shape, patches.shape[1]
        rows = max(1, round(math.sqrt(count * height / width)))
        if count % rows:
            raise UserError(f"grid is set, but the {count} tokens of {self.backbone.card.backbone} lie on no grid")
        return patches.unflatten(1, (rows, -1))


class Pooled(nn.Module):
    """A backbone as a map from inputs [B, C, H, W] to the features that `settings` ask for."""

    def __init__(self, backbone: Backbone, settings: FeatureSettings) -> None:
        super().__init__()
        self.readouts = Readouts(backbone, [settings])

    def forward(self, x: Tensor) -> Tensor:
        return self.readouts(x)[0]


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
