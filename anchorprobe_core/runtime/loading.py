"""Making batches in worker processes, in order, whatever becomes of the workers."""

import multiprocessing
import pickle
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import islice
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset
from torch.utils.data._utils.signal_handling import _remove_worker_pids

from anchorprobe_core.errors import UserError, counted
from anchorprobe_core.runtime.devices import Device
from anchorprobe_core.runtime.pace import TIMEOUT_VARIABLE, note_step, timeout
from anchorprobe_core.runtime.ranks import own_cores, world_size
from anchorprobe_core.runtime.starting import exit_with_parent, fork_server_with, users_files_hidden
from anchorprobe_core.runtime.terminal import say, say_once
from anchorprobe_core.runtime.termination import asked_to_stop, obituary

MOST_WORKERS = 16
_TICK = 0.25
_TRIES = 3
_PATIENCE_WHEN_STOPPING = 4.0
"""Seconds. A scheduler often kills 30 s after its SIGTERM."""
_WATCHED_SECONDS = 20.0
Make = Callable[[Any], Any]


class StalledError(UserError):
    """A batch does not come."""


def default_workers(device: Device, launching: int = 1) -> int:
    share = own_cores(launching)
    return min(MOST_WORKERS, share - 1) if device.is_gpu else min(4, share // 4)


def cut(rows: range, size: int) -> list[range]:
    """Into runs of `size` rows. The last may be shorter."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def load_batches(
    make: Make, keys: Sequence[Any], device: Device, workers: int | None, setting: str = ""
) -> closing[Generator[Any, None, None]]:
    """A context that yields `make(key)` for each key, pinned for `device`, and stops its workers on exit.

    `make` must depend on its key alone: a batch that is overdue is made again. `setting` is the key of `workers`, which
    is named if a GPU is kept waiting.
    """
    count = min(default_workers(device), len(keys) // 2) if workers is None else workers

    def batches() -> Generator[Any, None, None]:
        if not count:
            yield from map(_checked, _loader(make, keys, device, 0))
            return
        done, tries, slowest = 0, 0, 0.0
        while done < len(keys):
            with closing(_Workers(_loader(make, keys[done:], device, count), 2**tries, slowest)) as team:
                for batch in islice(team.batches(), len(keys) - done):
                    yield _checked(batch)
                    done, tries = done + 1, 0
            if done < len(keys):
                tries, slowest = tries + 1, team.slowest
                fault = f"a loader worker gave no batch for {team.waited:.0f} s"
                # Only a process that is alone can stop without this batch.
                if tries == _TRIES or (asked_to_stop() and world_size() == 1):
                    raise StalledError(f"{fault}; if the data's file system is merely slow, raise {TIMEOUT_VARIABLE}")
                say(f"{fault}, so new ones are started", any_rank=True)
                note_step()

    return closing(_minding_waits(batches(), count, setting) if setting and device.is_gpu else batches())


def _minding_waits(batches: Generator[Any, None, None], workers: int, setting: str) -> Generator[Any, None, None]:
    """While the GPU is what holds the work up, the workers are ahead, and a batch comes at once."""
    with closing(batches):
        yield from islice(batches, 1)  # It waits for the workers to start, and its step may compile.
        start = asked = time.monotonic()
        waited = 0.0
        for batch in batches:
            waited += (now := time.monotonic()) - asked
            if now - start > _WATCHED_SECONDS and waited > (now - start) / 3:
                say_once(
                    f"hint: the GPU waits for its {counted(workers, 'loader worker')} over a third of the time; "
                    f"raise {setting}, and give the job a core for each"
                )
            yield batch
            asked = time.monotonic()


def _checked(batch: Any) -> Any:
    if isinstance(batch, UserError):
        raise batch
    note_step()
    return batch


def _loader(make: Make, keys: Sequence[Any], device: Device, workers: int) -> Iterator[Any]:
    options: dict[str, Any] = {"batch_size": None, "sampler": keys, "pin_memory": device.pins_memory}
    if not workers:
        return iter(DataLoader(_Batches(make), **options))
    method, others = multiprocessing.get_start_method(), set(multiprocessing.active_children())
    if method == "forkserver":
        method = fork_server_with(__name__, "timm")
    options |= {"num_workers": workers, "worker_init_fn": _start_worker, "multiprocessing_context": method}
    batches = _Batches(_Parcel(make) if method == "spawn" else make)
    try:
        with users_files_hidden():
            return iter(DataLoader(batches, **options))
    except BaseException:
        for started in set(multiprocessing.active_children()) - others:
            started.kill()  # Python's exit would send a SIGTERM, which they ignore, and wait for ever.
        raise


class _Parcel:
    """`make`, in shared memory. Through the pipe, each worker's imports would hold up the next one's start."""

    def __init__(self, make: Make) -> None:
        self._pickled = torch.frombuffer(bytearray(pickle.dumps(make)), dtype=torch.uint8).share_memory_()

    @cached_property
    def _make(self) -> Make:
        return pickle.loads(self._pickled.numpy().data)

    def __call__(self, key: Any) -> Any:
        return self._make(key)


class _Batches(Dataset):
    def __init__(self, make: Make) -> None:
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
    exit_with_parent()  # torch's own watch is on the fork server, which lasts as long as they do.


class _Workers:
    """A running loader, and a thread that kills its workers once a batch is overdue or one of them has died.

    The loader's own `timeout` would not do: taking a tensor from a frozen worker blocks outside of it.
    """

    def __init__(self, running: Any, leeway: int, slowest: float) -> None:
        """`leeway` multiplies the patience for the first batch. `slowest` is the longest that one has taken so far."""
        self.waited, self.slowest = 0.0, slowest
        self._running, self._processes = running, list(running._workers)
        self._patience, self._leeway = timeout() / 4, leeway
        self._waiting = self._overdue = False
        self._death: int | None = None
        # Or torch would raise a worker's death from a signal handler, at whatever line is running.
        _remove_worker_pids(id(running))
        running._worker_pids_set = False
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def batches(self) -> Iterator[Any]:
        """Ends early if one is overdue."""
        while not self._overdue:
            self.waited, self._waiting = 0.0, True
            try:
                batch = next(self._running)
            except Exception as error:
                if not self._overdue:
                    time.sleep(2 * _TICK)  # For `_watch` to see a death.
                # The SIGTERM itself may have caught a worker that was just starting.
                if self._overdue or (self._death and asked_to_stop()):
                    return
                if self._death:
                    raise UserError(obituary("a loader worker", self._death, "`workers`")) from error
                raise
            finally:
                self._waiting = False
            self.slowest, self._leeway = max(self.slowest, self.waited), 1
            yield batch

    def close(self) -> None:
        self._closed.set()
        # In a thread, since it waits for a lock that a frozen worker may hold.
        shutdown = threading.Thread(target=self._running._shutdown_workers, daemon=True)
        shutdown.start()
        shutdown.join(1)
        self._kill()
        shutdown.join(6)

    def _watch(self) -> None:
        """It counts ticks and not the clock's time, so that a job that was suspended whole goes on."""
        while not self._closed.wait(_TICK):
            self.waited += _TICK if self._waiting else 0
            patience = min(self._patience, _PATIENCE_WHEN_STOPPING) if asked_to_stop() else self._patience
            self._death = next(filter(None, (process.exitcode for process in self._processes)), None)
            patience = max(self._leeway * patience, 0 if asked_to_stop() else 2 * self.slowest)
            self._overdue = not self._death and self._waiting and self.waited > patience
            if self._death or self._overdue:
                return self._kill()
        return None

    def _kill(self) -> None:
        for process in self._processes:
            process.kill()
