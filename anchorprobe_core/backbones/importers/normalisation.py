"""The mean and std that a bare state dict was trained with, as far as anything tells."""

import re

import timm
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from anchorprobe_core.backbones.adapters.of_timm import timm_config
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.importers.state_files import StateFile
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.errors import UserError, listing

_IMAGENETS = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
_SELF_SUPERVISED = re.compile(
    r"(^|\.)(dino_loss|dino_head|head\.last_layer|momentum_encoder|encoder_k|decoder_embed)\."
)
"""Keys of the checkpoints of DINO, MoCo and MAE, whose code has ImageNet's values built in."""
_PLAIN_VIT = re.compile(r"vit_[a-z0-9]+_patch\d+_\d+")


def told_by(file: StateFile, settings: WeightsSettings) -> tuple[WeightsSettings, list[str]]:
    """`settings`, with the mean and std that they lack and the file tells; and what to say of that."""
    told, source = dict[str, tuple[float, ...]](), f"the arguments saved in {file.name}"
    for key in (key for key in _IMAGENETS if getattr(settings, key) is None):
        if len(stated := file.statistics.get(key, [])) > 1:
            raise UserError(f"{source} have each of {listing(map(list, stated))} as {key}; set the one to use")
        if stated == [()]:
            raise UserError(f"{source} have a {key} as a NumPy array, which is not opened; set mean and std")
        told |= {key: stated[0]} if stated else {}
    if not told and settings.mean is None:
        if file.timm_model and timm.is_model(file.timm_model) and "mean" in (config := timm_config(file.timm_model)):
            told = {key: tuple(config[key]) for key in _IMAGENETS if getattr(settings, key) is None}
            source = f"{file.timm_model}, which timm's script trained it as"
        elif is_in_doubt(settings.backbone) and any(map(_SELF_SUPERVISED.search, file.tensors)):
            told = {key: value for key, value in _IMAGENETS.items() if getattr(settings, key) is None}
            source = "DINO, MoCo and MAE, whose layout its file has"
    return settings.model_copy(update=told), [f"taken from {source}: {listing(told)}"] if told else []


def is_in_doubt(backbone: str | None) -> bool:
    """Whether timm's default is not the usual one, and weights of that architecture are known to differ."""
    if not backbone or "." in backbone or tuple(timm_config(backbone).get("mean", ())) in ((), IMAGENET_DEFAULT_MEAN):
        return False
    means = {tuple(timm_config(name)["mean"]) for name in timm.list_pretrained(f"{backbone}.*")}
    return len(means) > 1 or bool(_PLAIN_VIT.fullmatch(backbone))


def guessing(card: ModelCard, settings: WeightsSettings, why: str) -> ModelCard:
    """Marked as having a guess for what `settings` do not give, which `require_no_guess` refuses."""
    return card if settings.mean and settings.std else card.with_origin({"guess": why})


def require_no_guess(card: ModelCard) -> None:
    if why := card.origin.get("guess"):
        usual = ", ".join(f"{key}: {list(value)}" for key, value in _IMAGENETS.items())
        raise UserError(
            f"nothing tells the mean and std that it was trained with: {why}, or set both. DINO, MAE, MoCo and DeiT "
            f"have ImageNet's ({usual}); Google's and timm's own ViTs have 0.5 throughout"
        )
