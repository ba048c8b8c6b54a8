"""Weights in timm's own layout, which need no renaming."""

from collections.abc import Mapping
from typing import Any

import timm
from torch import Tensor

from anchorprobe_core.backbones import build
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.importers.state_files import Found
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.errors import UserError, first_line


def download(name: str, pretrained: dict[str, Any], config: dict[str, Any], settings: WeightsSettings) -> Found:
    """timm loads these itself, since it knows how to update and resize each family's published weights."""
    card = card_of(config.get("architecture", name), pretrained, config, {}, settings)
    args = build.constructor_args(card) | settings.backbone_args
    del args["num_classes"]
    try:
        net = timm.create_model(name, pretrained=True, **args)
    except Exception as error:  # Download and loading errors share no base class.
        raise UserError(f"cannot load {settings.weights}: {first_line(error)}") from error
    card = card.noting(*build.defaults_taken(settings, "its timm configuration"))
    return card.model_copy(update={"num_classes": net.num_classes}), net.state_dict()


def card_of(
    backbone: str,
    pretrained: Mapping[str, Any],
    config: Mapping[str, Any],
    state: Mapping[str, Tensor],
    settings: WeightsSettings,
) -> ModelCard:
    head = build.timm_config(backbone).get("classifier") or ""
    names = config.get("label_names") or pretrained.get("label_names")
    return ModelCard(
        backbone=backbone,
        backbone_args=config.get("model_args", {}),
        num_classes=len(state.get(f"{head if isinstance(head, str) else head[0]}.weight", ())),
        classes=names if isinstance(names, list) else None,
        preprocessing=build.preprocessing_of(pretrained, settings),
    )
