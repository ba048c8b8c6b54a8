"""What a module computes, as the operations of one pass.

That covers every file, setting and library that has a say, and no comment. It does not cover a branch that this pass
does not take, which `code` does.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.hashes import hash_bytes, hash_json

_PLAIN = (bool, int, float, complex, str, type(None), torch.dtype, torch.layout, torch.memory_format)


def tensor_hash(tensor: Tensor) -> str:
    values = tensor.detach().cpu().to_dense().clone(memory_format=torch.contiguous_format).view(-1)
    return hash_bytes(f"{tensor.dtype}{tuple(tensor.shape)}".encode(), values.view(torch.uint8).numpy().data)


def trace_hash(module: nn.Module, x: Tensor) -> str:
    """Weights count by their names, and any other tensor that the pass has not computed by its values."""
    named = {key: value for key, value in module.state_dict(keep_vars=True).items() if isinstance(value, Tensor)}
    with _Recorder(named | {"": x}) as recorder:
        output = module(x)
    return hash_json([recorder.steps, recorder.described(output)])


class _Recorder(TorchDispatchMode):
    def __init__(self, named: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.steps: list[object] = []
        self._names = WeakIdKeyDictionary({tensor: name for name, tensor in named.items()})

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        self.steps.append([str(operation), self.described([args, sorted((kwargs or {}).items())])])
        result = operation(*args, **kwargs or {})
        for place, tensor in enumerate(tree_leaves(result)):
            if isinstance(tensor, Tensor):
                self._names[tensor] = [len(self.steps), place]
        return result

    def described(self, value: Any) -> object:
        if isinstance(value, nn.Parameter) and value not in self._names:
            raise UserError(
                f"its pass uses a weight {list(value.shape)} that is not in its state dict, which loading and training "
                "would miss. Register every layer; and if a lambda or a hook refers to a module that exists already, "
                "have the factory build a new one"
            )
        if isinstance(value, Tensor):
            return self._names[value] if value in self._names else tensor_hash(value)
        if isinstance(value, list | tuple):
            return [self.described(inner) for inner in value]
        return repr(value) if isinstance(value, _PLAIN) else type(value).__name__
