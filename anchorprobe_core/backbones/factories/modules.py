"""The modules that a factory makes. Each is new, and the same every time."""

import copy
import json
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from anchorprobe_core.backbones.adapters.of_timm import preprocessing_of
from anchorprobe_core.backbones.backbone import dummy_input, running, tensors_of
from anchorprobe_core.backbones.factories.code import code_hash
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.backbones.factories.trace import tensor_hash, trace_hash
from anchorprobe_core.backbones.settings import InputSettings
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.hashes import hash_json

Arguments = Mapping[str, Any]


class Fingerprint(NamedTuple):
    """Of a factory's module."""

    preprocessing: Preprocessing
    trace: str
    code: str
    weights: str

    @property
    def computation(self) -> str:
        return hash_json([self.trace, self.code])


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """The caller's own draws go on as if this had not happened."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([]):
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def module_of(factory: Factory, arguments: Arguments, seed: int = 0) -> nn.Module:
    """In float32 and evaluation mode, on the CPU."""
    with factory.at_work():
        with _seeded(0):
            maker = factory.maker
        with _seeded(seed):
            made = maker if isinstance(maker, nn.Module) else maker(**arguments)
        if not isinstance(made, nn.Module):
            raise UserError(f"{factory.name} gives a {type(made).__name__}, and not a torch.nn.Module")
        while isinstance(made, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(made, "_orig_mod"):
            made = next(made.children())
        module = _copied(made)
        module.cpu().float().eval()
        return module


def _copied(module: nn.Module) -> nn.Module:
    """A factory may hand out the same module every time, and the user's own must stay as it is."""
    computed = (value for inner in module.modules() for value in vars(inner).values() if isinstance(value, Tensor))
    return copy.deepcopy(module, {id(value): value.detach().clone() for value in computed if not value.is_leaf})


def left_to_chance(factory: Factory, arguments: Arguments, seed: int = 1) -> dict[str, Tensor]:
    """The tensors that change with the seed, as they are at `seed`."""
    usual, other = (tensors_of(module_of(factory, arguments, one)) for one in (0, seed))
    return {key: value for key, value in other.items() if not torch.equal(value, usual[key])}


def fingerprint_of(factory: Factory, settings: InputSettings) -> Fingerprint:
    """Taken once in a study."""
    key = _key(settings.backbone_args, settings.preprocessing())
    if key not in factory.fingerprints:
        module = module_of(factory, settings.backbone_args)
        preprocessing = preprocessing_of(getattr(module, "pretrained_cfg", {}), settings)
        code, weights = code_hash(module), weights_hash_of(module)
        trace = _trace(factory, module, preprocessing.image_size)
        factory.fingerprints[key] = Fingerprint(preprocessing, trace, code, weights)
        factory.fingerprints[_key(settings.backbone_args, preprocessing.image_size)] = trace
    return factory.fingerprints[key]


def weights_hash_of(module: nn.Module) -> str:
    return hash_json({key: tensor_hash(value) for key, value in tensors_of(module).items()})


def require_unchanged(factory: Factory, arguments: Arguments, size: int) -> None:
    """Its code is read once, but it may read other files each time that it is called."""
    known = factory.fingerprints.get(_key(arguments, size))
    if known and known != _trace(factory, module_of(factory, arguments), size):
        raise changed(factory)


def changed(factory: Factory) -> UserError:
    return UserError(
        f"{factory.name} makes another module than when this run began. If a file that it reads has changed, run "
        "again; if it draws from a generator of its own, seed that"
    )


def _key(*facts: object) -> str:
    return json.dumps(facts, sort_keys=True)


def _trace(factory: Factory, module: nn.Module, size: int) -> str:
    with factory.at_work(), running(factory.name, size), _seeded(0), torch.no_grad():
        output = module(dummy_input(2, 3, size))  # It also fills any caches, which a later pass would find filled.
        if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != 2:
            found = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise UserError(
                f"the module of {factory.name} must take images [B, 3, H, W] to features [B, D], but gives {found} "
                "for 2 images; wrap it in one that pools"
            )
        return trace_hash(module, dummy_input(2, 3, size))
