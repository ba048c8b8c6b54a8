"""From a model card to a backbone, and between backbones and checkpoints."""

from pathlib import Path

import torch
from torch import Tensor

from anchorprobe_core.backbones.adapters.of_factory import FactoryBackbone
from anchorprobe_core.backbones.adapters.of_pixels import PixelsBackbone
from anchorprobe_core.backbones.adapters.of_timm import TimmBackbone, preprocessing_of, timm_config
from anchorprobe_core.backbones.backbone import Backbone, State
from anchorprobe_core.backbones.checkpoint import ModelCard, write_model
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.backbones.settings import InputSettings
from anchorprobe_core.backbones.wide_resnet import is_wide_resnet
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.errors import located
from anchorprobe_core.runtime.devices import CPU, Device
from anchorprobe_core.storage.formats import read_arrays


def untrained_card(settings: InputSettings, *, small_stem: bool = False) -> ModelCard:
    """Of the architecture that `settings.backbone` names."""
    assert settings.backbone is not None
    whose = "the" if is_wide_resnet(settings.backbone) else "timm's"
    return ModelCard(
        backbone=settings.backbone,
        backbone_args=settings.backbone_args,
        small_stem=small_stem,
        stem=settings.stems(),
        preprocessing=preprocessing_of(timm_config(settings.backbone), settings),
    ).noting(*settings.defaults_taken(f"{whose} defaults for {settings.backbone}"))


def create(
    card: ModelCard,
    state: State | None = None,
    factory: Factory | None = None,
    drop_path: float | None = None,
    *,
    blank: bool = False,
) -> Backbone:
    """In evaluation mode, with a checkpoint's `state` or else freshly initialised. `drop_path` is for training.

    A `blank` one need not draw any weights, which saves half the time.
    """
    backbone: Backbone
    match card.library:
        case "timm":
            backbone = TimmBackbone(card, state, drop_path or 0.0, blank=blank)
        case "transformers":
            from anchorprobe_core.backbones.adapters.of_transformers import TransformersBackbone

            backbone = TransformersBackbone(card, state, drop_path)
        case "factory":
            backbone = FactoryBackbone(card, state, factory, drop_path or 0.0)
        case "pixels":
            backbone = PixelsBackbone(card)
    backbone.net.eval()
    return backbone


def save_model(folder: Path, card: ModelCard, state: State) -> None:
    """`state` is as `Backbone.stored` gives it."""
    write_model(folder, card, {name: tensor.cpu().numpy() for name, tensor in state.items()})


def read_state(file: Path, *, verify: bool = True) -> tuple[ModelCard, dict[str, Tensor]]:
    arrays, header = read_arrays(file, "checkpoint", verify=verify)
    return ModelCard(**header), {name: torch.from_numpy(array) for name, array in arrays.items()}


def load_model(file: Path, factory: Factory | None = None, drop_path: float | None = None) -> Backbone:
    card, state = read_state(file)
    with located(file):
        return create(card, state, factory, drop_path, blank=drop_path is None)


class Normalise:
    """Pixels [B, H, W, 3] from 0 to 255, wherever they are, to a float32 input [B, 3, H, W] on `device`."""

    def __init__(self, preprocessing: Preprocessing, device: Device = CPU) -> None:
        mean, std = torch.tensor(preprocessing.mean), torch.tensor(preprocessing.std)
        self._device, self._scale, self._shift = device, device.put(1 / (255 * std)), device.put(-mean / std)

    def __call__(self, pixels: Tensor) -> Tensor:
        x = torch.addcmul(self._shift, self._device.put(pixels).float(), self._scale).permute(0, 3, 1, 2)
        return x if self._device.takes_channels_last else x.contiguous()
