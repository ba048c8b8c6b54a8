"""What can be known of named weights before they are downloaded."""

from pathlib import Path
from typing import NamedTuple

import timm
from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError

from anchorprobe_core.backbones.adapters.of_timm import timm_config
from anchorprobe_core.backbones.build import untrained_card
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.importers.files import WEIGHT_FILES
from anchorprobe_core.backbones.importers.hub import without_prefix
from anchorprobe_core.backbones.settings import WeightsSettings

_PATIENCE = 3
"""Seconds for the hub's answer."""


class Download(NamedTuple):
    size: int
    """In bytes."""
    is_here: bool = False
    """In the hub's cache on this machine."""


def card_by_name(settings: WeightsSettings) -> ModelCard | None:
    """Without a classifier. None unless the name is one of timm's."""
    name = _timm_name(settings)
    return untrained_card(settings.model_copy(update={"backbone": name})) if name else None


def download_for(settings: WeightsSettings) -> Download | None:
    """None if they are not one file on the hub, or it does not say."""
    name = timm_config(known).get("hf_hub_id", "") if (known := _timm_name(settings)) else without_prefix(settings.name)
    repository, _, revision = name.partition("@")
    files = [file for file in WEIGHT_FILES if not file.endswith(".json")] if "/" in repository else []
    for file in files:
        if isinstance(cached := try_to_load_from_cache(repository, file, revision=revision or None), str):
            return Download(Path(cached).stat().st_size, is_here=True)
    for file in files:
        try:
            size = get_hf_file_metadata(hf_hub_url(repository, file, revision=revision or None), timeout=_PATIENCE).size
        except EntryNotFoundError:
            continue
        except Exception:  # The hub client lets its transport's errors through.
            return None
        return Download(size) if size else None
    return None


def _timm_name(settings: WeightsSettings) -> str | None:
    name = without_prefix(settings.name).removeprefix("timm/").partition("@")[0]
    return name if "/" not in name and ":" not in name and timm.is_model(name) else None
