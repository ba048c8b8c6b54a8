"""Joining the processes of a launch, and the little that they say to each other."""

import gc
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TypeVar, cast

import torch
import torch.distributed as dist
import torch.distributed.nn.functional  # Imported after joining, its default arguments would keep the group alive.
from accelerate import Accelerator, InitProcessGroupKwargs, PartialState
from accelerate.utils import broadcast_object_list

from anchorprobe_core.errors import SharedError, UserError
from anchorprobe_core.runtime.devices import TO_CHOOSE_THE_CPU, chosen_device, why_no_gpu
from anchorprobe_core.runtime.locks import locked
from anchorprobe_core.runtime.pace import on_the_clock
from anchorprobe_core.runtime.ranks import is_main, is_switched_on, place, world_size

T = TypeVar("T")
_LONGEST_WAIT = timedelta(days=14)
"""A backend cannot tell a hang from a wait for another job's pretraining, so timing out is left to the watchdog."""
_SHARDING = {
    "ACCELERATE_USE_FSDP": "FSDP",
    "ACCELERATE_USE_DEEPSPEED": "DeepSpeed",
    "ACCELERATE_USE_MEGATRON_LM": "Megatron-LM",
}
"""Under these, a checkpoint would hold one process's part of the weights."""


def join() -> Accelerator:
    """An accelerator that spans every process of this launch."""
    for variable, name in _SHARDING.items():
        if is_switched_on(variable):
            raise UserError(
                f"accelerate is set up for {name}, but each process must hold a whole model; use --multi_gpu"
            )
    os.environ.update(place())
    # The other machines would use NCCL, and wait for this one for ever.
    if int(place().get("LOCAL_WORLD_SIZE", world_size())) < world_size() and (cause := why_no_gpu()):
        raise UserError(f"on {socket.gethostname()}, {cause}. To run on the CPUs of all machines, {TO_CHOOSE_THE_CPU}")
    device = chosen_device()
    handlers = [InitProcessGroupKwargs(backend=device.backend, timeout=_LONGEST_WAIT)] if world_size() > 1 else []
    with on_the_clock():
        # Without `cpu=True`, ranks that torchrun starts on a CPU would each work alone.
        accelerator = Accelerator(
            cpu=not device.is_gpu, mixed_precision="no", dynamo_backend="no", kwargs_handlers=handlers
        )
    if accelerator.num_processes != world_size():
        raise UserError(
            f"WORLD_SIZE is {world_size()}, but {accelerator.num_processes} process(es) joined; "
            "start them with --processes, torchrun or accelerate launch"
        )
    return accelerator


def leave() -> None:
    """Stop the backend's threads. One that still holds a tensor when Python shuts down aborts the process."""
    if dist.is_initialized():
        gc.collect()  # A wrapped model that awaits collection would keep the group alive.
        dist.destroy_process_group()


def wait_for_the_others() -> None:
    """A barrier that sleeps. NCCL's own keeps a core busy, which the main process may need for hours."""
    if world_size() == 1:
        return
    with on_the_clock():
        arrival, pause = dist.all_reduce(torch.zeros(1, device=PartialState().device), async_op=True), 0.001
        while not arrival.is_completed():
            time.sleep(pause := min(1.5 * pause, 0.1))
        arrival.wait()


def decided_by_main(decide: Callable[[], T]) -> T:
    """Run `decide` in the main process, and give every process its answer, or its `UserError`."""
    answer, refusal = None, None
    try:
        answer = decide() if is_main() else None
    except UserError as error:
        refusal = error
    wait_for_the_others()
    with on_the_clock():
        answer, message = broadcast_object_list([answer, refusal and str(refusal)])
    if message is not None:
        raise SharedError(message) from refusal
    return cast(T, answer)


@contextmanager
def locked_together(*folders: Path) -> Iterator[None]:
    """Hold the locks on `folders` on behalf of all processes, until all have left."""
    with ExitStack() as locks:
        for folder in sorted(folders) if is_main() else ():  # One order, so no deadlock.
            locks.enter_context(locked(folder))
        wait_for_the_others()
        yield
        wait_for_the_others()
