"""The vision models of transformers as backbones.

A card names the class of the vision tower, and its `backbone_args` hold the tower's `config`, whether its `pooler` is
kept, and the shape of any `projection`. Weights are stored under the names that transformers publishes them with,
since it renames its modules between releases and promises only to go on reading those.
"""

import copy
import inspect
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.core_model_loading import revert_weight_conversion

from anchorprobe_core.backbones.adapters.headed import BODY, Headed, HeadedBackbone, under
from anchorprobe_core.backbones.backbone import Pools, State, load_strictly, require_fit
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.errors import UserError, first_line

PROJECTION, _STEM = "projection.", "stem."
_FINAL_NORMS = ("layernorm", "post_layernorm", "norm", "rms_norm")
_BLOCKS = r"^body\..*?(?:layers?|stages|blocks)\.(\d+)"


@contextmanager
def quietly() -> Iterator[None]:
    """Its reports on loading would call a pooler or a text tower that we leave out a fault."""
    log = transformers.logging
    level, hook = log.get_verbosity(), log.set_tqdm_hook(lambda bar, args, kw: bar(*args, **kw | {"disable": True}))
    log.set_verbosity_error()
    try:
        yield
    finally:
        log.set_verbosity(level)
        log.set_tqdm_hook(hook)


def model_class(name: str) -> Any:
    """None unless it is one of the library's own, since the name comes from a file."""
    found = getattr(transformers, name, None)
    return found if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel) else None


def pretrained(kind: Any, source: str | None, **options: Any) -> tuple[Any, set[str]]:
    """The model in float32, and the names of the weights that were not there, and so are random."""
    # Kernels from the hub are code. A config may ask for one, and on a GPU transformers fetches others unasked.
    safe = {"attn_implementation": None, "use_kernels": False, "trust_remote_code": False, "weights_only": True}
    try:
        with quietly(), torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            model, report = kind.from_pretrained(
                source, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True, **safe, **options
            )
    except Exception as error:  # Its errors share no base class.
        raise UserError(f"transformers cannot load it: {first_line(error)}") from error
    misshapen = [f"{key} {list(found)} for {list(own)}" for key, found, own in sorted(report["mismatched_keys"])]
    require_fit([], misshapen=misshapen)
    return model, set(report["missing_keys"])


def published(tower: Any, state: State) -> State:
    """From the names of its modules. A new instance knows every renaming, and not just those that loading used."""
    with quietly(), torch.device("meta"):
        return revert_weight_conversion(type(tower)(tower.config), dict(state))


def _tower(card: ModelCard, state: State | None, drop_path: float | None) -> Any:
    kind, args = model_class(card.backbone), card.backbone_args
    if kind is None:
        raise UserError(f"transformers {transformers.__version__} has no {card.backbone}; upgrade it")
    entries = {key: value for key, value in args["config"].items() if "_implementation" not in key}  # As above.
    config = kind.config_class.from_dict(copy.deepcopy(entries))
    if drop_path is not None and hasattr(config, "drop_path_rate"):
        config.drop_path_rate = drop_path
    elif drop_path:
        raise UserError(f"{card.backbone} has no stochastic depth, so drop_path must be 0")
    if state is None:
        with quietly():
            tower, missing = kind(config).float(), set[str]()
    else:
        tower, missing = pretrained(kind, None, config=config, state_dict=under(BODY, state))
    if not args["pooler"] and getattr(tower, "pooler", None) is not None:
        tower.pooler = None
    require_fit(sorted(missing & tower.state_dict().keys()))
    return tower


class _Net(Headed):
    body: Any

    def __init__(self, tower: Any, shape: tuple[int, int], projection: dict[str, Any] | None) -> None:
        super().__init__(tower)
        self.projection = nn.Linear(**projection).requires_grad_(False) if projection else None
        config, takes = tower.config, inspect.signature(tower.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resamples(tower, shape) else {}
        patch = getattr(config, "patch_size", None)
        self.patches = math.prod(side // patch for side in shape) if isinstance(patch, int) else None
        self.shuffles = config.model_type == "vit_mae" and "noise" in takes

    def run(self, x: Tensor, **options: Any) -> Any:
        if self.shuffles:  # Even with nothing masked, MAE puts the patches in the order of this noise.
            options["noise"] = torch.arange(self.patches or 0, device=x.device).expand(len(x), -1)
        return self.body(pixel_values=x.contiguous(), return_dict=True, **self.options, **options)

    def features(self, x: Tensor) -> Tensor:
        return self.pooled(self.run(x))

    def pooled(self, output: Any) -> Tensor:
        if (pooled := output.get("pooler_output")) is not None:
            return pooled.flatten(1)
        pools = self.pools(output.last_hidden_state)
        return pools.mean if pools.cls is None else pools.cls

    def pools(self, output: Tensor) -> Pools:
        """Tokens that come before a square of patches are the class token, and then any registers."""
        count = output.shape[1]
        patches = self.patches if self.patches and self.patches <= count else math.isqrt(count) ** 2
        return Pools.of(output, count - patches)

    def group_matcher(self, coarse: bool = False) -> dict[str, Any]:
        """For timm's layer decay. A Swin merges its patches at the end of a stage."""
        blocks = [(rf"{_BLOCKS}\.downsample", (99999,)), (rf"{_BLOCKS}(?:\.(?:blocks|layers)\.(\d+))?", None)]
        return {"stem": r"^body\.(?:embed|patch_embed|conv_stem|pre_layr)", "blocks": blocks}


def resamples(tower: Any, shape: tuple[int, int]) -> bool:
    """Whether it must be asked to resample its position embedding."""
    can = "interpolate_pos_encoding" in inspect.signature(tower.forward).parameters
    size = getattr(tower.config, "image_size", shape)
    return can and (tuple(size) if isinstance(size, list | tuple) else (size, size)) != shape


class TransformersBackbone(HeadedBackbone):
    def __init__(self, card: ModelCard, state: State | None, drop_path: float | None = None) -> None:
        self.card, self.body = card.model_copy(update={"anchored": False}), _tower(card, state, drop_path)
        self.net = _Net(self.body, card.preprocessing.shape, card.backbone_args["projection"]).eval()
        if state is not None and self.net.projection:
            load_strictly(self.net.projection, under(PROJECTION, state))
        if card.anchored:
            self.anchor(warm_start=True)
            for place, name in enumerate(self.stems() if state else ()):
                self.body.get_submodule(name).weight.data.copy_(under(_STEM, state or {})[str(place)])
        self.add_classifier(state)

    def projected(self, features: Tensor) -> Tensor:
        return self.net.projection(features) if self.net.projection else super().projected(features)

    def whole_pass(self, x: Tensor, places: Sequence[int] = ()) -> tuple[Tensor, Pools, list[Pools]]:
        """CLIP's last hidden state has not been through its final norm, so a ViT's is taken as a layer."""
        output = self.net.run(x, output_hidden_states=self.is_vit or bool(places))
        last = self._layers_in(output, [self.depth - 1])[0] if self.is_vit else self.net.pools(output.last_hidden_state)
        return self.net.pooled(output), last, self._layers_in(output, places)

    @cached_property
    def trial(self) -> Any:
        """Its whole output for a dummy input."""
        return self.tried(lambda x: self.net.run(x, output_hidden_states=True), 1)

    @cached_property
    def depth(self) -> int:
        """Most models give the output of their stem first, which is no block or stage."""
        if not (states := self.trial.get("hidden_states")):
            return super().depth
        config = self.body.config
        stated = len(config.depths) if getattr(config, "depths", None) else getattr(config, "num_hidden_layers", None)
        return len(states) - 1 if stated == len(states) - 1 else len(states)

    @cached_property
    def is_vit(self) -> bool:  # type: ignore[override]
        shapes = {state.shape for state in self.trial.get("hidden_states") or ()}
        return shapes == {self.trial.last_hidden_state.shape} and self.trial.last_hidden_state.ndim == 3

    @cached_property
    def pools_class_token(self) -> bool:  # type: ignore[override]
        features, last, _ = self.tried(self.whole_pass, 1)
        return self.is_vit and last.cls is not None and torch.allclose(last.cls, features, atol=1e-4)

    def layers(self, x: Tensor, places: Sequence[int]) -> list[Pools]:
        return self._layers_in(self.net.run(x, output_hidden_states=True), places)

    def _layers_in(self, output: Any, places: Sequence[int]) -> list[Pools]:
        """A ViT's go through its final norm, as in DINO's linear probe."""
        states = [output.hidden_states[place - self.depth] for place in places]
        norms = [getattr(self.body, name) for name in _FINAL_NORMS if self.is_vit and hasattr(self.body, name)]
        for norm in filter(None, norms[:1]):
            states = [state if self._is_normed(state, output) else norm(state) for state in states]
        return [self.net.pools(state) for state in states]

    def _is_normed(self, state: Tensor, output: Any) -> bool:
        """Some models put their result, after the norm, in the place of the last block's output."""
        return state is output.last_hidden_state and self._result_is_normed

    @cached_property
    def _result_is_normed(self) -> bool:
        results: list[Tensor] = []
        norm = next(getattr(self.body, name) for name in _FINAL_NORMS if hasattr(self.body, name))
        with norm.register_forward_hook(lambda _, __, result: results.append(result)):
            last = self.tried(self.net.run, 1).last_hidden_state
        return any(result is last for result in results)

    def stems(self) -> list[str]:
        """A later transformers may have renamed the one that was found."""
        if not set(self.card.stem) <= dict(self.body.named_modules()).keys():
            self.card = self.card.model_copy(update={"stem": self.first_layer()})
        return self.card.stem

    def anchor(self, *, warm_start: bool) -> None:
        super().anchor(warm_start=warm_start)
        for module in self.body.modules():  # Many check their input against it.
            if vars(module).get("num_channels") == 3:
                module.num_channels = 6

    def prepare_training(self, *, checkpointing: bool, layer_decay: bool) -> None:
        if layer_decay and not any(re.match(_BLOCKS, name) for name, _ in self.net.named_parameters()):
            raise UserError(f"layer_decay needs numbered blocks, and {self.card.backbone} has none")
        self.freeze_idle_weights()
        if checkpointing:
            if not self.body.supports_gradient_checkpointing:
                raise UserError(f"{self.card.backbone} does not support gradient_checkpointing")
            renamed = getattr(self.body, "activation_checkpointing_enable", None)  # transformers 6 has only this.
            (renamed or self.body.gradient_checkpointing_enable)({"use_reentrant": False})

    def stored(self, state: State) -> State:
        """transformers is handed a stem for 3 channels, so an anchored one is kept apart."""
        tower, rest = under(BODY, state), {key: value for key, value in state.items() if not key.startswith(BODY)}
        for place, name in enumerate(self.stems() if self.card.anchored else ()):
            rest[f"{_STEM}{place}"] = wide = tower[f"{name}.weight"]
            tower[f"{name}.weight"] = wide.chunk(2, 1)[0]
        return {BODY + key: value for key, value in published(self.body, tower).items()} | rest
