"""The precision of one block of work."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from anchorprobe_core.runtime.devices import Device

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_PRODUCTS = {getattr(torch.ops.aten, name).default for name in ("convolution", "addmm", "mm", "bmm", "baddbmm")}


def autocast(device: Device, precision: str) -> torch.autocast:
    """Accelerate's own mixed precision is fixed for the life of a process, and arms may differ."""
    return torch.autocast(device.place.type, _DTYPES.get(precision), enabled=precision in _DTYPES)


@contextmanager
def inferring(device: Device, precision: str) -> Iterator[None]:
    """As `autocast`, for passes without gradients, and not slow on a processor that lacks the precision."""
    is_emulated = precision in _DTYPES and not device.computes_in(precision)
    with autocast(device, precision), _InFloat32() if is_emulated else nullcontext():
        yield


class _InFloat32(TorchDispatchMode):
    """Products of 16-bit numbers, summed in 32 bits and rounded, as on a GPU. torch's own are 7 to 25x slower."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _PRODUCTS or args[0].dtype not in _DTYPES.values():
            return func(*args, **kwargs or {})
        wide = (one.float() if isinstance(one, Tensor) else one for one in args)
        return func(*wide, **kwargs or {}).to(args[0].dtype)


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """On a GPU. cuDNN allows it by default, though its rounding is far above the 1e-4 that we promise for fp32.

    torch has older switches and newer ones, and reading either raises while they disagree, as it would inside
    torch.compile. So both are set, whichever the caller has used.
    """
    backends: Any = torch.backends
    matmul, cudnn, on_cpu = backends.cuda.matmul, backends.cudnn, backends.mkldnn.matmul
    newer = [matmul, cudnn.conv, cudnn.rnn, on_cpu]
    before = [switch.fp32_precision for switch in newer]
    matmul.fp32_precision = on_cpu.fp32_precision = "ieee"  # Now the older one can be read.
    older = torch.get_float32_matmul_precision()
    matmul.allow_tf32 = cudnn.allow_tf32 = allowed
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32" if allowed else "ieee"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        cudnn.allow_tf32 = before[1] == "tf32"
        for switch, value in zip(newer, before, strict=True):
            switch.fp32_precision = value
