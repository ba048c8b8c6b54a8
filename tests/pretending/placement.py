"""Where each tensor is said to be, and the operations that a real GPU would refuse.

Values stay in the CPU's memory. The mark is on the storage, so that views and parameters have it too.
"""

import torch
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
MAY_MIX = {"copy_", "__set__", "expand_as", "view_as", "_has_compatible_shallow_copy_type", "__deepcopy__"}
TAKE_INDICES_FROM_THE_HOST = {"__getitem__", "__setitem__", "index_put_", "index_put"}
WAIT = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero", "equal", "allclose"}
COLLECTIVES = {"all_reduce", "all_gather"}


def is_marked(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.layout == torch.strided and getattr(tensor.untyped_storage(), "on_pretend_gpu", False)


def tensors_in(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


class Placement(TorchFunctionMode):
    """`calls` counts the operations on the GPU. With `forbids_waits`, reading a value back from it raises."""

    def __init__(self, kind):
        self.device, self.calls, self.forbids_waits, self.has_nccl = torch.device(kind, 0), 0, False, False

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__" and (asked := getattr(func.__self__, "__name__", "")) in self._answers():
            return self._answers()[asked] if is_marked(args[0]) else func(*args)
        if name in ("to", "cuda", "cpu", "type_as") and isinstance(args[0], torch.Tensor):
            return self._move(name, args[0], args[1:], kwargs)
        if name in ("_parse_to", "device"):
            return func(*args, **kwargs)
        if kwargs.get("device") is not None:
            return self._create(func, name, args, kwargs)
        given = list(tensors_in([*args, *kwargs.values()]))
        if not any(map(is_marked, given)):
            if name in COLLECTIVES and self.has_nccl:
                raise RuntimeError(f"{name}: NCCL takes tensors on {self.device}, and none on the cpu")
            return args[0].clone() if name == "pin_memory" else func(*args, **kwargs)
        self._check(name, given, args, kwargs)
        result = func(*args, **kwargs)
        if name not in MAY_MIX - {"__deepcopy__"}:
            for tensor in tensors_in([result]):
                if not any(tensor is one for one in given):
                    self._mark(tensor)
        return result

    def _answers(self):
        kind = self.device.type
        return {"device": self.device, "is_cpu": False, "is_cuda": kind == "cuda", "is_mps": kind == "mps"}

    def _is_ours(self, device):
        device = torch.device(self.device.type, device) if isinstance(device, int) else torch.device(device)
        if device.type == self.device.type and device.index not in (None, self.device.index):
            raise RuntimeError(f"a tensor is put on {device} by the process of {self.device}")
        return device.type == self.device.type

    def _mark(self, tensor):
        if tensor.dtype == torch.float64 and self.device.type == "mps":
            raise TypeError("Cannot convert a tensor on mps:0 to float64, which the MPS framework does not support")
        if tensor.layout == torch.strided and tensor.device == CPU:
            tensor.untyped_storage().on_pretend_gpu = True
        return tensor

    def _create(self, func, name, args, kwargs):
        if is_far := self._is_ours(kwargs["device"]):
            kwargs["device"] = CPU
            self._check(name, [], args, kwargs)
        made = func(*args, **kwargs)
        if not isinstance(made, torch.Tensor) or is_marked(made) == is_far:
            return made
        copy = made.detach().clone().requires_grad_() if made.is_leaf and made.requires_grad else made.clone()
        return self._mark(copy) if is_far else copy

    def _move(self, name, tensor, args, kwargs):
        if tensor.is_meta:
            return getattr(tensor, name)(*args, **kwargs)
        copy, was_far, dtype, layout, is_unawaited = kwargs.pop("copy", False), is_marked(tensor), None, None, False
        if name == "type_as" or (args and isinstance(args[0], torch.Tensor)):
            is_far, dtype = is_marked(args[0]), args[0].dtype
        else:
            device = name
            if name == "to":
                device, dtype, is_unawaited, layout = torch._C._nn._parse_to(*args, **kwargs)
            is_far = was_far if device is None else self._is_ours(device)
            if not is_far and device is not None and torch.device(device) != CPU:
                return tensor.to(device)
        if is_unawaited and is_far != was_far and self.device.type == "mps":
            raise RuntimeError("a copy between the cpu and mps:0 that is not waited for may read freed memory")
        if was_far and not is_far:
            self._wait(name)
        moved = tensor.to(CPU, dtype, copy=copy or is_far != was_far, memory_format=layout or torch.preserve_format)
        return self._mark(moved) if is_far else moved

    def _wait(self, name):
        if self.forbids_waits:
            raise RuntimeError(f"{name} waits for {self.device}")

    def _check(self, name, tensors, args, kwargs):
        self.calls += 1
        if torch.utils.data.get_worker_info():
            raise RuntimeError(f"a loader worker uses {self.device}")
        if name in ("numpy", "__array__", "pin_memory"):
            raise TypeError(f"{name}() of a tensor on {self.device}; copy it to the cpu first")
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"{name}: a generator of the cpu cannot draw on {self.device}")
        if name in WAIT:
            self._wait(name)
        if name.startswith("_fused_") and isinstance(args[0], list):
            require_one_layout(name, args)
        if name in MAY_MIX or (name in TAKE_INDICES_FROM_THE_HOST and is_marked(args[0])):
            return
        if any(tensor.ndim and not is_marked(tensor) for tensor in tensors):
            raise RuntimeError(f"{name}: expected all tensors on one device, but found {self.device} and cpu")


def require_one_layout(name, groups):
    """A fused optimiser pairs weights, gradients and state by address."""
    for first, *rest in zip(*(group for group in groups if len(group)), strict=True):
        axes = [axis for axis, length in enumerate(first.shape) if length > 1]
        if any(one.stride(axis) != first.stride(axis) for one in rest if one.shape == first.shape for axis in axes):
            raise RuntimeError(f"{name}: weights, gradients and state must have one layout")
