"""Turning weights from anywhere into a checkpoint of our own."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError, safe_open
from torch import Tensor

from anchorprobe_core.backbones import build
from anchorprobe_core.backbones.checkpoint import MODEL_FILE, REFERENCES_FILE, SEEN_FILE, ModelCard, References
from anchorprobe_core.backbones.importers import from_timm, from_torchvision, from_transformers
from anchorprobe_core.backbones.importers.state_files import Found, read_state_file
from anchorprobe_core.backbones.seen import Seen
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.errors import UserError, first_line, located, require_path, unknown
from anchorprobe_core.storage.formats import METADATA_KEY, ChecksumError

_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")
_HUB_SUGGESTIONS = [
    *(f"facebook/dinov2-{size}" for size in ("small", "base", "large")),
    *(f"google/vit-{size}-patch16-224" for size in ("base", "large")),
]


class NeedsDownload(Exception):
    """The weights are not on this machine, and `import_model` was told not to fetch them."""


def import_checkpoint(settings: WeightsSettings, folder: Path, is_unchanged: Callable[[], bool]) -> None:
    """Write the weights to `folder`, with the references and the record of seen pictures that lie beside them.

    `folder` is named after the user's files. `is_unchanged` says, once they are read, whether that name still holds.
    """
    card, net = import_model(settings)
    references = references_beside(settings) if card.anchored else None
    file = settings.local_file()
    seen = Seen.of(file) if file and file.with_name(SEEN_FILE).exists() else None
    if not is_unchanged():
        raise UserError(f"{settings.weights} has changed since this run began; run again once it is at rest")
    if references:
        references.write(folder / REFERENCES_FILE)
    if seen:
        seen.write(folder, card)
    build.save_model(folder, card, net)


def references_beside(settings: WeightsSettings) -> References | None:
    weights = settings.local_file()
    file = weights.with_name(REFERENCES_FILE) if weights else None
    return References.read(file) if file and file.exists() else None


def import_model(settings: WeightsSettings, *, download: bool = True) -> tuple[ModelCard, Any]:
    """The weights, loaded strictly into a timm model at the size asked for, in evaluation mode."""
    card, state = _find(settings, download)
    with located(settings.weights):
        if settings.backbone and settings.backbone.partition(".")[0] != card.backbone.partition(".")[0]:
            raise UserError(f'these weights are a {card.backbone}, but backbone is "{settings.backbone}"')
        changes: dict[str, Any] = {
            "backbone_args": card.backbone_args | settings.backbone_args,
            "preprocessing": card.preprocessing.model_copy(update=settings.preprocessing()),
            "origin": card.origin if "recipe" in card.origin else {"weights": settings.weights} | card.origin,
            "classes": _class_names(card),
        }
        net = build.create(card.model_copy(update={**changes, "anchored": False}))
        stems = [state.get(f"{name}.weight") for name in build.stem_names(net)]
        changes["anchored"] = any(stem is not None and stem.shape[1] == 6 for stem in stems)
        if changes["anchored"]:
            build.anchor_stem(net, warm_start=True)
        with located(f"with backbone_args {settings.backbone_args}") if settings.backbone_args else nullcontext():
            build.load_strictly(net, _with_resampled_positions(state, net))
    imported = card.model_copy(update=changes)
    return imported.noting(*_choices(card, imported, state, net)), net.eval()


def _choices(found: ModelCard, card: ModelCard, state: dict[str, Tensor], net: Any) -> Iterator[str]:
    if card.classes != found.classes:
        yield "its 1,000-way classifier is taken for ImageNet's, and its classes are named by their WordNet ids"
    if card.anchored and not found.anchored:
        yield "its 6-channel stem is read as [r, x - r]"
    if "pos_embed" in state and state["pos_embed"].shape != net.pos_embed.shape:
        other = "; transformers does it without, and gives other features" if "dinov2" in card.backbone else ""
        yield f"its position embedding is resampled as timm does it, with antialiasing{other}"


def _find(settings: WeightsSettings, download: bool) -> Found:
    name, path = settings.weights, Path(settings.weights).expanduser()
    if path.is_dir():
        return _from_folder(path, settings)
    if path.suffix in _FILE_SUFFIXES or path.is_file():
        if require_path(path, "file").name == MODEL_FILE and (path.parent / "config.json").exists():
            return _from_folder(path.parent, settings)
        return _from_file(path, settings)
    if len(path.parts) > 2 or path.is_absolute() or name.startswith("."):
        require_path(path)
    fetch = _download_of(settings)
    if not download:
        raise NeedsDownload(name)
    return fetch()


def _download_of(settings: WeightsSettings) -> Callable[[], Found]:
    """How to fetch weights by their name, which is checked as far as it can be without the network."""
    name = settings.weights
    if name.startswith("torchvision:"):
        model = name.removeprefix("torchvision:")
        if model not in from_torchvision.MODELS:
            raise UserError(unknown("torchvision model", model, from_torchvision.MODELS))
        return partial(from_torchvision.download, model, settings)
    if "/" in name:
        return partial(_from_hub, name.removeprefix("hf-hub:").removeprefix("hf_hub:"), settings)
    if name not in timm.list_pretrained() and name not in timm.list_models(pretrained=True, include_tags=False):
        raise UserError(unknown("pretrained timm model", name, timm.list_pretrained()))
    return partial(from_timm.download, name, build.timm_config(name), {}, settings)


def _from_file(file: Path, settings: WeightsSettings) -> Found:
    if _is_ours(file):
        return _from_our_file(file, settings)
    state, choices, statistics = read_state_file(file)
    if from_torchvision.is_torchvision(state):
        with located(file):
            card, state = from_torchvision.convert(state, settings)
        defaults = "torchvision's defaults"
    elif settings.backbone is None:
        raise UserError(f"{file} does not say what it is; set backbone to its timm name")
    else:
        card = from_timm.card_of(settings.backbone, build.timm_config(settings.backbone), {}, state, settings)
        defaults = f"timm's defaults for {settings.backbone}"
    card = card.noting(*choices, *build.defaults_taken(settings, f"{defaults}, and not from the file"))
    for key, stated in statistics.items():
        used = list(getattr(card.preprocessing, key))
        if getattr(settings, key) is None and not np.allclose(stated, used, atol=1e-3):
            text = f"the arguments saved in {file.name} have {key}: {stated}, but it is normalised with {used}"
            card = card.noting(f"{text}; set {key} to choose", under="warnings")
    return card, state


def _from_our_file(file: Path, settings: WeightsSettings) -> Found:
    try:
        card, state = build.read_state(file)
    except ChecksumError as error:  # Weights that a user names may have been edited on purpose.
        card, state = build.read_state(file, verify=False)
        card = card.noting(str(error), under="warnings")
    if "recipe" in card.origin:  # Those choices were made for its training, not for this use of it.
        card = card.model_copy(update={"origin": card.origin | {"choices": []}})
    return card.noting(*build.defaults_taken(settings, "its checkpoint")), state


def _is_ours(file: Path) -> bool:
    try:
        with safe_open(file, "np") as opened:
            return METADATA_KEY in (opened.metadata() or {})
    except SafetensorError:
        return False


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return json.loads(require_path(file, "file").read_bytes())
    except ValueError as error:
        raise UserError(f"{file} is not valid JSON: {error}") from error


def _from_folder(folder: Path, settings: WeightsSettings) -> Found:
    legacy = folder / "pytorch_model.bin"
    file = legacy if legacy.exists() and not (folder / MODEL_FILE).exists() else folder / MODEL_FILE
    require_path(file, "file")
    if not (folder / "config.json").exists():
        return _from_file(file, settings)
    config, (state, choices, _) = _read_json(folder / "config.json"), read_state_file(file)
    try:
        if "architecture" in config:
            pretrained = config.get("pretrained_cfg", config)
            card = from_timm.card_of(config["architecture"], pretrained, config, state, settings)
            stated = (
                "its config.json" if {"mean", "std"} <= pretrained.keys() else "its config.json, or else ImageNet's"
            )
            return card.noting(*choices, *build.defaults_taken(settings, stated)), state
        card, state = from_transformers.convert(config, _read_json(folder / "preprocessor_config.json"), state)
        return card.noting(*choices, *build.defaults_taken(settings, "its preprocessor_config.json")), state
    except KeyError as error:
        raise UserError(f"the configuration in {folder} lacks the key {error}") from error


def _from_hub(name: str, settings: WeightsSettings) -> Found:
    repository, _, revision = name.partition("@")

    def fetch(file: str) -> Path:
        try:
            return Path(hf_hub_download(repository, file, revision=revision or None))
        except Exception as error:  # The hub client lets its transport's errors through.
            known = [*_HUB_SUGGESTIONS, *(f"timm/{model}" for model in timm.list_pretrained())]
            hint = "" if repository in known else f"{unknown('folder or hub model', repository, known)} "
            raise UserError(f"{hint}(cannot fetch {file} of {name}: {first_line(error)})") from error

    config = _read_json(fetch("config.json"))
    if "architecture" in config:
        return from_timm.download(f"hf-hub:{name}", config.get("pretrained_cfg", config), config, settings)
    from_transformers.require_supported(config)
    fetch("preprocessor_config.json")
    return _from_folder(fetch(MODEL_FILE).parent, settings)


def _class_names(card: ModelCard) -> list[str] | None:
    """A 1,000-way head without names of its own is taken for ImageNet's, whose folders are WordNet ids."""
    if card.num_classes == 1000 and (card.classes is None or card.classes[0] == "tench, Tinca tinca"):
        return timm.data.ImageNetInfo().label_names()
    return card.classes


def _with_resampled_positions(state: dict[str, Tensor], net: Any) -> dict[str, Tensor]:
    if not isinstance(net, timm.models.VisionTransformer) or "pos_embed" not in state or net.pos_embed is None:
        return state
    prefix = 0 if net.no_embed_class else net.num_prefix_tokens
    patches = state["pos_embed"].shape[1] - prefix
    if math.isqrt(patches) ** 2 != patches:
        return state
    resampled = timm.layers.resample_abs_pos_embed(
        state["pos_embed"], net.patch_embed.grid_size, num_prefix_tokens=prefix
    )
    return {**state, "pos_embed": resampled}
