"""From a model's input to its features: a vector for each image, or its tokens."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anchorprobe_core.backbones.backbone import ROUNDING, Backbone, Pools, agree
from anchorprobe_core.errors import UserError
from feature_cache.settings import FeatureSettings

_OF_OWN_FEATURE = ("model", "projected")


class _Way(NamedTuple):
    layer: int | str | None
    places: range
    """Of the numbered layers that it reads, if any."""
    pooling: str
    grid: int | None

    @property
    def has_tokens(self) -> bool:
        return self.pooling == "tokens"


class Readouts(nn.Module):
    """Inputs [B, C, H, W], read out in several ways from one pass.

    If a trial shows that this changes any of them, as where a later layer works in place, each layer has its own pass.
    """

    def __init__(self, backbone: Backbone, ways: Sequence[FeatureSettings]) -> None:
        super().__init__()
        self.backbone, self.net = backbone, backbone.net
        self.ways = [_Way(way.layer, _places(backbone, way), way.pooling, way.grid) for way in ways]
        self.prefers_cls = any(way.places for way in self.ways) and backbone.pools_class_token
        self.channels_last = {name: backbone.has_channels_last(name) for name in _names(self.ways)}
        by_layer = defaultdict(list)
        for way in self.ways:
            by_layer[way.layer, way.places].append(way)
        self.passes = list(by_layer.values())
        if len(self.passes) > 1 and self._is_one_pass_enough():
            self.passes = [self.ways]

    def forward(self, x: Tensor) -> list[Tensor]:
        """Features [B, D], or tokens [B, L, D]."""
        if len(self.passes) == 1:
            return self._pass(self.ways, x)
        found = {way: one for ways in self.passes for way, one in zip(ways, self._pass(ways, x), strict=True)}
        return [found[way] for way in self.ways]

    def _is_one_pass_enough(self) -> bool:
        apart = self.backbone.tried(self, 1)
        try:
            together = self.backbone.tried(partial(self._pass, self.ways), 1)
        except UserError:
            return False
        return all(map(partial(agree, tolerance=ROUNDING), together, apart))

    def _pass(self, ways: list[_Way], x: Tensor) -> list[Tensor]:
        names, places = _names(ways), sorted({place for way in ways for place in way.places})
        at_end = [way for way in ways if way.layer is None and not way.places]
        with self.backbone.watching(names, len(x)) as named:
            if places and not (names or at_end):
                layers = self.backbone.layers(x, places)
            elif places or any(way.pooling not in _OF_OWN_FEATURE for way in at_end):
                own, last, layers = self.backbone.whole_pass(x, places)
            else:
                own = self.backbone.features(x)

        def read(way: _Way) -> Tensor:
            if isinstance(way.layer, str):
                return self._of_layers([self._named(way.layer, named[way.layer], way)], way)
            if way.places:
                return self._of_layers([layers[places.index(place)] for place in way.places], way)
            if way.pooling in _OF_OWN_FEATURE:
                return self.backbone.projected(own) if way.pooling == "projected" else own
            return self._of_layers([last], way)

        return list(map(read, ways))

    def _named(self, name: str, output: Tensor, way: _Way) -> Pools:
        """Where it matters, the class token and any registers are those that come before a square of patches."""
        is_square = self.backbone.card.preprocessing.image_width is None
        matters = "cls" in way.pooling or (way.has_tokens and is_square)
        prefix = output.shape[1] - math.isqrt(output.shape[1]) ** 2 if matters else 0
        return Pools.of(output, prefix, self.channels_last[name])

    def _of_layers(self, layers: list[Pools], way: _Way) -> Tensor:
        if way.has_tokens:
            return self._tokens(layers[0].patches, way.grid)
        if way.pooling == "model":
            cls = layers[0].cls  # CaiT's class token joins only after its numbered blocks.
            return cls if self.prefers_cls and way.places and cls is not None else layers[0].mean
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


def _names(ways: list[_Way]) -> list[str]:
    return list(dict.fromkeys(way.layer for way in ways if isinstance(way.layer, str)))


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
