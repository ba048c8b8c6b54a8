"""Joining the processes of a launch, and the little that they say to each other."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TypeVar, cast

import torch
import torch.distributed as dist
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.utils import broadcast_object_list

from anchorprobe_core.errors import SharedError, UserError
from anchorprobe_core.runtime.ranks import is_main, world_size
from anchorprobe_core.storage.atomic import locked

T = TypeVar("T")
_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def uses_gpu() -> bool:
    return os.environ.get("ACCELERATE_USE_CPU", "").lower() not in ("1", "true") and torch.cuda.is_available()


def chosen_device(name: str = "auto") -> torch.device:
    return torch.device(("cuda" if uses_gpu() else "cpu") if name == "auto" else name)


def join(**options: object) -> Accelerator:
    """An accelerator that spans every process of this launch."""
    # Without `cpu=True`, ranks that torchrun starts on a CPU would each work alone.
    # The long timeout is for ranks that wait while the main one waits for another job's lock.
    group = InitProcessGroupKwargs(backend="nccl" if uses_gpu() else "gloo", timeout=timedelta(hours=24))
    handlers = [group] if world_size() > 1 else []
    accelerator = Accelerator(cpu=not uses_gpu(), mixed_precision="no", kwargs_handlers=handlers, **options)
    if accelerator.num_processes != world_size():
        raise UserError(
            f"WORLD_SIZE is {world_size()}, but {accelerator.num_processes} process(es) joined; "
            "start them with --processes, torchrun or accelerate launch"
        )
    return accelerator


def leave() -> None:
    """Stop gloo's threads. One that is still letting go of a tensor when Python shuts down aborts the process."""
    if dist.is_initialized() and dist.get_backend() == "gloo":
        gc.collect()  # A wrapped model that awaits collection would keep the group alive.
        dist.destroy_process_group()


def decided_by_main(decide: Callable[[], T]) -> T:
    """Run `decide` in the main process, and give every process its answer, or its `UserError`."""
    if world_size() > 1 and not dist.is_initialized():
        join()
    answer, refusal = None, None
    try:
        answer = decide() if is_main() else None
    except UserError as error:
        refusal = error
    answer, message = broadcast_object_list([answer, refusal and str(refusal)])
    if message is not None:
        raise SharedError(message) from refusal
    return cast(T, answer)


@contextmanager
def locked_together(accelerator: Accelerator, *folders: Path) -> Iterator[None]:
    """Hold the locks on `folders` on behalf of all processes, until all have left."""
    with ExitStack() as locks:
        for folder in sorted(folders) if accelerator.is_main_process else ():  # One order, so no deadlock.
            locks.enter_context(locked(folder))
        accelerator.wait_for_everyone()
        yield
        accelerator.wait_for_everyone()


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Mixed precision for one block. Accelerate's own is fixed for the life of a process; arms may differ."""
    return torch.autocast(device.type, _DTYPES.get(precision), enabled=precision in _DTYPES)


@contextmanager
def without_tf32() -> Iterator[None]:
    """Full fp32 on a GPU. cuDNN allows TF32 by default, whose rounding is far above the 1e-5 that we promise."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    # cuDNN's older flag, because torch.compile reads it and raises if only the newer one has been set.
    before = matmul.fp32_precision, cudnn.allow_tf32
    matmul.fp32_precision, cudnn.allow_tf32 = "ieee", False
    try:
        yield
    finally:
        matmul.fp32_precision, cudnn.allow_tf32 = before
