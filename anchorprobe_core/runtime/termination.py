"""Noting SIGTERM, so that a process can stop at a point of its own choosing."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from anchorprobe_core.runtime.ranks import is_rank

_received = _repeats = False


def asked_to_stop() -> bool:
    """Whether SIGTERM has come inside `deferred_termination`."""
    return _received


def expect_repeats() -> None:
    """For a process that is signalled until it has ended its work."""
    global _repeats
    _repeats = True


def obituary(who: str, status: int, setting: str) -> str:
    """Why a process is gone. A lower `setting` would make fewer like it."""
    if status >= 0:
        return f"{who} ended with status {status}"
    name = signal.Signals(-status).name
    lacks = {"SIGKILL": "memory", "SIGBUS": "shared memory"}.get(name)
    advice = f", as when {lacks} runs out; try fewer {setting}" if lacks else ""
    return f"{who} was killed by {name}{advice}"


def _note(*_: object) -> None:
    # No lock, so no threading.Event: a rank is signalled by both the scheduler and its launcher,
    # and the second handler may run inside the first.
    global _received
    _received = True


@contextmanager
def deferred_termination() -> Iterator[None]:
    """Inside, SIGTERM is only noted. Off the main thread, this does nothing."""
    global _received
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, _note)
    try:
        yield
    finally:
        # A rank or job that is already leaving must outlast its second signal, to say where it saved.
        if not (_received and (is_rank() or _repeats)):
            signal.signal(signal.SIGTERM, previous)
            _received = False
