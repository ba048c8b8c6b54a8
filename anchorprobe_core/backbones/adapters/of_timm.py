"""timm's models as backbones."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from anchorprobe_core.backbones import wide_resnet
from anchorprobe_core.backbones.backbone import Backbone, Pools, State, load_strictly
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.settings import InputSettings
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.errors import UserError, first_line, unknown


def timm_config(backbone: str) -> dict[str, Any]:
    if wide_resnet.is_wide_resnet(backbone):
        return wide_resnet.CONFIG
    if not timm.is_model(backbone):
        raise UserError(unknown("timm model", backbone, [*timm.list_models(), "wrn_40_2"]))
    try:
        config = timm.models.get_pretrained_cfg(backbone)
    except RuntimeError as error:
        raise UserError(unknown("timm model", backbone, timm.list_pretrained())) from error
    return config.to_dict() if config else {}


def preprocessing_of(config: Mapping[str, Any], given: InputSettings) -> Preprocessing:
    """Preprocessing from a timm `pretrained_cfg`, under whatever the user has set."""
    known = {key: config[key] for key in ("crop_pct", "interpolation", "mean", "std") if key in config}
    size: Any = given.backbone_args.get("img_size") or config.get("input_size", [224])[-2:]
    height, width = (size, size) if isinstance(size, int) else (size[0], size[-1])
    known |= {"image_size": height, "image_width": None if width == height else width}
    known["crop_mode"] = config["crop_mode"] if config.get("crop_mode") in ("squash", "border") else "center"
    return Preprocessing(**known).changed(given.preprocessing())


def constructor_args(card: ModelCard) -> dict[str, Any]:
    args = {**card.backbone_args, "num_classes": card.num_classes}
    if timm_config(card.backbone).get("fixed_input_size"):
        args["img_size"] = card.preprocessing.shape if card.preprocessing.image_width else card.preprocessing.image_size
    return args


class _Undrawn(TorchFunctionMode):
    """Zero for a parameter that would be drawn at random: drawing takes about half the time of building a model."""

    _DRAWS = (Tensor.uniform_, Tensor.normal_, nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self._DRAWS and isinstance(target := args[0] if args else kwargs["tensor"], nn.Parameter):
            return nn.init.zeros_(target)
        return func(*args, **kwargs or {})


def _module(card: ModelCard, drop_path: float, blank: bool) -> Any:
    args = constructor_args(card) | ({"drop_path_rate": drop_path} if drop_path else {})
    create = wide_resnet.wide_resnet if wide_resnet.is_wide_resnet(card.backbone) else timm.create_model
    try:
        with _Undrawn() if blank else nullcontext():
            net = create(card.backbone, **args)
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
    return net


class TimmBackbone(Backbone):
    memory_format = torch.channels_last

    def __init__(self, card: ModelCard, state: State | None, drop_path: float = 0.0, *, blank: bool = False) -> None:
        """A `blank` one is only to be looked at or loaded into. Training needs the draws, even those it loads over."""
        self.card = card
        self.net = self.body = net = _module(card, drop_path, blank)
        if card.anchored:
            self.anchor(warm_start=False)
        if state is not None:
            load_strictly(net, state)
        self.is_vit = isinstance(net, timm.models.VisionTransformer)
        self._has_class_token = getattr(net, "cls_token", None) is not None
        self.pools_class_token = self._has_class_token and getattr(net, "global_pool", "token") == "token"

    def features(self, x: Tensor) -> Tensor:
        return self.net.forward_head(self.net.forward_features(x), pre_logits=True)

    def whole_pass(self, x: Tensor, places: Sequence[int] = ()) -> tuple[Tensor, Pools, list[Pools]]:
        prefix = getattr(self.net, "num_prefix_tokens", int(self._has_class_token))
        last, layers = self._intermediates(x, places) if places else (self.net.forward_features(x), [])
        pools = Pools.of(last, prefix, getattr(self.net, "output_fmt", "") == "NHWC")
        features = self.net.forward_head(last.clone(), pre_logits=True)  # A head may work in place.
        return features, pools if self._has_class_token else pools._replace(cls=None), list(map(self._pools, layers))

    @cached_property
    def depth(self) -> int:
        if not hasattr(self.net, "forward_intermediates"):
            return super().depth
        return len(self.tried(lambda x: self.net.forward_intermediates(x, intermediates_only=True), 1))

    def layers(self, x: Tensor, places: Sequence[int]) -> list[Pools]:
        return list(map(self._pools, self._intermediates(x, places, stop_early=True, intermediates_only=True)))

    def _intermediates(self, x: Tensor, places: Sequence[int], **options: Any) -> Any:
        """A ViT's go through its final norm, as in DINO's linear probe."""
        if self.is_vit:
            options["output_fmt"] = "NLC"
        if self._gives_prefix:
            options["return_prefix_tokens"] = True
        return self.net.forward_intermediates(x, list(places), norm=True, **options)

    def _pools(self, intermediate: Any) -> Pools:
        if not self._gives_prefix:
            return Pools.of(intermediate)
        patches, prefix = intermediate
        return Pools.of(patches)._replace(cls=prefix[:, 0])

    @cached_property
    def _gives_prefix(self) -> bool:
        options = inspect.signature(self.net.forward_intermediates).parameters
        return self._has_class_token and "return_prefix_tokens" in options

    def stems(self) -> list[str]:
        names = self.card.stem or self.net.pretrained_cfg.get("first_conv") or []
        return [names] if isinstance(names, str) else list(names)

    def try_anchoring(self) -> None:
        """timm is trusted with the stems that it names."""
        if self.card.stem:
            super().try_anchoring()
        else:
            self.anchor(warm_start=True)

    def output_layers(self) -> list[Any]:
        """A head may also hold a norm or a hidden layer, and a distilled model has two heads."""
        found = self.net.get_classifier()
        heads = found if isinstance(found, tuple) else [found]
        layers = ([one for one in head.modules() if isinstance(one, nn.Linear | nn.Conv2d)] for head in heads)
        return [inner[-1] for inner in layers if inner]

    def reset_classifier(self, classes: int) -> None:
        self.net.reset_classifier(classes)

    def prepare_training(self, *, checkpointing: bool, layer_decay: bool) -> None:
        try:
            if checkpointing:
                self.net.set_grad_checkpointing(True)
        except AssertionError as error:
            raise UserError(f"{self.card.backbone} does not support gradient_checkpointing") from error

    def stored(self, state: State) -> State:
        return state
