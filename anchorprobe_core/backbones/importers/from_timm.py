"""Weights in timm's own layout, which is also that of DINO, MoCo and MAE, and nearly that of DINOv2."""

import re
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import timm
from huggingface_hub.errors import GatedRepoError
from torch import Tensor

from anchorprobe_core.backbones.adapters import of_timm
from anchorprobe_core.backbones.adapters.of_timm import TimmBackbone
from anchorprobe_core.backbones.backbone import load_strictly, needed_keys
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.importers.parts import part_holding, taken_for
from anchorprobe_core.backbones.importers.positions import resampler_of, with_fitting_positions
from anchorprobe_core.backbones.importers.state_files import Found, StateFile
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.errors import UserError, first_line, gated, located

_POOLED_BY_MAKERS = re.compile(r"vit_\w+_(dinov3|sapiens2)")
_DINOV2_RENAMES = [
    (r"\bblocks\.\d+\.(\d+)\.", r"blocks.\1."),  # Its training keeps the blocks in chunks.
    (r"\bregister_tokens$", "reg_token"),
    (r"\.mlp\.w12\.", ".mlp.fc1."),
    (r"\.mlp\.w3\.", ".mlp.fc2."),
]


def renamed(key: str, renames: list[tuple[str, str]]) -> str:
    for pattern, replacement in renames:
        key = re.sub(pattern, replacement, key)
    return key


def download(name: str, pretrained: dict[str, Any], config: dict[str, Any], settings: WeightsSettings) -> Found:
    """timm loads these itself, since it knows how to update and resize each family's published weights."""
    card = card_of(config.get("architecture", name), pretrained, config, settings)
    args = of_timm.constructor_args(card) | settings.backbone_args
    del args["num_classes"]
    if resampler_of(card, settings) != "timm":  # That is left to `fitted`.
        args.pop("img_size", None)
    try:
        net = timm.create_model(name, pretrained=True, **args)
    except GatedRepoError as error:
        raise UserError(gated(settings.name)) from error
    except Exception as error:  # Download and loading errors share no base class.
        raise UserError(f"cannot load {settings.weights}: {first_line(error)}") from error
    card = card.noting(*settings.defaults_taken("its timm configuration"))
    card = card.model_copy(update={"num_classes": net.num_classes})
    return with_makers_activation(card, pretrained, settings), net.state_dict()


def card_of(
    backbone: str, pretrained: Mapping[str, Any], config: Mapping[str, Any], settings: WeightsSettings
) -> ModelCard:
    """Without its classifier, which the weights tell."""
    names = config.get("label_names") or pretrained.get("label_names")
    return ModelCard(
        backbone=backbone,
        backbone_args=config.get("model_args", {}),
        classes=names if isinstance(names, list) else None,
        preprocessing=of_timm.preprocessing_of(pretrained, settings),
        origin={"own_size": pretrained.get("input_size", [None, None])[-2]},
    )


def with_makers_activation(card: ModelCard, pretrained: Mapping[str, Any], settings: WeightsSettings) -> ModelCard:
    """timm notes on a tag that it needs QuickGELU. With a new classifier, it was tuned in timm, and so with GELU."""
    tagged = card.backbone if "." in card.backbone else f"{card.backbone}.{pretrained.get('tag')}"
    known = of_timm.timm_config(tagged) if tagged in timm.list_pretrained() else pretrained
    is_open = "quickgelu" not in card.backbone and "act_layer" not in card.backbone_args | settings.backbone_args
    if not (is_open and "QuickGELU" in str(known.get("notes")) and card.num_classes in (0, known.get("num_classes"))):
        return card
    card = card.model_copy(update={"backbone_args": card.backbone_args | {"act_layer": "quick_gelu"}})
    return card.noting("it runs with QuickGELU, which it was trained with, and not with timm's GELU")


def found_in(file: StateFile, card: ModelCard, settings: WeightsSettings) -> Found:
    """The part of the file that is the card's architecture, with its classifier if it has one."""
    card = card.model_copy(update={"backbone_args": card.backbone_args | settings.backbone_args})
    headless = TimmBackbone(card, None, blank=True)
    if headless.is_vit:
        file = file._replace(tensors={renamed(key, _DINOV2_RENAMES): value for key, value in file.tensors.items()})
    part = part_holding(file, needed_keys(headless.net.state_dict()), settings.part)
    heads = of_timm.timm_config(card.backbone).get("classifier") or []
    heads = [heads] if isinstance(heads, str) else list(heads)
    card = card.model_copy(update={"num_classes": len(part.state.get(f"{heads[0]}.weight", ())) if heads else 0})
    taken = taken_for((TimmBackbone(card, None, blank=True) if card.num_classes else headless).net, part, heads)
    return card.noting(*taken.choices).noting(*taken.warnings, under="warnings"), taken.state


def fitted(card: ModelCard, state: dict[str, Tensor], settings: WeightsSettings) -> TimmBackbone:
    """The state loaded strictly, at the card's size."""
    backbone = TimmBackbone(
        _with_makers_pooling(card, settings).model_copy(update={"anchored": False}), None, blank=True
    )
    stems = [state.get(f"{name}.weight") for name in backbone.stems()]
    if any(stem is not None and stem.shape[1] == 6 for stem in stems):
        backbone.anchor(warm_start=True)
        backbone.card = backbone.card.noting(*() if card.anchored else ["its 6-channel stem is read as [r, x - r]"])
    state, made_for = with_fitting_positions(state, backbone.net, resampler := resampler_of(card, settings))
    if made_for:
        backbone.card = backbone.card.noting(f"its position embedding is resampled as {resampler} does it")
        backbone.card = backbone.card.with_origin({"own_size": card.origin.get("own_size") or made_for})
    with located(f"with backbone_args {settings.backbone_args}") if settings.backbone_args else nullcontext():
        load_strictly(backbone.net, state)
    backbone.net.eval()
    return backbone


def _with_makers_pooling(card: ModelCard, settings: WeightsSettings) -> ModelCard:
    """A classifier that was trained in timm needs timm's."""
    is_open = not card.num_classes and "global_pool" not in card.backbone_args
    if not (is_open and settings.follow == "makers" and _POOLED_BY_MAKERS.match(card.backbone)):
        return card
    card = card.model_copy(update={"backbone_args": card.backbone_args | {"global_pool": "token"}})
    return card.noting("its feature is the class token, as in its makers' code; timm takes the mean of the patches")
