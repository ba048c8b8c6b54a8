"""The vision tower of any model in the transformers layout, loaded by transformers itself."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from anchorprobe_core.backbones.adapters import of_transformers
from anchorprobe_core.backbones.adapters.headed import BODY, HEAD
from anchorprobe_core.backbones.adapters.of_transformers import PROJECTION, TransformersBackbone, quietly
from anchorprobe_core.backbones.backbone import agree, require_fit
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.importers.normalisation import guessing
from anchorprobe_core.backbones.importers.processors import processing_in
from anchorprobe_core.backbones.importers.state_files import Found
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.backbones.text import hash_of_folder
from anchorprobe_core.errors import UserError, first_line, listing, unknown

_TOWERS = ("vision_model", "vision_tower", "vision_encoder", "visual", "encoder")
_NOT_COMPUTED_WITH = (
    "_name_or_path",
    "architectures",
    "auto_map",
    "dtype",
    "transformers_version",
    "id2label",
    "label2id",
)


def found_in(folder: Path, settings: WeightsSettings) -> Found:
    config = _config(folder, settings)
    kinds = filter(None, map(of_transformers.model_class, config.architectures or ()))
    whole, missing = of_transformers.pretrained(next(kinds, transformers.AutoModel), str(folder), config=config)
    path, tower = _tower_of(whole)
    random = [key.removeprefix(path) for key in sorted(missing) if key.startswith(path)]
    # A dense pooler is BERT's. Vision models do not train it, and are often saved with a random one.
    pooler = getattr(tower, "pooler", None)
    if hasattr(pooler, "dense") or any(key.startswith("pooler.") for key in random):
        tower.pooler = None
    require_fit([key for key in random if not key.startswith("pooler.") and not key.endswith("mask_token")])

    state = {BODY + key: value for key, value in of_transformers.published(tower, tower.state_dict()).items()}
    projection = _trained(whole, "visual_projection", missing)
    state |= {PROJECTION + key: value for key, value in projection.items()}
    processing = processing_in(folder, getattr(tower.config, "image_size", None), settings)
    card = ModelCard(
        library="transformers",
        backbone=type(tower).__name__,
        backbone_args={
            "config": {key: value for key, value in tower.config.to_dict().items() if key not in _NOT_COMPUTED_WITH},
            "pooler": getattr(tower, "pooler", None) is not None,
            "projection": _shape_of(projection),
        },
        preprocessing=processing.preprocessing,
        origin={"own_size": processing.own_size, "text_tower": None},
    ).noting(*processing.choices)
    card = card.noting(*processing.warnings, under="warnings")
    if processing.is_guessed:
        card = guessing(card, settings, "it was saved without its image processor; copy preprocessor_config.json there")
    backbone = TransformersBackbone(card, state)
    card = card.noting(*_choices(whole, path, backbone))
    if head := _classifier(whole, missing, backbone):
        names = [str((config.id2label or {}).get(index, "LABEL_0")) for index in range(len(head["weight"]))]
        card = card.model_copy(update={"num_classes": len(names), "classes": None if "LABEL_0" in names else names})
        state |= {HEAD + key: value for key, value in head.items()}
    elif hasattr(whole, "classifier"):
        card = card.noting("its classifier is left out, since it is not one trained linear layer on these features")
    if _meets_a_text_tower(whole, missing, backbone):
        files = hash_of_folder(folder) if settings.path else None  # On the hub, the commit says what it is.
        card = card.with_origin({"text_tower": {"name": settings.name, "files": files}})
    if processing.is_bgr:
        state |= _for_rgb(backbone)
    return card, state


def _config(folder: Path, settings: WeightsSettings) -> Any:
    try:
        with quietly():
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # Its errors share no base class.
        raise UserError(
            f"transformers {transformers.__version__} cannot read its config ({first_line(error)}). "
            "Code that comes with a model is never run; to run it, load the model in a factory"
        ) from error
    vision = getattr(config, "vision_config", config)
    for key, value in settings.backbone_args.items():
        if key not in vision.to_dict():
            raise UserError(f"backbone_args: {unknown('key', key, vision.to_dict(), 'its config')}")
        setattr(vision, key, value)
    if vision.model_type == "vit_mae":
        vision.mask_ratio = 0.0
    return config


def _tower_of(whole: Any) -> tuple[str, Any]:
    """With the prefix of its keys. It must be a public class, which can be built again by its name."""
    models = {name: one for name, one in whole.named_modules() if of_transformers.model_class(type(one).__name__)}
    is_joined = any(hasattr(whole.config, name) for name in ("vision_config", "decoder"))
    inner = [name for name in models if name == "vision_model" or (is_joined and name.rpartition(".")[2] in _TOWERS)]
    name = next(iter(inner or [name for name, one in models.items() if one is whole.base_model]), "")
    tower = models[name]
    if tower.main_input_name != "pixel_values":
        raise UserError(f"a {type(whole).__name__} takes {tower.main_input_name}, and has no vision tower of its own")
    return f"{name}." if name else "", tower


def _trained(whole: Any, name: str, missing: set[str]) -> dict[str, Tensor]:
    """The weights of the one linear layer under `name`, if they were in the files."""
    layers = [one for one in getattr(whole, name, nn.Identity()).modules() if isinstance(one, nn.Linear)]
    return layers[0].state_dict() if len(layers) == 1 and not any(key.startswith(name) for key in missing) else {}


def _shape_of(linear: dict[str, Tensor]) -> dict[str, Any] | None:
    if not linear:
        return None
    return {"in_features": linear["weight"].shape[1], "out_features": len(linear["weight"]), "bias": "bias" in linear}


def _classifier(whole: Any, missing: set[str], backbone: TransformersBackbone) -> dict[str, Tensor]:
    head, features = _trained(whole, "classifier", missing), backbone.tried(backbone.features)
    if "bias" not in head or head["weight"].shape[1] != features.shape[1]:
        return {}
    logits = backbone.tried(lambda x: whole(pixel_values=x, **backbone.net.options).logits)
    return head if agree(features @ head["weight"].T + head["bias"], logits) else {}


def _meets_a_text_tower(whole: Any, missing: set[str], backbone: TransformersBackbone) -> bool:
    """Whether the model has a trained one, and compares its texts with the features that we take."""
    if missing or not all(hasattr(whole, name) for name in ("get_text_features", "get_image_features", "logit_scale")):
        return False
    theirs = backbone.tried(lambda x: whole.get_image_features(pixel_values=x, **backbone.net.options).pooler_output)
    ours = backbone.tried(backbone.features)
    return agree(backbone.projected(ours) if backbone.net.projection else ours, theirs)


def _choices(whole: Any, path: str, backbone: TransformersBackbone) -> Iterator[str]:
    rest = [name for name, _ in whole.named_children() if path and name not in (path.partition(".")[0], "classifier")]
    rest = [name for name in rest if list(getattr(whole, name).parameters()) and name != "visual_projection"]
    if rest:
        yield f"of this {type(whole).__name__}, it takes {path[:-1]}, and not {listing(rest)}"
    output = backbone.trial
    if backbone.pools_class_token:
        feature = "class token"
    elif output.get("pooler_output") is None:
        feature = "mean over positions" if backbone.net.pools(output.last_hidden_state).cls is None else "class token"
    else:
        feature = "pooler_output"
    before = ", before the projection that pooling: projected adds" if backbone.net.projection else ""
    yield f"its own feature is the {feature} of transformers' {backbone.card.backbone}{before}"
    if backbone.net.shuffles:
        yield "it sees every patch: mask_ratio is set to 0"
    if backbone.net.options:
        yield "any position embedding is resampled as transformers does it"


@torch.no_grad()
def _for_rgb(backbone: TransformersBackbone) -> dict[str, Tensor]:
    """The weights of a model that is fed BGR, with that turn in its stem."""
    if not (stems := backbone.first_layer()):
        raise UserError("its processor feeds it BGR, and its first layer, which would undo that, is not known")
    weight = backbone.body.get_submodule(stems[0]).weight
    weight.data = weight.flip(1)
    return dict(backbone.stored(backbone.net.state_dict()))
