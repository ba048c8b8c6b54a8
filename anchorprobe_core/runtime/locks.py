"""Locks between jobs. Whoever has to wait says so, and for whom."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from anchorprobe_core.runtime.terminal import say
from anchorprobe_core.storage.atomic import sweep_up

_QUIET_SECONDS = 2.0


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only writer in `folder`, waiting for any other job, and sweep up after killed writers."""
    # Beside the folder, so that the holder may delete the folder.
    lock, note = (folder.parent / ".locks" / name for name in (folder.name, f"{folder.name}.holder"))
    lock.parent.mkdir(parents=True, exist_ok=True)
    guard = FileLock(lock)
    try:
        held = guard.acquire(_QUIET_SECONDS)
    except Timeout:
        say(f"waiting for {_holder(note)}, which is writing in {folder}")
        held = guard.acquire()
    with held:
        with suppress(OSError):
            note.write_text(_this_process())
        try:
            sweep_up(folder)
            yield
        finally:
            note.unlink(missing_ok=True)


def _this_process() -> str:
    job = f"SLURM job {os.environ['SLURM_JOB_ID']}, " if "SLURM_JOB_ID" in os.environ else ""
    return f"process {os.getpid()} on {socket.gethostname()} ({job}since {datetime.now():%Y-%m-%d %H:%M})"


def _holder(note: Path) -> str:
    with suppress(OSError):
        if name := note.read_text(errors="replace"):
            return name
    return "another job"
