"""From a model card to a timm module, and between modules and checkpoints."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from anchoring.method.stem import widen_stem
from anchorprobe_core.backbones.checkpoint import ModelCard, write_model
from anchorprobe_core.backbones.settings import InputSettings
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.errors import UserError, first_line, listing, located, unknown
from anchorprobe_core.storage.formats import read_arrays


def timm_config(backbone: str) -> dict[str, Any]:
    if not timm.is_model(backbone):
        raise UserError(unknown("timm model", backbone, timm.list_models()))
    try:
        config = timm.models.get_pretrained_cfg(backbone)
    except RuntimeError as error:
        raise UserError(unknown("timm model", backbone, timm.list_pretrained())) from error
    return config.to_dict() if config else {}


def preprocessing_of(config: Mapping[str, Any], given: InputSettings) -> Preprocessing:
    """Preprocessing from a timm `pretrained_cfg`, under whatever the user has set."""
    known = {key: config[key] for key in ("crop_pct", "interpolation", "mean", "std") if key in config}
    known["image_size"] = given.backbone_args.get("img_size") or config.get("input_size", [224])[-1]
    known["crop_mode"] = "squash" if config.get("crop_mode") == "squash" else "center"
    return Preprocessing(**known | given.preprocessing())


def defaults_taken(given: InputSettings, origin: str) -> list[str]:
    """A choice that says where the preprocessing keys come from that the user has not set, if there are any."""
    unset = [key for key in ("image_size", "crop_pct", "interpolation", "mean", "std") if getattr(given, key) is None]
    return [f"taken from {origin}: {listing(unset)}"] if unset else []


def constructor_args(card: ModelCard) -> dict[str, Any]:
    args = {**card.backbone_args, "num_classes": card.num_classes}
    if timm_config(card.backbone).get("fixed_input_size"):
        args["img_size"] = card.preprocessing.image_size
    return args


def create(card: ModelCard, **training_args: Any) -> Any:
    """A freshly initialised timm model, with a 6-channel stem if the card is anchored."""
    args = constructor_args(card) | training_args
    try:
        net = timm.create_model(card.backbone, **args)
    except (TypeError, ValueError, AssertionError, RuntimeError, ZeroDivisionError) as error:
        raise UserError(f"timm cannot build {card.backbone} with {args}: {first_line(error)}") from error
    if card.small_stem:
        if not isinstance(net, timm.models.ResNet) or not isinstance(net.conv1, nn.Conv2d):
            raise UserError(f"small_stem needs a plain ResNet, not {card.backbone}")
        net.conv1, net.maxpool = nn.Conv2d(3, net.conv1.out_channels, 3, padding=1, bias=False), nn.Identity()
    for module in net.modules():
        if card.norm_eps and isinstance(module, nn.LayerNorm):
            module.eps = card.norm_eps
        if isinstance(module, timm.models.swin_transformer.WindowAttention):
            module.fused_attn = True  # timm leaves it off for Swin unless asked.
    if card.anchored:
        anchor_stem(net, warm_start=False)
    return net


def stem_names(net: Any) -> list[str]:
    names = net.pretrained_cfg.get("first_conv") or []
    return [names] if isinstance(names, str) else list(names)


def anchor_stem(net: Any, *, warm_start: bool) -> None:
    if not stem_names(net):
        raise UserError(f"{type(net).__name__} cannot be anchored: timm does not name its first layer")
    for name in stem_names(net):
        try:
            widen_stem(net.get_submodule(name), warm_start=warm_start)
        except (ValueError, AttributeError) as error:
            raise UserError(f"{type(net).__name__} cannot be anchored: {error}") from error


def load_strictly(net: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Load `state`, or name the keys that stand in the way."""
    own = net.state_dict()
    problems = {
        "missing": [key for key in own if key not in state and not key.endswith("num_batches_tracked")],
        "unexpected": [key for key in state if key not in own],
        "wrong shape": [
            f"{key} {list(state[key].shape)} for {list(own[key].shape)}"
            for key in own
            if key in state and state[key].shape != own[key].shape
        ],
    }
    if found := [f"{kind}: {listing(keys, 4)}" for kind, keys in problems.items() if keys]:
        raise UserError(f"the weights do not fit the architecture; {'; '.join(found)}")
    net.load_state_dict(state, strict=False)


def save_model(folder: Path, card: ModelCard, net: nn.Module) -> None:
    write_model(folder, card, {name: tensor.cpu().numpy() for name, tensor in net.state_dict().items()})


def read_state(file: Path, *, verify: bool = True) -> tuple[ModelCard, dict[str, Tensor]]:
    arrays, header = read_arrays(file, "checkpoint", verify=verify)
    return ModelCard(**header), {name: torch.from_numpy(array) for name, array in arrays.items()}


def load_model(file: Path, **training_args: Any) -> tuple[ModelCard, Any]:
    """The checkpoint's card, and its model in evaluation mode."""
    card, state = read_state(file)
    with located(file):
        net = create(card, **training_args)
        load_strictly(net, state)
    return card, net.eval()


class Normalise(nn.Module):
    """Pixels [B, H, W, 3] from 0 to 255, on any device, to a float32 input [B, 3, H, W] on this module's."""

    scale: Tensor
    shift: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        mean, std = torch.tensor(preprocessing.mean), torch.tensor(preprocessing.std)
        self.register_buffer("scale", 1 / (255 * std))
        self.register_buffer("shift", -mean / std)

    def forward(self, pixels: Tensor) -> Tensor:
        pixels = pixels.to(self.scale.device, non_blocking=True)
        return torch.addcmul(self.shift, pixels.float(), self.scale).permute(0, 3, 1, 2)
