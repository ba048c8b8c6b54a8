"""Making batches in worker processes, in order."""

import os
import signal
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.ranks import cores


class _Batches(Dataset):
    def __init__(self, make: Callable[[Any], Any]) -> None:
        self.make = make

    def __getitem__(self, key: Any) -> Any:
        try:
            return self.make(key)
        except UserError as error:
            # Returned, because the loader would bury a raised message in a traceback.
            return UserError(str(error))


def _start_worker(_: int) -> None:
    # A scheduler signals every process of a job. Workers must last until their parent has saved.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _stop_workers(running: Any) -> None:
    # Left alone, a worker that is stuck would be sent SIGTERM at exit, ignore it, and be awaited for ever.
    if workers := getattr(running, "_workers", None):
        try:
            running._shutdown_workers()  # Raises if a worker dies meanwhile.
        finally:
            for worker in workers:
                worker.kill()


def default_workers(device: torch.device) -> int:
    share = cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(0, min(16, share - 1)) if device.type == "cuda" else min(4, share // 4)


def load_batches(
    make: Callable[[Any], Any], keys: Sequence[Any], device: torch.device, workers: int | None
) -> closing[Generator[Any, None, None]]:
    """A context that yields `make(key)` for each key, pinned for `device`, and stops its workers on exit."""
    count = min(default_workers(device), len(keys) // 2) if workers is None else workers

    def batches() -> Generator[Any, None, None]:
        loader = DataLoader(
            _Batches(make),
            batch_size=None,
            sampler=keys,
            num_workers=count,
            pin_memory=device.type == "cuda",
            worker_init_fn=_start_worker,
        )
        running = iter(loader)
        try:
            for batch in running:
                if isinstance(batch, UserError):
                    raise batch
                yield batch
        finally:
            _stop_workers(running)

    return closing(batches())
