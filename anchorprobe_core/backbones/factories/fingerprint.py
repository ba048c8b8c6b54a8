"""What names a factory's work: its weights, and what it computes from them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from anchorprobe_core.backbones.adapters.of_timm import preprocessing_of
from anchorprobe_core.backbones.backbone import dummy_input, running, tensors_of
from anchorprobe_core.backbones.factories.code import code_hash
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.backbones.factories.modules import Arguments, module_of, seeded
from anchorprobe_core.backbones.factories.trace import tensor_hash, trace_hash
from anchorprobe_core.backbones.settings import InputSettings
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.hashes import hash_json


class Fingerprint(NamedTuple):
    preprocessing: Preprocessing
    computation: str
    weights: str


def fingerprint_of(factory: Factory, settings: InputSettings) -> Fingerprint:
    """Taken once in a study."""
    key = hash_json([settings.backbone_args, settings.preprocessing()])
    if key not in factory.fingerprints:
        module = module_of(factory, settings.backbone_args)
        preprocessing = preprocessing_of(getattr(module, "pretrained_cfg", {}), settings)
        shape, weights = preprocessing.shape, weights_hash_of(module)
        frozen = [name for name, weight in module.named_parameters() if not weight.requires_grad]
        with factory.at_work():
            code = code_hash(module)
        trace = factory.traces[hash_json([settings.backbone_args, shape])] = _trace(factory, module, shape)
        computation = hash_json([trace, code, frozen, _training_trace(factory, module, shape)])
        factory.fingerprints[key] = Fingerprint(preprocessing, computation, weights)
    found: Fingerprint = factory.fingerprints[key]
    return found._replace(computation=factory.known_as.get(found.computation, found.computation))


def weights_hash_of(module: nn.Module) -> str:
    return hash_json({key: tensor_hash(value) for key, value in tensors_of(module).items()})


def require_unchanged(factory: Factory, arguments: Arguments, shape: tuple[int, int]) -> None:
    """Its code is read once, but it may read other files each time that it is called."""
    known = factory.traces.get(hash_json([arguments, shape]))
    if known and known != _trace(factory, module_of(factory, arguments), shape):
        raise changed(factory)


def changed(factory: Factory) -> UserError:
    return UserError(
        f"{factory.name} makes another module than when this run began. If a file that it reads has changed, run "
        "again; if it draws from a generator of its own, seed that"
    )


def _trace(factory: Factory, module: nn.Module, shape: tuple[int, int]) -> str:
    with factory.at_work(), running(factory.name, shape[0]), seeded(0), torch.no_grad():
        output = module(dummy_input(2, 3, shape))  # It also fills any caches, which a later pass would find filled.
        if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != 2:
            found = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise UserError(
                f"the module of {factory.name} must take images [B, 3, H, W] to features [B, D], but gives {found} "
                "for 2 images; wrap it in one that pools"
            )
        return trace_hash(module, dummy_input(2, 3, shape))


def _training_trace(factory: Factory, module: nn.Module, shape: tuple[int, int]) -> str | None:
    """None if a pass in training mode fails, which matters only to training, or differs from the next one."""
    traces = set()
    with factory.at_work(), torch.no_grad():
        try:
            for _ in range(2):
                with seeded(0):
                    traces.add(trace_hash(module.train(), dummy_input(2, 3, shape)))
        except Exception:  # The user's code may raise anything.
            return None
    return traces.pop() if len(traces) == 1 else None
