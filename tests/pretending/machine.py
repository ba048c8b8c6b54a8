"""Making torch and Accelerate believe in the GPU.

Not pretended: a GPU's kernels, rounding, speed and memory; streams; torch.compile; FAISS's GPU.
gloo stands in for NCCL.
"""

import os
import warnings
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from tests.pretending.placement import Placement, is_marked

MEMORY = 16 << 30
_active = []


def placement():
    """Of the pretend GPU that is there now, if any."""
    return _active[-1] if _active else None


def answering(answer):
    return lambda *_, **__: answer


@contextmanager
def pretend(kind, bf16=True):
    """`kind` is cuda or mps. CUDA has as many GPUs as CUDA_VISIBLE_DEVICES names, or else one."""
    mode, autocast, group = Placement(kind), torch.autocast.__init__, torch._C._group_tensors_by_device_and_dtype

    def autocast_on_the_cpu(self, device_type, *args, **kwargs):
        autocast(self, "cpu" if device_type == kind else device_type, *args, **kwargs)

    def grouped(lists, with_indices=False):
        """The original reads the real device, in C++."""
        is_far = is_marked(next(tensor for tensor in lists[0] if tensor is not None))
        groups = group(lists, with_indices).items()
        return {(mode.device if is_far else device, dtype): part for (device, dtype), part in groups}

    changes = [
        (torch.autocast, {"__init__": autocast_on_the_cpu}),
        (torch._C, {"_group_tensors_by_device_and_dtype": grouped}),
        (torch, {"compile": lambda model, **_: model}),
        (torch.accelerator, {"current_stream": answering(SimpleNamespace(is_capturing=answering(False)))}),
        # The loader's pinning thread would ask the driver, and a mode does not reach other threads.
        (torch.accelerator, {"is_available": answering(False), "current_accelerator": answering(torch.device(kind))}),
        *(_cuda(mode, bf16) if kind == "cuda" else _mps()),
    ]
    with ExitStack() as stack:
        for owner, attributes in changes:
            stack.enter_context(patch.multiple(owner, **attributes))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "'pin_memory' argument")
        # oneDNN's backward pass goes wrong for convolutions as tiny as the tests', and a GPU has no oneDNN.
        stack.callback(setattr, torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)
        torch.backends.mkldnn.enabled = False
        _active.append(mode)
        stack.callback(_active.pop)
        yield stack.enter_context(mode)


def _cuda(mode, bf16):
    join, wrap = dist.init_process_group, DistributedDataParallel.__init__

    def set_device(device):
        mode.device = torch.device("cuda", getattr(device, "index", device) or 0)

    def join_over_gloo(backend, **options):
        mode.has_nccl = backend == "nccl"
        join("gloo", **options)

    def wrap_without_streams(self, module, device_ids=None, output_device=None, **options):
        assert device_ids in (None, [mode.device.index])
        with torch._C.DisableTorchFunction():
            wrap(self, module, **options)

    answers = {"is_available": True, "get_device_name": "Pretend GPU", "is_bf16_supported": bf16}
    answers |= {"get_device_capability": (9, 0), "get_arch_list": ["sm_90"]}
    answers |= {"get_device_properties": SimpleNamespace(total_memory=MEMORY)}
    answers |= dict.fromkeys(["_lazy_init", "synchronize", "manual_seed", "is_current_stream_capturing"])
    functions = {name: answering(answer) for name, answer in answers.items()} | {
        "device_count": lambda: len(os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")),
        "current_device": lambda: mode.device.index,
        "set_device": set_device,
        "set_sync_debug_mode": lambda level: setattr(mode, "forbids_waits", level == "error"),
    }
    yield torch.cuda, functions
    yield dist, {"init_process_group": join_over_gloo, "is_nccl_available": answering(True)}
    yield DistributedDataParallel, {"__init__": wrap_without_streams}


def _mps():
    yield torch.cuda, {"is_available": answering(False)}
    yield torch.backends.mps, {"is_available": answering(True), "is_built": answering(True)}
    yield torch.mps, dict.fromkeys(["manual_seed", "synchronize"], answering(None))
