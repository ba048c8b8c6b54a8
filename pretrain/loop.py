"""The training loop: resume, step, log, validate, save."""

import shutil
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch
from accelerate import Accelerator

from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.data.pixels.sharing import Pixels
from anchorprobe_core.errors import SharedError, Terminated
from anchorprobe_core.runtime.allocator import keeping_freed_memory
from anchorprobe_core.runtime.loading import StalledError, load_batches
from anchorprobe_core.runtime.pace import compiling, on_the_clock
from anchorprobe_core.runtime.processes import decided_by_main, join, locked_together, wait_for_the_others
from anchorprobe_core.runtime.terminal import progress, say
from anchorprobe_core.runtime.termination import asked_to_stop, deferred_termination
from pretrain.batches import Batches
from pretrain.blending import write_blend
from pretrain.derived import Derived
from pretrain.feeding import Supply, supply_of, training_pixels
from pretrain.learner import Learner
from pretrain.log import append_log, rewind_log
from pretrain.model import card_of
from pretrain.saving import mend, references_of, save_checkpoint
from pretrain.state import latest_state, load_state, save_state, saved_states, saved_step
from pretrain.trackers import Tracker, tracking
from pretrain.training import Training
from pretrain.validation import validate

_POLL_STEPS = 10
"""Steps between the processes' votes on stopping; a vote waits for the device."""


def train(training: Training, label: str, wanted: Collection[Derived] = ()) -> None:
    """Bring `training` to its end, from its last saved state if it has one, and make what is `wanted` of it.

    Every process calls this.
    """
    accelerator = join()
    training.check(accelerator.num_processes)
    with locked_together(training.folder):
        if decided_by_main(lambda: training.finished):
            decided_by_main(partial(mend, training))
        else:
            _Loop(training, card_of(training), accelerator).train(label)
        if missed := decided_by_main(lambda: {one.step for one in wanted if training.lacks_snapshot(one.step)}):
            say(f"{label}: its finished run is kept, but lacks a snapshot; repeating its first {max(missed):,} steps")
            _Loop(training, card_of(training), accelerator, missed).train(label)
        for derived in wanted:
            decided_by_main(partial(_blend, derived))


def _blend(derived: Derived) -> None:
    if not derived.exists:
        write_blend(derived)


class _Loop:
    """With `missed` snapshots, it repeats a finished run as far as the last of them, and saves nothing else."""

    def __init__(
        self, training: Training, card: ModelCard, accelerator: Accelerator, missed: Collection[int] = ()
    ) -> None:
        self.training, self.card, self.accelerator = training, card, accelerator
        self.is_repeat, self.snapshots = bool(missed), missed or training.snapshot_steps
        self.end = max(missed, default=training.steps)
        self.folder = training.folder / "repeat" if missed else training.folder
        """Of the states and the log."""
        self.learner = Learner(training, card, accelerator)
        self.references = references_of(training, card)
        self.validation_period = 0 if missed else training.recipe.validate_every * training.steps_per_epoch
        self.validation: Supply | None = None
        self.logged_at = time.monotonic()
        self.done, self.owes_validation = 0, False
        """The steps taken, and whether the last one's validation was cut short."""

    def train(self, label: str) -> None:
        self._resume(label)
        training, preprocessing = self.training, self.card.preprocessing
        # Before SIGTERM is put off, since this may take minutes, and there is nothing to save yet.
        resized = training_pixels(training, preprocessing, self.end - self.done)
        if training.validation is not None and (self.validation_period or self.owes_validation):
            self.validation = supply_of(training, training.validation, preprocessing)
        with deferred_termination():
            if self.done == 0:
                self._keep_snapshot()
            with ExitStack() as stack:
                trackers = [] if self.is_repeat else stack.enter_context(tracking(self.training, label, self.done))
                try:
                    self._steps(label, trackers, resized)
                except StalledError:
                    self._rescue()
                    if not asked_to_stop() or self.accelerator.num_processes > 1:
                        raise
            if self.is_repeat and self.done == self.end and self.accelerator.is_main_process:
                shutil.rmtree(self.folder)
            if self.done < self.end or self._anywhere(asked_to_stop()):
                raise Terminated(f"{label}: saved at step {self.done}; the same command resumes")

    def _steps(self, label: str, trackers: list[Tracker], resized: Pixels | None) -> None:
        """To the end, or until the processes agree to stop."""
        training, recipe, accelerator, start = self.training, self.training.recipe, self.accelerator, self.done
        source = Batches(training, self.card.preprocessing, accelerator.num_processes * recipe.accumulate, resized)
        make = partial(source.of_process, accelerator.process_index)
        keys = range(start * recipe.accumulate, self.end * recipe.accumulate)
        with (
            on_the_clock(),
            keeping_freed_memory(),
            load_batches(make, keys, self.learner.device, recipe.workers, "pretrain.workers") as batches,
            progress(f"pretrain {label}", self.end, start) as advance,
        ):
            stop = self.owes_validation and self._close_step(trackers)
            while not stop and self.done < self.end:
                with compiling(recipe.compile and self.done == start):
                    self.learner.step(self.done, batches)
                self.done += 1
                advance(1)
                self._keep_snapshot()
                stop = self._close_step(trackers)

    def _close_step(self, trackers: list[Tracker]) -> bool:
        """Validate, log and save, as far as each is due. True if the processes have agreed to stop."""
        recipe, done, last = self.training.recipe, self.done, self.done == self.end
        period = self.validation_period
        validates = self.owes_validation or (period > 0 and (last or done % period == 0))
        scores = self._validation() if validates else {}
        votes = self.accelerator.num_processes == 1 or last or validates or done % _POLL_STEPS == 0
        stop = votes and self._anywhere(asked_to_stop())
        saves = last or stop or done % recipe.checkpoint_every == 0
        if saves or validates or done % recipe.log_every == 0:
            self._log(scores, trackers)
        if saves:
            self._save(self._write)
        return stop

    def _resume(self, label: str) -> None:
        if path := decided_by_main(self._latest_state):
            state = load_state(path)
            self.learner.load_state_dict(state)
            self.done, self.owes_validation = state["step"], state["owes_validation"]
            say(f"{label}: resumed at step {self.done}")
        if self.accelerator.is_main_process:
            rewind_log(self.folder, self.done)

    def _latest_state(self) -> Path | None:
        if self.is_repeat and self.folder.exists() and saved_step(self.folder) >= min(self.snapshots):
            shutil.rmtree(self.folder)  # An earlier repeat, for other snapshots, has gone past this one.
        return latest_state(self.folder)

    def _anywhere(self, flag: bool) -> bool:
        if self.accelerator.num_processes == 1:
            return flag
        with on_the_clock():
            return bool(self.accelerator.reduce(torch.tensor(float(flag), device=self.accelerator.device), "sum"))

    def _validation(self) -> dict[str, float]:
        self.owes_validation = True
        scores = validate(self.learner, self.validation, self.references) if self.validation else {}
        self.owes_validation = scores is None
        return scores or {}

    def _log(self, scores: dict[str, float], trackers: list[Tracker]) -> None:
        totals = self.accelerator.reduce(self.learner.totals, "sum").cpu()
        self.learner.totals.zero_()
        if not totals.isfinite().all():
            raise self._diverged("the loss is")
        record = {
            "step": self.done,
            "epoch": self.done / self.training.steps_per_epoch,
            "lr": self.training.learning_rate(self.done - 1),
        }
        for kind, (loss, count) in zip(("unmasked", "masked"), totals.tolist(), strict=True):
            if count:
                record |= {f"loss_{kind}": loss / count, f"samples_{kind}": int(count)}
        record |= scores
        record["seconds"], self.logged_at = time.monotonic() - self.logged_at, time.monotonic()
        if self.accelerator.is_main_process:
            append_log(self.folder, record)
        for tracker in trackers:
            tracker.log(record)

    def _is_finite(self) -> bool:
        return bool(torch.stack([tensor.isfinite().all() for tensor in self.learner.net.state_dict().values()]).all())

    def _keep_snapshot(self) -> None:
        """Before the step's state is saved, so that a resumed run has missed none."""
        if self.done in self.snapshots:
            self._save(partial(self._write_model, snapshot=self.done, repeated=self.is_repeat))

    def _save(self, write: Callable[[], None]) -> None:
        if self._anywhere(not self._is_finite()):
            raise self._diverged("the weights are")
        if self.accelerator.is_main_process:
            with on_the_clock(False):
                write()
        wait_for_the_others()

    def _rescue(self) -> None:
        """Save without the other processes. Batch norm's statistics may hold the first passes of the next step."""
        if self.accelerator.is_main_process and self._is_finite():
            self._write()

    def _write(self) -> None:
        if self.done < self.training.steps or self.owes_validation:
            save_state(self.folder, self.done, self.learner.state_dict() | {"owes_validation": self.owes_validation})
            return
        self._write_model()  # This marks the run as finished.
        for state in saved_states(self.folder):
            state.unlink()

    def _write_model(self, **facts: object) -> None:
        learner, folder = self.learner, self.training.weights_at(self.done).parent
        facts["trained_on"] = f"{learner.device.described(self.accelerator.num_processes)}, in {learner.precision}"
        state = learner.backbone.stored(learner.result.state_dict())
        save_checkpoint(self.training, folder, self.card, state, self.references, **facts)

    def _diverged(self, what: str) -> SharedError:
        return SharedError(
            f"{what} not finite by step {self.done}; lower learning_rate or set clip_norm. "
            f"States saved earlier in {self.folder} are intact"
        )
