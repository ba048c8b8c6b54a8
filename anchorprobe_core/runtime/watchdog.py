"""Noticing that no rank of a launch gets anywhere, and finding out where each is stuck.

The ranks add their progress to one counter in the launch's store, so one that is busy keeps all who wait for it alive.
"""

import os
import socket
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import torch.distributed as dist

from anchorprobe_core.errors import listing
from anchorprobe_core.runtime.pace import TIMEOUT_VARIABLE, has_progressed, timeout
from anchorprobe_core.runtime.ranks import rank, world_size

_OURS = ("anchorprobe", "anchorprobe_core", "pretrain", "feature_cache")


@contextmanager
def watched(give_up: Callable[[str], None]) -> Iterator[None]:
    """`give_up` is called with the cause, from another thread, and must end the process: its own is past help."""
    dog = _Watchdog(give_up)
    # Two threads, since the one that talks to the store blocks if the store's machine is the one that hangs.
    threads = [threading.Thread(target=job, daemon=True) for job in (dog.listen, dog.keep_time)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        dog.dismissed.set()
        for thread in threads:
            thread.join(5)


class _Watchdog:
    def __init__(self, give_up: Callable[[str], None]) -> None:
        self.dismissed = threading.Event()
        self._give_up, self._worker, self._limit = give_up, threading.get_ident(), timeout()
        self._tick = min(5.0, self._limit / 10)
        self._master = os.environ.get("MASTER_ADDR", ""), int(os.environ.get("MASTER_PORT", 0))
        self._own = self._shared = 0
        """Counts of progress: this rank's, and that of all."""
        self._idle = 0.0
        self._places: dict[int, list[str]] = {}
        """The host and the doings of each rank that has answered in this lull."""

    def keep_time(self) -> None:
        """It counts ticks and not the clock's time, so that a job that was suspended whole goes on."""
        seen = (0, 0)
        while not self.dismissed.wait(self._tick):
            self._own += has_progressed()
            self._idle += self._tick
            if seen != (self._own, self._shared):
                seen, self._idle, self._places = (self._own, self._shared), 0.0, {}
            if self._idle >= self._limit:
                return self._give_up(self._cause())
        return None

    def listen(self) -> None:
        with suppress(RuntimeError):  # The store is gone, which `keep_time` comes to report.
            client = dist.TCPStore(*self._master, timeout=timedelta(days=1))
            store, told = dist.PrefixStore(f"anchorprobe-{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", client), 0
            while not self.dismissed.wait(self._tick):
                news, told = self._own - told, self._own
                self._shared = store.add("progress", news)
                if self._idle >= self._limit / 2:
                    keys = [f"{self._shared}-{other}" for other in range(world_size())]
                    store.set(keys[rank()], f"{socket.gethostname()} {self._doing()}")
                    answered = {other: key for other, key in enumerate(keys) if store.check([key])}
                    self._places = {other: store.get(key).decode().split(" ", 1) for other, key in answered.items()}

    def _doing(self) -> str:
        for frame, line in traceback.walk_stack(sys._current_frames()[self._worker]):
            module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
            if function in ("join", "wait_for_the_others") and module.endswith("runtime.processes"):
                return "waiting for the others"
            if module.partition(".")[0] in _OURS:
                return f"in {module}.{function}, line {line}"
        return "elsewhere"

    def _cause(self) -> str:
        places, groups = self._places, defaultdict(list)
        for other, (host, doing) in places.items():
            groups[doing].append(f"{other} ({host})")
        causes = [f"rank {listing(names, 4)}: {doing}" for doing, names in groups.items()]
        if not places:
            causes = [f"rank 0 or its launcher does not answer at {self._master[0]}:{self._master[1]}"]
        elif silent := [other for other in range(world_size()) if other not in places]:
            causes.insert(0, f"rank {listing(silent)}: no answer, so frozen, lost or never started")
        return (
            f"no process has made progress for {self._limit:g} s. {'; '.join(causes)}. "
            f"The same command resumes; if a step really takes so long, raise {TIMEOUT_VARIABLE}"
        )
