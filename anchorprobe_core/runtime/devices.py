"""The kinds of device, what each can do, and which one a process takes. No other module asks for a device's type."""

import os
import subprocess
from functools import cache
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor

from anchorprobe_core.errors import UserError, counted, first_line
from anchorprobe_core.runtime.ranks import cores, is_switched_on, world_size
from anchorprobe_core.runtime.terminal import say

TO_CHOOSE_THE_CPU = "set ACCELERATE_USE_CPU=1"
_PCI_DEVICES = Path("/sys/bus/pci/devices")


class Device:
    """Where tensors are kept and computed. This class is the CPU, and each kind of GPU says how it differs."""

    is_gpu = False
    has_float64 = True
    pins_memory = False
    """Whether batches are page-locked, so that a copy to it need not be waited for."""
    takes_channels_last = True
    prefers_channels_last = False
    """For the weights of convolutions."""
    is_trusted = True
    """If not, a model's features on it are first compared with the CPU's."""

    def __init__(self, place: torch.device) -> None:
        self.place = place

    @property
    def name(self) -> str:
        return "the CPU"

    @property
    def backend(self) -> str:
        """Over which its processes talk."""
        return "gloo"

    @property
    def automatic_precision(self) -> str:
        return "fp32"

    @property
    def faster_precisions(self) -> tuple[str, ...]:
        """Those that are known to beat fp32 on it. The last has 16 bits."""
        return ()

    def gpus(self) -> tuple[str, ...]:
        """The names of the GPUs that can be dealt out to processes."""
        return ()

    def own_memory(self) -> int | None:
        """In bytes, of the smallest of `gpus`. None if it computes in the machine's memory."""
        return None

    def precision(self, asked: str) -> str:
        return self.automatic_precision if asked == "auto" else asked

    def computes_in(self, precision: str) -> bool:
        """Whether it has kernels of its own for bf16, or for fp16."""
        if self.is_gpu or not torch.backends.mkldnn.is_available():
            return self.is_gpu
        return getattr(torch.ops.mkldnn, f"_is_mkldnn_{precision}_supported")()

    def put(self, tensor: Tensor) -> Tensor:
        """`tensor`, on this device. MPS reads garbage if the source of a copy that is not waited for is freed."""
        return tensor.to(self.place, non_blocking=self.pins_memory)

    def seed(self, seed: int) -> None:
        """Its own generator. The CPU's is left to the caller."""
        if self.is_gpu:
            torch.get_device_module(self.place).manual_seed(seed)

    def wait(self) -> None:
        """Until it has done all that it was given."""
        torch.get_device_module(self.place).synchronize()

    def faiss_gpu(self) -> int | None:
        """Its number, if FAISS could search on it."""
        return None

    def described(self, processes: int) -> str:
        """What that many processes run on. Other machines are taken to be like this one."""
        where = f"{processes} x {self.name}" if self.is_gpu else f"the CPU ({counted(cores(), 'core')})"
        return f"{where}, in {counted(processes, 'process')}"


class Cuda(Device):
    """An NVIDIA GPU, or an AMD one under ROCm."""

    is_gpu = pins_memory = prefers_channels_last = True

    @property
    def name(self) -> str:
        return torch.cuda.get_device_name(self.place)

    @property
    def backend(self) -> str:
        return "nccl" if dist.is_nccl_available() else "gloo"

    @property
    def automatic_precision(self) -> str:
        return "bf16" if torch.cuda.is_bf16_supported(False) else "fp32"

    @property
    def faster_precisions(self) -> tuple[str, ...]:
        return ("tf32", "bf16") if torch.cuda.is_bf16_supported(False) else ("fp16",)  # The same GPUs have both.

    def gpus(self) -> tuple[str, ...]:
        named, count = os.environ.get("CUDA_VISIBLE_DEVICES"), torch.cuda.device_count()
        return tuple(named.split(",") if named else map(str, range(count)))[:count]

    def own_memory(self) -> int:
        return min(torch.cuda.get_device_properties(gpu).total_memory for gpu in range(torch.cuda.device_count()))

    def faiss_gpu(self) -> int:
        return torch.cuda.current_device() if self.place.index is None else self.place.index


class Mps(Device):
    """The GPU of an Apple processor. Some of its kernels are silently wrong unless tensors are contiguous."""

    is_gpu = True
    has_float64 = takes_channels_last = is_trusted = False

    @property
    def name(self) -> str:
        return "Apple GPU (MPS)"


CPU = Device(torch.device("cpu"))
KINDS: dict[str, type[Device]] = {"cpu": Device, "cuda": Cuda, "mps": Mps}


def device_at(place: torch.device) -> Device:
    return KINDS[place.type](place)


def chosen_device(name: str | torch.device = "auto", processes: int | None = None) -> Device:
    """`name` is torch's. `auto` is the best that all the `processes` of a launch can use; by default, of this one."""
    if name == "auto":
        if _wants_cpu():
            return CPU
        if _has_cuda():
            return Cuda(torch.device("cuda"))
        is_alone = (processes or world_size()) == 1  # No backend carries the tensors of MPS between processes.
        return Mps(torch.device("mps")) if is_alone and torch.backends.mps.is_available() else CPU
    kind, _, number = str(name).partition(":")
    if kind == "cpu":  # Without a question to CUDA, which a forked process may not ask.
        return CPU
    counts = {"cuda": torch.cuda.device_count() * _has_cuda(), "mps": torch.backends.mps.is_available()}
    if (number or "0") not in map(str, range(counts.get(kind, 0))):
        choices = ", ".join(["auto", "cpu", *(one for one, count in counts.items() if count)])
        raise UserError("; ".join(filter(None, [f'no device "{name}" here; the choices are {choices}', why_no_gpu()])))
    return device_at(torch.device(name))


def seeing_only(gpus: tuple[str, ...]) -> dict[str, str]:
    """The variables that give a new process these of `Device.gpus`."""
    return {"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if gpus else {}


def is_out_of_memory(error: RuntimeError) -> bool:
    words = ("can't allocate memory", "MPS backend out of memory")
    return isinstance(error, torch.OutOfMemoryError) or any(part in str(error) for part in words)


def why_no_gpu() -> str | None:
    """If this machine has an NVIDIA GPU that torch cannot use, and the user has not turned it off."""
    if _wants_cpu() or _has_cuda():
        return None
    if torch.cuda.is_available():
        return _missing_kernels()
    has_worked, line = _drivers_answer()
    if not has_worked:
        return f"NVIDIA's driver does not work (nvidia-smi: {line})" if _has_nvidia_card() else None
    if not line:
        return None
    gpu = "{} (driver {})".format(*line.rpartition(", ")[::2])
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA, so it cannot use the {gpu}; install a CUDA build"
    try:
        torch.cuda.init()
        cause = "it finds no device"
    except (RuntimeError, AssertionError) as error:
        cause = first_line(error)
    return f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, cannot use the {gpu}: {cause}"


def warn_of_unused_gpu() -> None:
    if cause := why_no_gpu():
        say(f"warning: a GPU is left unused: {cause}", any_rank=True)


def _has_cuda() -> bool:
    return torch.cuda.is_available() and _missing_kernels() is None


def _wants_cpu() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return hidden or is_switched_on("ACCELERATE_USE_CPU")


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


def _drivers_answer() -> tuple[bool, str]:
    """Whether the driver's own tool has worked, and its first line. It sees no GPU that a scheduler has withheld."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=20)
    except OSError:
        return True, ""
    except subprocess.TimeoutExpired:
        return False, "it does not answer"
    line = (answer.stdout or answer.stderr).strip().partition("\n")[0]
    return (True, "") if line.startswith("No devices were found") else (answer.returncode == 0, line)


def _has_nvidia_card() -> bool:
    """Nodes without one often have the driver's tool too, where it fails."""
    return any(vendor.read_text().strip() == "0x10de" for vendor in _PCI_DEVICES.glob("*/vendor"))
