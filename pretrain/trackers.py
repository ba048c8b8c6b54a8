"""TensorBoard and W&B. Each works in a thread of its own, so that neither its errors nor its hangs reach the run."""

import os
import queue
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any

import psutil
from accelerate.tracking import TensorBoardTracker, WandBTracker

from anchorprobe_core.errors import UserError, first_line
from anchorprobe_core.runtime.ranks import is_main
from anchorprobe_core.runtime.terminal import say
from anchorprobe_core.runtime.termination import asked_to_stop
from anchorprobe_core.storage.atomic import write_file
from pretrain.log import read_log
from pretrain.training import Training

_PATIENCE, _PATIENCE_WHEN_STOPPING = 120.0, 5.0
"""Seconds that a run waits for a tracker to start, and to finish."""
_PROJECT = "anchorprobe"
Record = dict[str, Any]


def check_trackers(training: Training) -> None:
    for tracker in training.recipe.trackers:
        if find_spec(tracker) is None:
            raise UserError(f"trackers: {tracker} is not installed; pip install {tracker}")


@contextmanager
def tracking(training: Training, label: str, start: int) -> Iterator[list["Tracker"]]:
    """The trackers of a run that goes on after step `start`. Only the main process has any."""
    names = dict.fromkeys(training.recipe.trackers if is_main() else ())
    trackers = [Tracker(name, training, label, start) for name in names]
    try:
        for tracker in trackers:  # Or loader workers would be forked in the middle of its imports.
            tracker.wait_until(tracker.started, "start")
        yield trackers
    finally:
        for tracker in trackers:
            tracker.finish()


class Tracker:
    def __init__(self, name: str, training: Training, label: str, start: int) -> None:
        self.started, self._ended = threading.Event(), threading.Event()
        self._name, self._training, self._label, self._start = name, training, label, start
        self._records = queue.SimpleQueue[Record | None]()
        threading.Thread(target=self._work, daemon=True).start()

    def log(self, record: Record) -> None:
        if not self._ended.is_set():
            self._records.put(record)

    def finish(self) -> None:
        self._records.put(None)
        self.wait_until(self._ended, "finish")
        if self._name == "wandb" and not self._ended.is_set():
            _kill_wandb()
            self._ended.wait(_PATIENCE_WHEN_STOPPING)

    def wait_until(self, event: threading.Event, verb: str) -> None:
        since = time.monotonic()
        while not event.wait(0.1):
            waited = time.monotonic() - since
            if waited > (_PATIENCE_WHEN_STOPPING if asked_to_stop() else _PATIENCE):
                return self._warn(f"did not {verb} in {waited:.0f} s")
        return None

    def _work(self) -> None:
        try:
            config = {"model": self._label, "seed": self._training.seed}
            config |= _flat(self._training.recipe.model_dump(mode="json"))
            tracker = self._wandb(config) if self._name == "wandb" else self._tensorboard(config)
            self.started.set()
            while record := self._records.get():
                tracker.log(record, step=record["step"])
            tracker.finish()
        except Exception as error:
            self._warn(f"failed ({first_line(error)})")
            if self._name == "wandb":
                _forget_wandb()
        finally:
            self.started.set()
            self._ended.set()

    def _catch_up(self, wandb: Any) -> None:
        """The SIGTERM that stopped the run also killed W&B's own process, which may not have sent its last records."""
        first = wandb.run.step
        for record in read_log(self._training.folder):
            if first <= record["step"] <= self._start:
                wandb.log(record, step=record["step"])

    def _warn(self, what: str) -> None:
        say(f"warning: {self._label}: {self._name} {what}; the run does not need it, and log.jsonl has every record")

    def _tensorboard(self, config: Record) -> Any:
        tracker = TensorBoardTracker(_PROJECT, self._training.folder, purge_step=self._start + 1)
        tracker.start()
        tracker.store_init_configuration(config)
        return tracker

    def _wandb(self, config: Record) -> Any:
        """W&B drops the steps that an id has seen, so a run keeps its id only as long as it is resumed."""
        folder = self._training.folder
        kept = folder / "wandb-id"
        if not self._start:
            write_file(kept, uuid.uuid4().hex.encode())
        run_id = kept.read_text() if kept.exists() else folder.name
        options = {"id": run_id, "name": folder.name, "resume": "allow", "dir": folder, "settings": {"console": "off"}}
        # Without `create_new`, W&B would hand back any run that is still open: a hung one, or the user's own.
        tracker = WandBTracker(
            os.environ.get("WANDB_PROJECT") or _PROJECT, reinit="create_new", config=config, **options
        )
        tracker.start()
        self._catch_up(tracker)
        return tracker


def _kill_wandb() -> None:
    """Or Python would wait for its process at exit, for ever."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.name() == "wandb-core":
                child.kill()


def _forget_wandb() -> None:
    """Or the next run would be handed to the service that has just failed."""
    with suppress(Exception):
        import wandb

        if wandb.run is None:  # Or the user has one of their own.
            wandb.teardown()


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Record:
    """Dotted keys and plain values, which is all that TensorBoard takes."""
    flat: Record = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        elif value is not None:
            flat[prefix + key] = str(value) if isinstance(value, list) else value
    return flat
