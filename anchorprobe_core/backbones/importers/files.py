"""Telling what a local file or folder of weights is."""

import json
from pathlib import Path
from typing import Any

from anchorprobe_core.backbones import build
from anchorprobe_core.backbones.adapters.of_timm import timm_config
from anchorprobe_core.backbones.checkpoint import MODEL_FILE, is_ours
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.backbones.importers import from_factory, from_timm, from_torchvision, vits_for_timm
from anchorprobe_core.backbones.importers.normalisation import guessing, is_in_doubt, told_by
from anchorprobe_core.backbones.importers.parts import holds, part_holding
from anchorprobe_core.backbones.importers.state_files import Found, read_state_file
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.errors import UserError, located, require_path
from anchorprobe_core.storage.formats import ChecksumError

WEIGHT_FILES = (MODEL_FILE, f"{MODEL_FILE}.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
"""In a folder, by preference. An index names the shards."""


def from_file(file: Path, settings: WeightsSettings, factory: Factory | None = None) -> Found:
    if is_ours(file):
        return _from_our_file(file, settings, factory)
    read = read_state_file(file)
    settings, told = told_by(read, settings)
    if factory:
        card, state = from_factory.found_in(read, factory, settings)
    elif mark := next((key for key in from_torchvision.MARKS if holds(read, key)), None):
        part = part_holding(read, [mark], settings.part)
        part = part if settings.part else from_torchvision.as_the_paper_evaluates(part)
        with located(file):
            card, state = from_torchvision.convert(part.state, settings)
        card = card.noting(*part.choices(), *settings.defaults_taken("torchvision's defaults, and not from the file"))
    elif settings.backbone is None:
        raise UserError(f"{file} does not say what it is; set backbone to its timm name, or name a factory")
    else:
        card = from_timm.card_of(settings.backbone, timm_config(settings.backbone), {}, settings)
        if "." not in settings.backbone:  # Without a tag, they may have been trained at any size.
            card = card.with_origin({"own_size": None})
        card, state = from_timm.found_in(read, card, settings)
        card = card if read.timm_model else from_timm.with_makers_activation(card, {}, settings)
        card = card.noting(*settings.defaults_taken(f"timm's defaults for {settings.backbone}, and not from the file"))
        if is_in_doubt(settings.backbone):
            card = guessing(card, settings, "it is a bare state dict; add its timm tag to backbone")
    preprocessing = card.preprocessing.changed(settings.preprocessing())
    return card.model_copy(update={"preprocessing": preprocessing}).noting(*told), state


def _from_our_file(file: Path, settings: WeightsSettings, factory: Factory | None) -> Found:
    require_no_part(settings)
    try:
        card, state = build.read_state(file)
    except ChecksumError as error:  # Weights that a user names may have been edited on purpose.
        card, state = build.read_state(file, verify=False)
        card = card.noting(str(error), under="warnings")
    card = card.model_copy(update={"origin": {key: value for key, value in card.origin.items() if key != "guess"}})
    if "recipe" in card.origin:  # Those choices were made for its training, not for this use of it.
        card = card.with_origin({"choices": [], "own_size": card.origin.get("own_size", card.preprocessing.image_size)})
    if card.library == "transformers" and settings.backbone_args:
        raise UserError("backbone_args cannot change a checkpoint of a transformers model; give them to its init")
    card = from_factory.with_code_of(factory, card, settings)
    return card.noting(*settings.defaults_taken("its checkpoint")), state


def require_no_part(settings: WeightsSettings) -> None:
    if settings.part is not None:
        raise UserError(f"part chooses among the state dicts of a file, and {settings.name} is one whole model")


def read_json(file: Path) -> dict[str, Any]:
    try:
        return json.loads(require_path(file, "file").read_bytes())
    except ValueError as error:
        raise UserError(f"{file} is not valid JSON: {error}") from error


def from_folder(folder: Path, settings: WeightsSettings, factory: Factory | None = None) -> Found:
    file = next((folder / name for name in WEIGHT_FILES if (folder / name).exists()), folder / MODEL_FILE)
    require_path(file, "file")
    if factory or not (folder / "config.json").exists():
        return from_file(file, settings, factory)
    config, processor = read_json(folder / "config.json"), folder / "preprocessor_config.json"
    try:
        if "architecture" in config:
            return _from_timms_folder(file, config, settings)
        require_no_part(settings)
        if vits_for_timm.converts(config) and file.suffix != ".json" and processor.exists():
            card, state = vits_for_timm.convert(
                config, read_json(processor), read_state_file(file).tensors, settings.follow
            )
            return card.noting(*settings.defaults_taken("its preprocessor_config.json")), state
    except KeyError as error:
        raise UserError(f"the configuration in {folder} lacks the key {error}") from error
    from anchorprobe_core.backbones.importers import from_transformers

    with located(settings.name):
        return from_transformers.found_in(folder, settings)


def _from_timms_folder(file: Path, config: dict[str, Any], settings: WeightsSettings) -> Found:
    pretrained = config.get("pretrained_cfg", config)
    card = from_timm.card_of(config["architecture"], pretrained, config, settings)
    card, state = from_timm.found_in(read_state_file(file), card, settings)
    card = from_timm.with_makers_activation(card, pretrained, settings)
    stated = "its config.json" if {"mean", "std"} <= pretrained.keys() else "its config.json, or else ImageNet's"
    return card.noting(*settings.defaults_taken(stated)), state
