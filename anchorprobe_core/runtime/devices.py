"""Which device and precision a process computes in, and why a GPU that is there may not be used."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from anchorprobe_core.errors import counted, first_line
from anchorprobe_core.runtime.ranks import cores

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def uses_gpu() -> bool:
    return not _wants_cpu() and torch.cuda.is_available() and _missing_kernels() is None


def gpu_count() -> int:
    return torch.cuda.device_count() if uses_gpu() else 0


def chosen_device(name: str = "auto") -> torch.device:
    return torch.device(("cuda" if uses_gpu() else "cpu") if name == "auto" else name)


def chosen_precision(name: str, device: torch.device) -> str:
    if name != "auto":
        return name
    return "bf16" if device.type == "cuda" and torch.cuda.is_bf16_supported(False) else "fp32"


def faster_than_fp32() -> str:
    """The 16-bit precision that this GPU has."""
    return "bf16" if torch.cuda.is_bf16_supported(False) else "fp16"


def described(processes: int) -> str:
    """What that many processes run on. Other machines are taken to be like this one."""
    device = f"{processes} x {torch.cuda.get_device_name()}" if uses_gpu() else f"the CPU ({counted(cores(), 'core')})"
    return f"{device}, in {counted(processes, 'process')}"


def why_no_gpu() -> str | None:
    """If this machine has a GPU that torch cannot use, and the user has not turned it off."""
    if _wants_cpu() or uses_gpu():
        return None
    if torch.cuda.is_available():
        return _missing_kernels()
    if not (gpu := _drivers_gpu()):
        return None
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA, so it cannot use the {gpu}; install a CUDA build"
    try:
        torch.cuda.init()
        cause = "it finds no device"
    except (RuntimeError, AssertionError) as error:
        cause = first_line(error)
    return f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, cannot use the {gpu}: {cause}"


def _wants_cpu() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return hidden or os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")


@cache
def _missing_kernels() -> str | None:
    major, minor = torch.cuda.get_device_capability(0)
    built_for = torch.cuda.get_arch_list()
    if torch.version.hip or any(f"sm_{major}{earlier}" in built_for for earlier in range(minor + 1)):
        return None
    try:  # Only now, since a try holds some of the GPU's memory for good, also in a process that only launches others.
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError:
        return (
            f"the {torch.cuda.get_device_name(0)} is sm_{major}{minor}, and torch {torch.__version__} has kernels for "
            f"{', '.join(built_for)}; install a build that supports it (for a V100, one for CUDA 12.6)"
        )
    return None


def _drivers_gpu() -> str | None:
    """The driver's own tool sees what torch cannot, but not the GPUs that a scheduler has withheld from this job."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return None
    name, _, version = answer.stdout.strip().partition("\n")[0].rpartition(", ")
    if answer.returncode == 0 and name:
        return f"{name} (driver {version})"
    return "GPU, whose driver and library versions differ" if "mismatch" in answer.stdout else None


def spare_narrow_convolutions(net: torch.nn.Module) -> None:
    """Before training on a CPU: give strided 1 x 1 convolutions of under 8 channels their input channels first.

    With AVX2, torch 2.14 corrupts memory in their backward pass if it comes channels last, as our images do.
    """
    for layer in net.modules():
        if not isinstance(layer, torch.nn.Conv2d):
            continue
        if layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.weight.shape[1] < 8:
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Mixed precision for one block. Accelerate's own is fixed for the life of a process; arms may differ."""
    return torch.autocast(device.type, _DTYPES.get(precision), enabled=precision in _DTYPES)


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """On a GPU. cuDNN allows it by default, though its rounding is far above the 1e-5 that we promise for fp32."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    # cuDNN's older flag, because torch.compile reads it and raises if only the newer one has been set.
    before = matmul.fp32_precision, cudnn.allow_tf32
    matmul.fp32_precision, cudnn.allow_tf32 = "tf32" if allowed else "ieee", allowed
    try:
        yield
    finally:
        matmul.fp32_precision, cudnn.allow_tf32 = before
