"""The training loop: resume, step, log, validate, save."""

import time
from importlib.util import find_spec

import torch
from accelerate import Accelerator

from anchorprobe_core.backbones.build import save_model
from anchorprobe_core.backbones.checkpoint import REFERENCES_FILE, ModelCard, References
from anchorprobe_core.backbones.seen import Seen
from anchorprobe_core.errors import SharedError, Terminated, UserError
from anchorprobe_core.runtime.loading import load_batches
from anchorprobe_core.runtime.processes import decided_by_main, join, locked_together
from anchorprobe_core.runtime.terminal import progress, say
from anchorprobe_core.runtime.termination import deferred_termination
from pretrain.batches import Batches
from pretrain.learner import Learner
from pretrain.log import append_log, rewind_log
from pretrain.model import card_of
from pretrain.state import latest_state, load_state, save_state, saved_states
from pretrain.training import Training
from pretrain.validation import validate

_POLL_STEPS = 10
"""Steps between the processes' votes on stopping; a vote waits for the device."""


def check_trackers(training: Training) -> None:
    for tracker in training.recipe.trackers:
        if find_spec(tracker) is None:
            raise UserError(f"trackers: {tracker} is not installed; pip install {tracker}")


def train(training: Training, label: str) -> None:
    """Bring `training` to its end, from its last saved state if it has one. Every process calls this."""
    accelerator = join(log_with=list(training.recipe.trackers) or None, project_dir=training.folder)
    training.check(accelerator.num_processes)
    with locked_together(accelerator, training.folder):
        if decided_by_main(lambda: training.finished):
            return
        loop = _Loop(training, card_of(training), accelerator)
        accelerator.init_trackers("anchorprobe", init_kwargs=_tracker_names(training))
        try:
            loop.train(label)
        finally:
            for tracker in accelerator.trackers:
                tracker.finish()


def _tracker_names(training: Training) -> dict[str, dict[str, object]]:
    return {
        "wandb": {"id": training.folder.name, "name": training.folder.name, "resume": "allow", "dir": training.folder}
    }


class _Loop:
    def __init__(self, training: Training, card: ModelCard, accelerator: Accelerator) -> None:
        self.training, self.card, self.accelerator = training, card, accelerator
        self.learner = Learner(training, card, accelerator)
        self.references = None
        if anchoring := training.recipe.anchoring:
            self.references = References.sample(
                training.reference_set, card.preprocessing, anchoring.bank_size, training.seed
            )
        self.logged_at = time.monotonic()

    def train(self, label: str) -> None:
        training, recipe, accelerator = self.training, self.training.recipe, self.accelerator
        start = self._resume(label)
        shares = accelerator.num_processes * recipe.accumulate
        first = accelerator.process_index * recipe.accumulate
        keys = [step * shares + first + i for step in range(start, training.steps) for i in range(recipe.accumulate)]
        make = Batches(training, self.card.preprocessing, shares)
        with (
            deferred_termination() as terminated,
            load_batches(make, keys, accelerator.device, recipe.workers) as batches,
            progress(f"pretrain {label}", training.steps, start) as advance,
        ):
            for done in range(start + 1, training.steps + 1):
                self.learner.step(done - 1, batches)
                advance(1)
                last, stop = done == training.steps, self._all_stop(done, terminated())
                saves = last or stop or done % recipe.checkpoint_every == 0
                period = recipe.validate_every * training.steps_per_epoch
                validates = period > 0 and (last or done % period == 0)
                if saves or validates or done % recipe.log_every == 0:
                    self._log(done, validates)
                if saves:
                    self._save(done)
                if stop or (last and self._all_stop(done, terminated())):
                    raise Terminated(f"{label}: saved at step {done}; the same command resumes")

    def _resume(self, label: str) -> int:
        step = 0
        if path := decided_by_main(lambda: latest_state(self.training.folder)):
            state = load_state(path)
            self.learner.load_state_dict(state)
            step = state["step"]
            say(f"{label}: resumed at step {step}")
        if self.accelerator.is_main_process:
            rewind_log(self.training.folder, step)
        return step

    def _all_stop(self, done: int, terminated: bool) -> bool:
        if self.accelerator.num_processes == 1:
            return terminated
        if done % _POLL_STEPS and done != self.training.steps:
            return False
        return self._anywhere(terminated)

    def _anywhere(self, flag: bool) -> bool:
        return bool(self.accelerator.reduce(torch.tensor(float(flag), device=self.accelerator.device), "sum"))

    def _log(self, done: int, validates: bool) -> None:
        totals = self.accelerator.reduce(self.learner.totals, "sum").cpu()
        self.learner.totals.zero_()
        if not totals.isfinite().all():
            raise self._diverged("the loss is", done)
        record = {
            "step": done,
            "epoch": done / self.training.steps_per_epoch,
            "lr": self.training.learning_rate(done - 1),
        }
        for kind, (loss, count) in zip(("unmasked", "masked"), totals.tolist(), strict=True):
            if count:
                record |= {f"loss_{kind}": loss / count, f"samples_{kind}": int(count)}
        if validates and self.training.validation is not None:
            record |= validate(self.learner, self.training.validation, self.card.preprocessing, self.references)
        record["seconds"], self.logged_at = time.monotonic() - self.logged_at, time.monotonic()
        if self.accelerator.is_main_process:
            append_log(self.training.folder, record)
            self.accelerator.log(record, step=done)

    def _save(self, done: int) -> None:
        finite = torch.stack([tensor.isfinite().all() for tensor in self.learner.net.state_dict().values()])
        if self._anywhere(not finite.all()):
            raise self._diverged("the weights are", done)
        if self.accelerator.is_main_process and done < self.training.steps:
            save_state(self.training.folder, done, self.learner.state_dict())
        elif self.accelerator.is_main_process:
            if self.references:
                self.references.write(self.training.folder / REFERENCES_FILE)
            inherited = Seen.of(self.training.init) if self.training.init else Seen()
            inherited.trained_on(self.training.feeds).write(self.training.folder, self.card)
            save_model(self.training.folder, self.card, self.learner.result)  # Last: it marks the run as finished.
            for state in saved_states(self.training.folder):
                state.unlink()
        self.accelerator.wait_for_everyone()

    def _diverged(self, what: str, done: int) -> SharedError:
        return SharedError(
            f"{what} not finite by step {done}; lower learning_rate or set clip_norm. "
            f"States saved earlier in {self.training.folder} are intact"
        )
