"""The Backbone: all that the stages know of a model, whichever library it is from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from anchoring.method.stem import widen_stem
from anchoring.method.wrapper import anchor
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.errors import UserError, first_line, listing, unknown
from anchorprobe_core.runtime.devices import Device

State = Mapping[str, Tensor]
ROUNDING = 2e-5
"""By how much of their norm a faster way to features may differ on a dummy input: a fifth of what is promised."""


class Pools(NamedTuple):
    """A layer's output, pooled both ways [B, D], and as it is."""

    cls: Tensor | None
    mean: Tensor
    patches: Tensor | None = None
    """A map [B, H, W, D] or a sequence [B, L, D]. None if the layer gives vectors."""

    @classmethod
    def of(cls, output: Tensor, prefix: int = 0, channels_last: bool = False) -> "Pools":
        """Of a map, of vectors, or of tokens [B, L, D] whose first `prefix` are no patches."""
        if output.ndim == 4:
            patches = output if channels_last else output.permute(0, 2, 3, 1)
            return cls(None, output.mean((1, 2) if channels_last else (2, 3)), patches)
        if output.ndim == 3:
            return cls(output[:, 0] if prefix else None, output[:, prefix:].mean(1), output[:, prefix:])
        return cls(None, output)


class Backbone(ABC):
    """An adapter must give `features`. What else it cannot do, it refuses with the reason."""

    card: ModelCard
    net: Any
    """The module that is trained: from inputs [B, C, H, W] to logits, or to features if it has no classifier."""
    body: Any
    """The library's or the user's own module, whose names `stem` and `features.layer` use."""
    memory_format = torch.contiguous_format
    """Only a model that is known not to `view` its maps may be given them channels last."""
    is_vit = False
    """Its layers are blocks of one width."""
    pools_class_token = False

    @abstractmethod
    def features(self, x: Tensor) -> Tensor:
        """Its own pooled features [B, D]."""

    def projected(self, features: Tensor) -> Tensor:
        raise UserError(f"pooling is projected, but {self.card.backbone} has no projection toward a text tower")

    def whole_pass(self, x: Tensor, places: Sequence[int] = ()) -> tuple[Tensor, Pools, list[Pools]]:
        """Its `features`, its last layer, and its `layers` at any `places`."""
        raise UserError(f"the output of {self.card.backbone} is pooled already; {self._layer_advice()}")

    @property
    def depth(self) -> int:
        """How many blocks or stages `layers` can give."""
        raise UserError(f"the layers of {self.card.backbone} have no numbers; {self._layer_advice()}")

    def layers(self, x: Tensor, places: Sequence[int]) -> list[Pools]:
        """For ascending `places`, counted from 0."""
        raise NotImplementedError

    def has_channels_last(self, name: str) -> bool:
        """Whether that layer gives a map [B, H, W, C]. Where H = W = C, another size of input tells."""
        if isinstance(self.submodule(name), nn.Conv2d | nn.BatchNorm2d | nn.GroupNorm):
            return False
        size, x = self.card.preprocessing.image_size, self.dummy_input(1)
        shape = self.tried(partial(self.output_of, name), 2).shape
        for other in (size // 2, size * 2):
            if _is_cube(shape):
                with suppress(Exception), torch.no_grad():  # Many models run at one size only.
                    shape = self.output_of(name, dummy_input(1, x.shape[1], (other, other)).to(x.device)).shape
        if _is_cube(shape) and shape[1] > 1:
            raise UserError(
                f'the layer "{name}" gives a map {list(shape[1:])}, whose channels cannot be told from its sides; '
                "give the layer's number, or another image_size"
            )
        height, width = self.card.preprocessing.shape
        return len(shape) == 4 and abs(shape[1] * width - shape[2] * height) < max(height, width)

    def output_of(self, name: str, x: Tensor) -> Tensor:
        with self.watching([name], len(x)) as outputs:
            self.features(x)
        return outputs[name]

    @contextmanager
    def watching(self, names: Iterable[str], rows: int) -> Iterator[dict[str, Tensor]]:
        """Around one pass of so many `rows`. Yields a dict that gains the outputs of the named layers."""
        outputs, runs = dict[str, Tensor](), dict.fromkeys(names, 0)

        def keep(name: str, _: nn.Module, __: Any, output: Any) -> None:
            output = output[0] if isinstance(output, tuple | list) else output
            if not isinstance(output, Tensor) or not 2 <= output.ndim <= 4 or len(output) != rows:
                raise UserError(f'the layer "{name}" gives no vectors, tokens or map with the batch as the first axis')
            outputs[name] = output.clone()  # The next layer may work in place.
            runs[name] += 1

        with ExitStack() as hooks:
            for name in runs:
                hooks.enter_context(self.submodule(name).register_forward_hook(partial(keep, name)))
            yield outputs
        for name, count in runs.items():
            if count != 1:
                raise UserError(f'the layer "{name}" runs {count} times in a pass; name one that runs once')

    def _layer_advice(self) -> str:
        names = [name for name, _ in self.body.named_children()]
        return f"name one of its submodules in features.layer: {listing(names, 12)}" if names else "it has no layers"

    def submodule(self, name: str) -> nn.Module:
        try:
            return self.body.get_submodule(name)
        except AttributeError:
            names = [known for known, _ in self.body.named_modules() if known]
            raise UserError(unknown("submodule", name, names, self.card.backbone)) from None

    def stems(self) -> list[str]:
        """The names of the layers that meet the pixels."""
        return self.card.stem

    def anchor(self, *, warm_start: bool) -> None:
        """Make it take `[r, x - r]`."""
        if not self.stems():
            raise UserError(f"{self.card.backbone} cannot be anchored: its first layer is not known; name it in stem")
        for name in self.stems():
            try:
                widen_stem(self.submodule(name), warm_start=warm_start)
            except ValueError as error:
                raise UserError(f"{self.card.backbone} cannot be anchored: {first_line(error)}") from error
        self.card = self.card.model_copy(update={"anchored": True})

    def try_anchoring(self) -> None:
        """Anchor it, and refuse unless that leaves its function as it was, whatever the reference."""
        x, expected = self.dummy_input(), self.tried(self.features)
        self.anchor(warm_start=True)
        try:
            is_same = agree(self.tried(lambda _: self.features(anchor(x, x.flip(0)))), expected)
        except UserError:
            is_same = False
        if not is_same:
            raise UserError(
                f"{self.card.backbone} cannot be anchored at {listing(self.stems())}: something else also meets the "
                "pixels. Name every such layer in stem, and leave any normalising to mean and std"
            )

    @abstractmethod
    def output_layers(self) -> list[Any]:
        """The last layer of each of its classifiers."""

    @abstractmethod
    def reset_classifier(self, classes: int) -> None: ...

    def redraw(self) -> bool:
        """Draw afresh the weights that its maker leaves to chance. True if the stem is among them."""
        return False

    def prepare_training(self, *, checkpointing: bool, layer_decay: bool) -> None:
        raise UserError(f"{self.card.backbone} has nothing to train")

    @abstractmethod
    def stored(self, state: State) -> State:
        """A state dict of `net`, under the names that a checkpoint keeps."""

    def on(self, device: Device) -> Any:
        """`net`, moved."""
        self.net.to(device.place)
        if device.prefers_channels_last and self.memory_format == torch.channels_last:
            for tensor in (*self.net.parameters(), *self.net.buffers()):
                if tensor.ndim == 4:  # `net.to` would try those of five axes too, and raise.
                    tensor.data = tensor.data.to(memory_format=torch.channels_last)
        return self.net

    def dummy_input(self, rows: int = 2) -> Tensor:
        """The same every time, and on the model's device."""
        device = next((parameter.device for parameter in self.net.parameters()), "cpu")
        return dummy_input(rows, 6 if self.card.anchored else 3, self.card.preprocessing.shape).to(device)

    def tried(self, function: Callable[[Tensor], Any], rows: int = 2) -> Any:
        """The function's value on a dummy input."""
        with running(self.card.backbone, self.card.preprocessing.image_size), torch.no_grad():
            return function(self.dummy_input(rows))


def _is_cube(shape: Sequence[int]) -> bool:
    return len(shape) == 4 and shape[1] == shape[2] == shape[3]


def dummy_input(rows: int, channels: int, shape: tuple[int, int]) -> Tensor:
    """Waves, which unlike seeded noise are the same in every version of torch."""
    places = torch.arange(rows * channels * math.prod(shape), dtype=torch.float64, device="cpu")
    return (places * places * 1e-3 + places).sin().float().view(rows, channels, *shape)


@contextmanager
def running(name: str, size: int) -> Iterator[None]:
    """Around a trial of a model, whose code may raise anything."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{name} does not run at image_size {size}: {first_line(error)}") from error


def agree(found: Tensor, expected: Tensor, tolerance: float = 1e-3) -> bool:
    """Whether they are equal but for rounding."""
    return found.shape == expected.shape and bool((found - expected).norm() <= tolerance * expected.norm())


def load_strictly(net: nn.Module, state: State) -> None:
    """Load `state`, or name the keys that stand in the way."""
    own = tensors_of(net)
    require_fit(
        missing=[key for key in needed_keys(own) if key not in state],
        unexpected=[key for key in state if key not in own],
        misshapen=[
            f"{key} {list(state[key].shape)} for {list(own[key].shape)}"
            for key in own
            if key in state and state[key].shape != own[key].shape
        ],
    )
    net.load_state_dict(dict(state), strict=False)


def tensors_of(net: nn.Module) -> dict[str, Tensor]:
    return {key: value for key, value in net.state_dict().items() if isinstance(value, Tensor)}


def needed_keys(state: State) -> list[str]:
    return [key for key in state if not key.endswith("num_batches_tracked")]


def require_fit(missing: Sequence[str], unexpected: Sequence[str] = (), misshapen: Sequence[str] = ()) -> None:
    problems = {"missing": missing, "unexpected": unexpected, "wrong shape": misshapen}
    if found := [f"{kind}: {listing(keys, 4)}" for kind, keys in problems.items() if keys]:
        raise UserError(f"the weights do not fit the architecture; {'; '.join(found)}")
