"""The modules that a factory makes. Each is new, and the same every time."""

import copy
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from anchorprobe_core.backbones.backbone import tensors_of
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.hashes import hash_json

Arguments = Mapping[str, Any]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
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
    """In float32 and evaluation mode, on the CPU. Changing it leaves all that the user holds as it is."""
    with factory.at_work():
        module, key = _made(factory, arguments, seed), hash_json(arguments)
        if key not in factory.builds_anew:
            again = _made(factory, arguments, seed)
            factory.builds_anew[key] = _ids_in(module).isdisjoint(_ids_in(again))
        if factory.builds_anew[key]:  # A copy's lambdas and hooks would go on using the original.
            for tensor in chain(module.parameters(), module.buffers()):
                tensor.data = tensor.data.clone()
        else:
            module = _copied(module)
        module.cpu().float().eval()
        return module


def _made(factory: Factory, arguments: Arguments, seed: int) -> nn.Module:
    with seeded(0):
        maker = factory.maker
    with seeded(seed):
        made = maker if isinstance(maker, nn.Module) else maker(**arguments)
    if not isinstance(made, nn.Module):
        raise UserError(f"{factory.name} gives a {type(made).__name__}, and not a torch.nn.Module")
    if any(map(nn.parameter.is_lazy, chain(made.parameters(), made.buffers()))):
        raise UserError(f"{factory.name} has lazy layers with no weights yet; pass a batch through it first")
    while isinstance(made, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(made, "_orig_mod"):
        made = next(made.children())
    return made


def _ids_in(module: nn.Module) -> set[int]:
    return set(map(id, chain(module.modules(), module.parameters(), module.buffers())))


@torch.no_grad()  # TorchScript would otherwise tie the copy to the original by gradients.
def _copied(module: nn.Module) -> nn.Module:
    computed = (value for inner in module.modules() for value in vars(inner).values() if isinstance(value, Tensor))
    return copy.deepcopy(module, {id(value): value.detach().clone() for value in computed if not value.is_leaf})


def left_to_chance(factory: Factory, arguments: Arguments, seed: int = 1) -> dict[str, Tensor]:
    """The tensors that change with the seed, as they are at `seed`."""
    usual, other = (tensors_of(module_of(factory, arguments, one)) for one in (0, seed))
    return {key: value for key, value in other.items() if not torch.equal(value, usual[key])}
