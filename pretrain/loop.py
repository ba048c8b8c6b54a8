"""The training loop: resume, step, log, validate, save."""

import time
from functools import partial

import torch
from accelerate import Accelerator

from anchorprobe_core.backbones.build import save_model
from anchorprobe_core.backbones.checkpoint import (
    MODEL_FILE,
    REFERENCES_FILE,
    SEEN_FILE,
    ModelCard,
    References,
    damaged_beside,
    read_card,
)
from anchorprobe_core.backbones.seen import Seen
from anchorprobe_core.errors import SharedError, Terminated
from anchorprobe_core.runtime.devices import described
from anchorprobe_core.runtime.loading import StalledError, load_batches
from anchorprobe_core.runtime.pace import compiling, on_the_clock
from anchorprobe_core.runtime.processes import decided_by_main, join, locked_together, wait_for_the_others
from anchorprobe_core.runtime.terminal import progress, say, say_remade
from anchorprobe_core.runtime.termination import asked_to_stop, deferred_termination
from pretrain.batches import Batches
from pretrain.learner import Learner
from pretrain.log import append_log, rewind_log
from pretrain.model import card_of
from pretrain.state import latest_state, load_state, save_state, saved_states
from pretrain.trackers import Tracker, tracking
from pretrain.training import Training
from pretrain.validation import validate

_POLL_STEPS = 10
"""Steps between the processes' votes on stopping; a vote waits for the device."""


def train(training: Training, label: str) -> None:
    """Bring `training` to its end, from its last saved state if it has one. Every process calls this."""
    accelerator = join()
    training.check(accelerator.num_processes)
    with locked_together(training.folder):
        if decided_by_main(lambda: training.finished):
            decided_by_main(partial(_mend, training))
        else:
            _Loop(training, card_of(training), accelerator).train(label)


def _mend(training: Training) -> None:
    """What lies beside the weights comes from the training images, which the folder's name vouches for."""
    file = training.folder / MODEL_FILE
    card = read_card(file)
    for damaged in damaged_beside(file):
        say_remade(damaged)
        if damaged.name == SEEN_FILE:
            _write_seen(training, card)
        elif references := _references(training, card):
            references.write(damaged)


def _references(training: Training, card: ModelCard) -> References | None:
    if anchoring := training.recipe.anchoring:
        return References.sample(training.reference_set, card.preprocessing, anchoring.bank_size, training.seed)
    return None


def _write_seen(training: Training, card: ModelCard) -> None:
    inherited = Seen.of(training.init) if training.init else Seen()
    inherited.trained_on(training.feeds).write(training.folder, card)


class _Loop:
    def __init__(self, training: Training, card: ModelCard, accelerator: Accelerator) -> None:
        self.training, self.card, self.accelerator = training, card, accelerator
        self.learner = Learner(training, card, accelerator)
        self.references = _references(training, card)
        self.logged_at = time.monotonic()
        self.done, self.owes_validation = 0, False
        """The steps taken, and whether the last one's validation was cut short."""

    def train(self, label: str) -> None:
        self._resume(label)
        with deferred_termination():
            with tracking(self.training, label, self.done) as trackers:
                try:
                    self._steps(label, trackers)
                except StalledError:
                    self._rescue()
                    if not asked_to_stop() or self.accelerator.num_processes > 1:
                        raise
            if self.done < self.training.steps or self._anywhere(asked_to_stop()):
                raise Terminated(f"{label}: saved at step {self.done}; the same command resumes")

    def _steps(self, label: str, trackers: list[Tracker]) -> None:
        """To the end, or until the processes agree to stop."""
        training, recipe, accelerator, start = self.training, self.training.recipe, self.accelerator, self.done
        source = Batches(training, self.card.preprocessing, accelerator.num_processes * recipe.accumulate)
        make = partial(source.of_process, accelerator.process_index)
        keys = range(start * recipe.accumulate, training.steps * recipe.accumulate)
        with (
            on_the_clock(),
            load_batches(make, keys, accelerator.device, recipe.workers) as batches,
            progress(f"pretrain {label}", training.steps, start) as advance,
        ):
            stop = self.owes_validation and self._close_step(trackers)
            while not stop and self.done < training.steps:
                with compiling(recipe.compile and self.done == start):
                    self.learner.step(self.done, batches)
                self.done += 1
                advance(1)
                stop = self._close_step(trackers)

    def _close_step(self, trackers: list[Tracker]) -> bool:
        """Validate, log and save, as far as each is due. True if the processes have agreed to stop."""
        recipe, done, last = self.training.recipe, self.done, self.done == self.training.steps
        period = recipe.validate_every * self.training.steps_per_epoch
        validates = self.owes_validation or (period > 0 and (last or done % period == 0))
        scores = self._validation() if validates else {}
        votes = self.accelerator.num_processes == 1 or last or validates or done % _POLL_STEPS == 0
        stop = votes and self._anywhere(asked_to_stop())
        saves = last or stop or done % recipe.checkpoint_every == 0
        if saves or validates or done % recipe.log_every == 0:
            self._log(scores, trackers)
        if saves:
            self._save()
        return stop

    def _resume(self, label: str) -> None:
        if path := decided_by_main(lambda: latest_state(self.training.folder)):
            state = load_state(path)
            self.learner.load_state_dict(state)
            self.done, self.owes_validation = state["step"], state.get("owes_validation", False)
            say(f"{label}: resumed at step {self.done}")
        if self.accelerator.is_main_process:
            rewind_log(self.training.folder, self.done)

    def _anywhere(self, flag: bool) -> bool:
        if self.accelerator.num_processes == 1:
            return flag
        with on_the_clock():
            return bool(self.accelerator.reduce(torch.tensor(float(flag), device=self.accelerator.device), "sum"))

    def _validation(self) -> dict[str, float]:
        images = self.training.validation
        self.owes_validation = True
        scores = {} if images is None else validate(self.learner, images, self.card.preprocessing, self.references)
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
            append_log(self.training.folder, record)
        for tracker in trackers:
            tracker.log(record)

    def _is_finite(self) -> bool:
        return bool(torch.stack([tensor.isfinite().all() for tensor in self.learner.net.state_dict().values()]).all())

    def _save(self) -> None:
        if self._anywhere(not self._is_finite()):
            raise self._diverged("the weights are")
        if self.accelerator.is_main_process:
            with on_the_clock(False):
                self._write()
        wait_for_the_others()

    def _rescue(self) -> None:
        """Save without the other processes. Batch norm's statistics may hold the first passes of the next step."""
        if self.accelerator.is_main_process and self._is_finite():
            self._write()

    def _write(self) -> None:
        folder = self.training.folder
        if self.done < self.training.steps or self.owes_validation:
            save_state(folder, self.done, self.learner.state_dict() | {"owes_validation": self.owes_validation})
            return
        if self.references:
            self.references.write(folder / REFERENCES_FILE)
        _write_seen(self.training, self.card)
        trained_on = f"{described(self.accelerator.num_processes)}, in {self.learner.precision}"
        card = self.card.model_copy(update={"origin": self.card.origin | {"trained_on": trained_on}})
        save_model(folder, card, self.learner.result)  # Last: it marks the run as finished.
        for state in saved_states(folder):
            state.unlink()

    def _diverged(self, what: str) -> SharedError:
        return SharedError(
            f"{what} not finite by step {self.done}; lower learning_rate or set clip_norm. "
            f"States saved earlier in {self.training.folder} are intact"
        )
