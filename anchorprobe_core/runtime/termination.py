"""Noting SIGTERM, so that a process can stop at a point of its own choosing."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from anchorprobe_core.runtime.ranks import is_rank


@contextmanager
def deferred_termination() -> Iterator[Callable[[], bool]]:
    """Yield a function that says whether SIGTERM has come. Off the main thread, it never does."""
    received = False

    def note(*_: object) -> None:
        # No lock, so no threading.Event: a rank is signalled by both the scheduler and its launcher,
        # and the second handler may run inside the first.
        nonlocal received
        received = True

    in_main = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, note) if in_main else None
    try:
        yield lambda: received
    finally:
        # A rank that is already leaving must outlast its second signal, to say where it saved.
        if in_main and not (received and is_rank()):
            signal.signal(signal.SIGTERM, previous)
