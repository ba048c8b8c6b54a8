"""The user's own module, with its own weights or those of a file."""

from torch import nn

from anchorprobe_core.backbones.adapters.headed import BODY
from anchorprobe_core.backbones.backbone import needed_keys, tensors_of
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.factories import fingerprint, modules
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.backbones.importers.parts import part_holding, taken_for
from anchorprobe_core.backbones.importers.state_files import Found, StateFile
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.errors import UserError, listing


def found_in(file: StateFile | None, factory: Factory, settings: WeightsSettings) -> Found:
    known, module = fingerprint.fingerprint_of(factory, settings), modules.module_of(factory, settings.backbone_args)
    if settings.backbone_args and isinstance(factory.maker, nn.Module):
        raise UserError(f"backbone_args are for a function that builds a module, and {factory.name} is built already")
    origin = "its pretrained_cfg" if hasattr(module, "pretrained_cfg") else "ImageNet's usual values"
    card = ModelCard(
        library="factory",
        backbone=type(module).__name__,
        backbone_args=settings.backbone_args,
        computation=known.computation,
        preprocessing=known.preprocessing,
    ).noting(*settings.defaults_taken(origin))
    if file:
        taken = taken_for(module, part_holding(file, needed_keys(tensors_of(module)), settings.part))
        card, state = card.noting(*taken.choices).noting(*taken.warnings, under="warnings"), taken.state
    else:
        card = card.with_origin({"own_size": getattr(module, "pretrained_cfg", {}).get("input_size", [None, None])[-2]})
        if fingerprint.weights_hash_of(module) != known.weights:
            raise fingerprint.changed(factory)
        state = tensors_of(module)
        if random := modules.left_to_chance(factory, settings.backbone_args):
            card = card.with_origin({"random": listing(random, 3)})
    return card, {BODY + key: value for key, value in state.items()}


def with_code_of(factory: Factory | None, card: ModelCard, settings: WeightsSettings) -> ModelCard:
    """The card of a checkpoint of ours, whose module is made by today's code."""
    if factory is None:
        return card  # Building it says what is lacking, if anything is.
    if card.library != "factory":
        raise UserError(f"these weights are a {card.backbone}, which needs no factory")
    now = fingerprint.fingerprint_of(factory, card.completing(settings)).computation
    if now == card.computation:
        return card
    text = f"{factory.name} is not the code, or not at the size or the versions, that these weights were saved with"
    return card.model_copy(update={"computation": now}).noting(text, under="warnings")
