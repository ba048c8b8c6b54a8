"""`anchorprobe inspect`: what a checkpoint is, and how it treats its references."""

import math
import tempfile
from pathlib import Path

import numpy as np
import torch

from anchoring.method.wrapper import anchor
from anchorprobe_core.backbones.backbone import Backbone
from anchorprobe_core.backbones.checkpoint import ModelCard, References
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.backbones.importers.load import import_model, references_beside
from anchorprobe_core.backbones.seen import Seen
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.ranging import settle_range
from anchorprobe_core.data.settings import FoldersSettings
from anchorprobe_core.data.sources.folders import read_folders
from anchorprobe_core.errors import listing
from anchorprobe_core.runtime.devices import chosen_device
from feature_cache.bank import Bank
from feature_cache.extractor import Extractor
from feature_cache.settings import FeatureSettings, ReferenceSettings

_IMAGES, _REFERENCES = 64, 4


def describe(weights: WeightsSettings, images: Path | None) -> dict[str, object]:
    backbone = import_model(weights, Factory(weights.factory) if weights.factory else None, may_guess=True)
    card = backbone.card
    facts: dict[str, object] = {
        "backbone": card.architecture,
        "parameters": f"{sum(parameter.numel() for parameter in backbone.net.parameters()):,}",
        "classes": card.num_classes,
        "preprocessing": card.preprocessing,
        "anchored": "yes" if card.anchored else "no",
    }
    if recipe := card.origin.get("recipe"):
        facts["trained"] = f"{card.origin['steps']:,} steps on {recipe['dataset']}, seed {card.origin['seed']}"
        facts["anchoring"] = recipe["anchoring"] or "none"
        changes = {"subtract": recipe["augmentation"].get("subtract"), "label_noise": recipe.get("label_noise")}
        facts |= {name: value for name, value in changes.items() if value}
        facts |= {name: card.origin[name] for name in ("snapshot", "blend") if name in card.origin}
    if (file := weights.local_file()) and (feeds := Seen.of(file).feeds):
        facts["has seen"] = listing(f"{feed.name} ({len(feed.pictures):,})" for feed in feeds)
    for name in ("choices", "warnings"):
        if card.origin.get(name):
            facts[name] = "; ".join(card.origin[name])
    if not card.anchored:
        return facts
    sample = _sample(images, card) if images else references_beside(weights)
    if sample is None or len(sample) < 2:
        return facts | {"references": "too few beside it; pass --images FOLDER to measure spread and entropy"}
    return facts | {"references": len(sample)} | _behaviour(backbone, sample)


def _sample(folder: Path, card: ModelCard) -> References:
    with tempfile.TemporaryDirectory() as memory:
        manifest = read_folders("images", FoldersSettings(kind="folders", root=folder, layout="flat"), Path(memory))
        settle_range(manifest, Path(memory))
    fed = card.preprocessing.ranged(card.preprocessing.pixel_range or manifest.pixel_range)
    return References.sample(Images.join(list(manifest.parts.values())), fed, _IMAGES, 0)


@torch.no_grad()
def _behaviour(backbone: Backbone, sample: References) -> dict[str, object]:
    card, net = backbone.card, backbone.net
    count, rows = min(_REFERENCES, len(sample)), np.random.default_rng(1).permutation(len(sample))[:_IMAGES]
    settings = FeatureSettings(references=ReferenceSettings(count=count))
    extractor = Extractor(backbone, settings, Bank(sample, settings.references, None), chosen_device())
    pixels = torch.from_numpy(sample.pixels[rows])
    columns = extractor(pixels, sample.hashes[rows], [count])[count]
    spread, over_images = columns["spread"].mean(), columns["mean"].var(0).mean().sqrt()
    facts: dict[str, object] = {
        "spread over references": f"{spread:.4f} ({spread / over_images:.0%} of that over images)"
    }
    if card.num_classes > 1:
        x = extractor.normalise(pixels)
        plain, masked = (
            torch.special.entr(net(anchor(x, x.roll(1, 0), flag)).softmax(1)).sum(1).mean() / math.log(card.num_classes)
            for flag in (False, True)
        )
        reading = (
            "it was trained toward the uniform target" if masked > 0.95 else "it has the label target, or no masking"
        )
        facts["entropy on unmasked input"] = f"{plain:.2f} (1 is uniform)"
        facts["entropy on masked input"] = f"{masked:.2f}: " + ("too unsure to tell" if plain > 0.9 else reading)
    return facts
