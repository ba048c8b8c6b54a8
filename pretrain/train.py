"""The training loop: resume, step, log, validate, save."""

import time
from importlib.util import find_spec

import torch
from accelerate import Accelerator

from anchoring.backbones.build import save_model
from anchoring.backbones.checkpoint import REFERENCES_FILE, ModelCard, References
from anchoring.files.errors import SharedError, Terminated, UserError
from anchoring.runtime.loading import load_batches
from anchoring.runtime.processes import decided_by_main, join, locked_together
from anchoring.runtime.terminal import progress, say
from anchoring.runtime.termination import deferred_termination
from pretrain.batches import Batches
from pretrain.job import Job
from pretrain.learner import Learner
from pretrain.log import append_log, rewind_log
from pretrain.model import card_of
from pretrain.state import latest_state, load_state, save_state, saved_states
from pretrain.validation import validate

_POLL_STEPS = 10
"""Steps between the processes' votes on stopping; a vote waits for the device."""


def check_trackers(job: Job) -> None:
    for tracker in job.recipe.trackers:
        if find_spec(tracker) is None:
            raise UserError(f"trackers: {tracker} is not installed; pip install {tracker}")


def train(job: Job, label: str) -> None:
    """Bring `job` to its end, from its last saved state if it has one. Every process calls this."""
    accelerator = join(log_with=list(job.recipe.trackers) or None, project_dir=job.folder)
    job.check(accelerator.num_processes)
    with locked_together(accelerator, job.folder):
        if decided_by_main(lambda: job.finished):
            return
        run = _Run(job, card_of(job), accelerator)
        accelerator.init_trackers("anchorprobe", init_kwargs=_tracker_names(job))
        try:
            run.train(label)
        finally:
            for tracker in accelerator.trackers:
                tracker.finish()


def _tracker_names(job: Job) -> dict[str, dict[str, object]]:
    return {"wandb": {"id": job.folder.name, "name": job.folder.name, "resume": "allow", "dir": job.folder}}


class _Run:
    def __init__(self, job: Job, card: ModelCard, accelerator: Accelerator) -> None:
        self.job, self.card, self.accelerator = job, card, accelerator
        self.learner = Learner(job, card, accelerator)
        self.references = None
        if anchoring := job.recipe.anchoring:
            self.references = References.sample(job.reference_set, card.preprocessing, anchoring.bank_size, job.seed)
        self.logged_at = time.monotonic()

    def train(self, label: str) -> None:
        job, recipe, accelerator = self.job, self.job.recipe, self.accelerator
        start = self._resume(label)
        shares = accelerator.num_processes * recipe.accumulate
        first = accelerator.process_index * recipe.accumulate
        keys = [step * shares + first + i for step in range(start, job.steps) for i in range(recipe.accumulate)]
        make = Batches(job, self.card.preprocessing, shares)
        with (
            deferred_termination() as terminated,
            load_batches(make, keys, accelerator.device, recipe.workers) as batches,
            progress(f"pretrain {label}", job.steps, start) as advance,
        ):
            for done in range(start + 1, job.steps + 1):
                self.learner.step(done - 1, batches)
                advance(1)
                last, stop = done == job.steps, self._all_stop(done, terminated())
                saves = last or stop or done % recipe.checkpoint_every == 0
                period = recipe.validate_every * job.steps_per_epoch
                validates = period > 0 and (last or done % period == 0)
                if saves or validates or done % recipe.log_every == 0:
                    self._log(done, validates)
                if saves:
                    self._save(done)
                if stop or (last and self._all_stop(done, terminated())):
                    raise Terminated(f"{label}: saved at step {done}; the same command resumes")

    def _resume(self, label: str) -> int:
        step = 0
        if path := decided_by_main(lambda: latest_state(self.job.folder)):
            state = load_state(path)
            self.learner.load_state_dict(state)
            step = state["step"]
            say(f"{label}: resumed at step {step}")
        if self.accelerator.is_main_process:
            rewind_log(self.job.folder, step)
        return step

    def _all_stop(self, done: int, terminated: bool) -> bool:
        if self.accelerator.num_processes == 1:
            return terminated
        if done % _POLL_STEPS and done != self.job.steps:
            return False
        return self._anywhere(terminated)

    def _anywhere(self, flag: bool) -> bool:
        return bool(self.accelerator.reduce(torch.tensor(float(flag), device=self.accelerator.device), "sum"))

    def _log(self, done: int, validates: bool) -> None:
        totals = self.accelerator.reduce(self.learner.totals, "sum").cpu()
        self.learner.totals.zero_()
        if not totals.isfinite().all():
            raise self._diverged("the loss is", done)
        record = {"step": done, "epoch": done / self.job.steps_per_epoch, "lr": self.job.learning_rate(done - 1)}
        for kind, (loss, count) in zip(("unmasked", "masked"), totals.tolist(), strict=True):
            if count:
                record |= {f"loss_{kind}": loss / count, f"samples_{kind}": int(count)}
        if validates and self.job.validation is not None:
            record |= validate(self.learner, self.job.validation, self.card.preprocessing, self.references)
        record["seconds"], self.logged_at = time.monotonic() - self.logged_at, time.monotonic()
        if self.accelerator.is_main_process:
            append_log(self.job.folder, record)
            self.accelerator.log(record, step=done)

    def _save(self, done: int) -> None:
        finite = torch.stack([tensor.isfinite().all() for tensor in self.learner.net.state_dict().values()])
        if self._anywhere(not finite.all()):
            raise self._diverged("the weights are", done)
        if self.accelerator.is_main_process and done < self.job.steps:
            save_state(self.job.folder, done, self.learner.state_dict())
        elif self.accelerator.is_main_process:
            if self.references:
                self.references.write(self.job.folder / REFERENCES_FILE)
            save_model(self.job.folder, self.card, self.learner.result)  # Last: it marks the run as finished.
            for state in saved_states(self.job.folder):
                state.unlink()
        self.accelerator.wait_for_everyone()

    def _diverged(self, what: str, done: int) -> SharedError:
        return SharedError(
            f"{what} not finite by step {done}; lower learning_rate or set clip_norm. "
            f"States saved earlier in {self.job.folder} are intact"
        )
