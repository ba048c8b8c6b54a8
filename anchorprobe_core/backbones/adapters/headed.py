"""What the adapters share whose model is a module from images to features, under a classifier of ours."""

import re
from typing import Any

import torch
from torch import Tensor, nn

from anchorprobe_core.backbones.backbone import Backbone, State, load_strictly, running
from anchorprobe_core.errors import UserError

_EMBEDDINGS = re.compile(r"_token|class_embedding|pos(ition)?_(embed|bias)")
BODY, HEAD = "body.", "head."


class Headed(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body
        self.head: nn.Module = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def features(self, x: Tensor) -> Tensor:
        return self.body(x.contiguous())

    def no_weight_decay(self) -> set[str]:
        """timm's optimisers ask for this, and spare norms and biases themselves."""
        return {name for name, _ in self.named_parameters() if _EMBEDDINGS.search(name)}


def under(prefix: str, state: State) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


class HeadedBackbone(Backbone):
    def features(self, x: Tensor) -> Tensor:
        return self.net.features(x)

    def add_classifier(self, state: State | None) -> None:
        """Once the body has its weights: a pass may leave values behind that were computed from them."""
        if self.card.num_classes:
            self.reset_classifier(self.card.num_classes)
        if state is not None:
            load_strictly(self.net.head, under(HEAD, state))

    def output_layers(self) -> list[Any]:
        return [self.net.head] if isinstance(self.net.head, nn.Linear) else []

    def reset_classifier(self, classes: int) -> None:
        self.net.head = nn.Linear(self.tried(self.features).shape[1], classes)

    def first_layer(self) -> list[str]:
        """The first layer with weights that a pass goes through, if it is one that can be widened."""
        order: list[str] = []
        leaves = {
            name: layer for name, layer in self.body.named_modules() if "weight" in dict(layer.named_parameters())
        }
        if any(isinstance(layer, torch.jit.ScriptModule) for layer in leaves.values()):  # They take no hooks.
            return []
        hooks = [
            layer.register_forward_hook(lambda *_, name=name: order.append(name)) for name, layer in leaves.items()
        ]
        self.tried(self.features)
        for hook in hooks:
            hook.remove()
        return [name for name in order[:1] if isinstance(leaves[name], nn.Conv2d | nn.Linear)]

    def freeze_idle_weights(self) -> None:
        """Several processes would wait for the gradient of a weight that no pass uses, such as a mask token."""
        idle = {parameter for parameter in self.body.parameters() if parameter.requires_grad}
        trainable, statistics = len(idle), {buffer: buffer.clone() for buffer in self.body.buffers()}
        with running(self.card.backbone, self.card.preprocessing.image_size), torch.enable_grad():
            for is_training in (True, False):  # Stochastic depth skips weights in one, and a mask token is in one only.
                self.net.train(is_training)
                if idle and (output := self.features(self.dummy_input())).requires_grad:
                    gradients = torch.autograd.grad(output.sum(), tried := list(idle), allow_unused=True)
                    idle = {parameter for parameter, gradient in zip(tried, gradients, strict=True) if gradient is None}
        if len(idle) == trainable:
            raise UserError(f"no weight of {self.card.backbone} takes a gradient, so training would not change it")
        for parameter in idle:
            parameter.requires_grad_(False)
        for buffer, before in statistics.items():
            buffer.copy_(before)

    def stored(self, state: State) -> State:
        return {key: value for key, value in state.items() if isinstance(value, Tensor)}
