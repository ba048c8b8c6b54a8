"""Weights by their name: on the hub, in timm or in torchvision."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download, is_offline_mode, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, LocalEntryNotFoundError
from tqdm import tqdm

from anchorprobe_core.backbones.adapters.of_timm import timm_config
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.importers import from_timm, from_torchvision
from anchorprobe_core.backbones.importers.files import WEIGHT_FILES, from_folder, read_json
from anchorprobe_core.backbones.importers.state_files import Found
from anchorprobe_core.backbones.settings import PIXELS, WeightsSettings
from anchorprobe_core.errors import UserError, first_line, gated, unknown

_SUGGESTIONS = [
    *(f"facebook/dinov2-{size}" for size in ("small", "base", "large")),
    *(f"google/vit-{size}-patch16-224" for size in ("base", "large")),
]
_TOKENIZER_FILES = ["*token*.json", "vocab*", "merges.txt", "*.model"]


def download_of(settings: WeightsSettings) -> Callable[[], Found]:
    """How to fetch them. The name is checked as far as it can be without the network."""
    name = settings.name
    if name.startswith("torchvision:"):
        model = name.removeprefix("torchvision:")
        if model not in from_torchvision.MODELS:
            raise UserError(f"{unknown('torchvision model', model, from_torchvision.MODELS)}. Others need a factory")
        return partial(from_torchvision.download, model, settings)
    if "/" in name:
        return partial(_from_hub, without_prefix(name), settings)
    if name not in timm.list_pretrained() and name not in timm.list_models(pretrained=True, include_tags=False):
        raise UserError(unknown("pretrained timm model", name, [PIXELS, *timm.list_pretrained()]))
    return partial(_from_timm, name, settings)


def without_prefix(name: str) -> str:
    return name.removeprefix("hf-hub:").removeprefix("hf_hub:")


def _from_timm(name: str, settings: WeightsSettings) -> Found:
    card, state = from_timm.download(name, config := timm_config(name), {}, settings)
    repository, _, revision = (config.get("hf_hub_id") or "").partition("@")
    names = filter(None, (config.get("hf_hub_filename"), *WEIGHT_FILES, "open_clip_model.safetensors"))
    cached = (try_to_load_from_cache(repository, file, revision=revision or None) for file in names if repository)
    commit = next((Path(file).parent.name for file in cached if isinstance(file, str)), None)
    return _at(f"{repository}@{commit}", card) if commit else card, state


def _at(pinned: str, card: ModelCard) -> ModelCard:
    return card.with_origin({"commit": pinned}).noting(f"it is {pinned} of the hub")


def _pinned(name: str) -> tuple[Path, str]:
    """Its config, and its name at that commit, so that all files are of one commit and in one folder."""
    file = _fetched(name, "config.json")
    return file, f"{name.partition('@')[0]}@{file.parent.name}"


def _from_hub(name: str, settings: WeightsSettings) -> Found:
    file, pinned = _pinned(name)
    config = read_json(file)
    if "architecture" in config:
        card, state = from_timm.download(f"hf-hub:{pinned}", config.get("pretrained_cfg", config), config, settings)
    else:
        _fetch_for_transformers(name, pinned)
        card, state = from_folder(file.parent, settings)
        if card.origin.get("text_tower"):
            with suppress(UserError):  # A zero-shot head asks again, but its job may be offline.
                _fetch_tokenizer(pinned)
    return _at(pinned, card), state


def folder_of(name: str) -> Path:
    """Of a two-tower model, with its tokenizer."""
    config, pinned = _pinned(name)
    _fetch_for_transformers(name, pinned)
    _fetch_tokenizer(pinned)
    return config.parent


class _NoBar(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})


def _fetch_tokenizer(pinned: str) -> None:
    repository, _, commit = pinned.partition("@")
    try:
        snapshot_download(repository, revision=commit, allow_patterns=_TOKENIZER_FILES, tqdm_class=_NoBar)
    except Exception as error:  # The hub client lets its transport's errors through.
        raise UserError(f"cannot fetch the tokenizer of {repository}: {first_line(error)}") from error


def _fetch_for_transformers(name: str, pinned: str) -> None:
    _first_of(pinned, "preprocessor_config.json", "processor_config.json")
    if (weights := _first_of(pinned, *WEIGHT_FILES)) is None:
        raise UserError(f"{name} has none of {', '.join(WEIGHT_FILES)}")
    for shard in sorted(set(read_json(weights)["weight_map"].values())) if weights.suffix == ".json" else ():
        _fetched(pinned, shard)


def _first_of(name: str, *files: str) -> Path | None:
    for file in files:
        try:
            return _fetched(name, file)
        except UserError as error:
            # A file that could not be reached is not one that the model lacks.
            if not isinstance(cause := error.__cause__, EntryNotFoundError) or _is_unreached(cause):
                raise
    return None


def _is_unreached(error: BaseException) -> bool:
    return isinstance(error, LocalEntryNotFoundError) and not is_offline_mode()


def _fetched(name: str, file: str) -> Path:
    repository, _, revision = name.partition("@")
    try:
        return Path(hf_hub_download(repository, file, revision=revision or None))
    except GatedRepoError as error:
        raise UserError(gated(repository)) from error
    except Exception as error:  # The hub client lets its transport's errors through.
        known = [*_SUGGESTIONS, *(f"timm/{model}" for model in timm.list_pretrained())]
        is_known = repository in known or file != "config.json" or _is_unreached(error)
        hint = "" if is_known else f"{unknown('folder or hub model', repository, known)} "
        raise UserError(f"{hint}(cannot fetch {file} of {name}: {first_line(error)})") from error
