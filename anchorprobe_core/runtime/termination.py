"""Noting SIGTERM, so that a process can stop at a point of its own choosing."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from anchorprobe_core.runtime.ranks import is_rank

_received = False


def asked_to_stop() -> bool:
    """Whether SIGTERM has come inside `deferred_termination`."""
    return _received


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
        # A rank that is already leaving must outlast its second signal, to say where it saved.
        if not (_received and is_rank()):
            signal.signal(signal.SIGTERM, previous)
            _received = False
