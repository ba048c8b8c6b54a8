"""What may be wrong with a copy of weights that 0.1 made, by the record that it kept. None of this loads torch."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.settings import WeightsSettings

_QUICK_GELU = r"""[."](openai|metaclip_\w+|metaclip2_worldwide|dfn[25]b|laion400m_e32)\b"""
"""The tags of timm's that may need it."""
_PROJECTIONS = (0, 512, 768, 1024, 1280)
"""The widths of the head that such a model comes with. Any other is a classifier from fine-tuning."""


def faults_of_import(card: ModelCard, settings: WeightsSettings) -> Iterator[str]:
    if "importer" in card.origin or "recipe" in card.origin:
        return
    notes = " ".join([*card.origin.get("choices", ()), *card.origin.get("warnings", ())])
    if settings.path and settings.path.is_file():
        yield from _of_checkpoint(settings.path, card, settings, notes)
    yield from _of_architecture(card, settings, notes)


def _of_checkpoint(file: Path, card: ModelCard, settings: WeightsSettings, notes: str) -> Iterator[str]:
    average = re.search(r"the moving average under (\w+)", notes)
    if average and not settings.part and not card.anchored:
        yield f"it took the moving average, which can lag far behind; `part: {average[1]}` keeps that, and its results"
    if "choices" not in card.origin and file.suffix != ".safetensors":
        yield "it has no record of whether it took a moving average"
    if "the arguments saved in" in notes:
        yield "it was not normalised with the mean and std that its file states"
    elif not settings.mean and _speaks_of_a_mean(file):
        yield "its file may state another mean and std than it was given"


def _of_architecture(card: ModelCard, settings: WeightsSettings, notes: str) -> Iterator[str]:
    told = f"{settings.name} {card.backbone}"
    if settings.path and (config := settings.path / "config.json").is_file():
        told += config.read_text("latin-1")
    is_untuned = "_clip_" in card.backbone and card.num_classes in _PROJECTIONS
    if is_untuned and not re.search("quick|act_layer", card.architecture) and re.search(_QUICK_GELU, told):
        yield "it ran with GELU, and was trained with QuickGELU"
    sides = re.search(r'"input_size":\s*\[\s*\d+,\s*(\d+),\s*(\d+)', told)
    is_oblong = not settings.image_size and ("sapiens2" in told or (sides and sides[1] != sides[2]))
    if is_oblong or re.search(r'deepseek_vit|"border"', told) or "does more than resize" in notes:
        yield "it was given a centred square, where it may need borders or another shape"


def _speaks_of_a_mean(file: Path) -> bool:
    """Whether a key in a torch file ends so, other than batch norm's. In its pickle, q or r follows a new text."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        pickled = (archive.read(name) for name in archive.namelist() if name.endswith("/data.pkl"))
        return any(re.search(rb"(?i)(?<!running_)mean[qr]", content) for content in pickled)
    return False


def has_guessed_mean(card: ModelCard) -> bool:
    """0.1 gave a bare ViT timm's default. A study that has work on that file keeps it."""
    if "importer" in card.origin:
        return "guess" in card.origin
    taken = r"taken from (timm's defaults for vit_[a-z0-9]+_patch\d+_\d+, and not from the file): .*mean"
    return any(re.match(taken, text) for text in card.origin.get("choices", ()))


def text_tower_of_0_1(card: ModelCard) -> dict[str, Any] | None:
    """It only noted that it left one behind."""
    notes = " ".join(card.origin.get("choices", ()))
    name = card.origin.get("weights") or card.origin.get("recipe", {}).get("init")
    has_one = re.search("of this (CLIP|Siglip)Model, it takes", notes)
    return {"name": name, "files": None} if has_one and name else None


def own_size_in_0_1(card: ModelCard) -> int | None:
    """It kept no record. A name or a config tells, and other weights by name were made for 224 px or more."""
    name = card.origin.get("weights")
    if name is None or card.library not in ("timm", "transformers"):
        return None
    if re.search("taken from [^:]*: image_size", " ".join(card.origin.get("choices", ()))):
        return card.preprocessing.image_size
    if stated := card.backbone_args.get("config", {}).get("image_size"):
        return stated if isinstance(stated, int) else None
    if Path(name).expanduser().exists():
        return None
    stated = re.search(r"[-_](224|256|384|448|512)\b", name)
    return int(stated[1]) if stated else max(224, card.preprocessing.image_size)
