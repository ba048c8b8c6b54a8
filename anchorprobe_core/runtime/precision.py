"""The precision of one block of work."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from anchorprobe_core.runtime.devices import Device

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def autocast(device: Device, precision: str) -> torch.autocast:
    """Accelerate's own mixed precision is fixed for the life of a process, and arms may differ."""
    return torch.autocast(device.place.type, _DTYPES.get(precision), enabled=precision in _DTYPES)


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """On a GPU. cuDNN allows it by default, though its rounding is far above the 1e-5 that we promise for fp32.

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
