"""Training an attentive head. Tokens are read a batch at a time, and all the rates that are tried share each batch."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.utils import gen_batches
from torch import Tensor, nn

from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.devices import Device, chosen_device
from anchorprobe_core.runtime.precision import tf32
from probe.kinds.attentive import Attentive, AttentiveHead
from probe.method import Examples
from probe.modules import attended
from probe.selection import Score, best_of, held_out_folds

_FEWEST_EPOCHS, _MOST_EPOCHS, _USUAL_STEPS, _WARMUP = 10, 50, 200, 0.1
_FEWEST_QUERIES = 8
_BATCH, _LARGE_BATCH, _MANY_IMAGES = 32, 128, 10_000
_ENOUGH_HELD_OUT, _MOST_FOLDS = 100, 3
"""Further folds are held out until the choice rests on so many images, or so many folds."""
_SAMPLE = 256
"""The images that tell the scale of the tokens."""
_SHARPNESS = 64
"""A query's product with a token is divided by the width and multiplied by this, so one rate suits every width."""
_PLASTICITY = 16
"""The same for the value projection. At full speed it fits a small source's quirks, which its hold-out cannot show."""


def attentive_head(examples: Examples, settings: Attentive) -> AttentiveHead:
    trainer, rates = _Trainer(examples, settings, chosen_device()), settings.learning_rates
    with tf32(allowed=False), torch.enable_grad():
        rate = _chosen_rate(trainer, examples, settings) if len(rates) > 1 else rates[0]
        (learner,) = trainer.trained(np.arange(len(examples.labels)), [rate])
    arrays = learner.folded(trainer.centre, trainer.unit)
    if not all(np.isfinite(array).all() for array in arrays):
        raise UserError(f"the attentive probe diverged at the rate {rate:g}; lower probe.learning_rates")
    return AttentiveHead(examples.classes, *arrays, task=examples.task.kind, fit={"learning_rate": rate})


def outputs_of(module: nn.Module, tokens: np.ndarray, device: Device | None) -> np.ndarray:
    device = device or chosen_device()
    module.to(device.place)
    with torch.no_grad(), tf32(allowed=False):
        parts = [module(_on(device, tokens[rows])).cpu().numpy() for rows in gen_batches(len(tokens), _BATCH)]
    return np.concatenate(parts)


def _on(device: Device, values: np.ndarray) -> Tensor:
    return device.put(torch.from_numpy(np.asarray(values))).float()


def _chosen_rate(trainer: "_Trainer", examples: Examples, settings: Attentive) -> float:
    """With too few images to hold any out, the middle one."""
    rates, scores, held = sorted(settings.learning_rates), list[list[Score]](), 0
    strata = examples.labels if examples.task.kind == "classes" else np.zeros(len(examples.labels), int)
    for fold in held_out_folds(strata, settings.seed, examples.pictures, examples.groups)[:_MOST_FOLDS]:
        if held < _ENOUGH_HELD_OUT and (~fold).sum() > 1:
            scores.append(trainer.scores(trainer.trained(np.flatnonzero(~fold), rates), np.flatnonzero(fold)))
            held += fold.sum()
    if not scores:
        return rates[len(rates) // 2]
    return best_of(dict(zip(rates, map(Score.joined, zip(*scores, strict=True)), strict=True)))


class _Learner(nn.Module):
    """It starts as a linear probe on the mean of the tokens, which is what a few images can support."""

    def __init__(self, scale: Tensor, queries: int, outputs: int) -> None:
        super().__init__()
        width, each = len(scale), math.ceil(len(scale) / queries)
        self.scale = nn.Buffer(scale)
        self.queries = nn.Parameter(torch.zeros(queries, width))
        self.identity = nn.Buffer(torch.eye(width, queries * each).view(width, queries, each).transpose(0, 1).clone())
        self.change = nn.Parameter(torch.zeros_like(self.identity))
        self.norm = nn.BatchNorm1d(queries * each, affine=False)
        self.coef = nn.Parameter(torch.zeros(outputs, queries * each))
        self.intercept = nn.Parameter(torch.zeros(outputs))

    def scaled_queries(self) -> Tensor:
        return self.queries * (_SHARPNESS / len(self.scale) / self.scale)

    def scaled_values(self) -> Tensor:
        return (self.identity + self.change * (_PLASTICITY / len(self.scale))) / self.scale[:, None]

    def forward(self, averages: Tensor) -> Tensor:
        """From what its queries have pooled [B, M, D]."""
        values = torch.einsum("bmd,mdw->bmw", averages, self.scaled_values())
        return F.linear(self.norm(values.flatten(1)), self.coef, self.intercept)

    @torch.no_grad()
    def folded(self, centre: Tensor, unit: Tensor) -> list[np.ndarray]:
        """The arrays of its head, for tokens as they are cached, and for outputs in the targets' own units."""
        assert self.norm.running_mean is not None and self.norm.running_var is not None
        coef = self.coef / (self.norm.running_var + self.norm.eps).sqrt()
        intercept = (self.intercept - coef @ self.norm.running_mean) * unit + centre
        tensors = self.scaled_queries(), self.scaled_values(), coef * unit[:, None], intercept
        return [tensor.cpu().numpy() for tensor in tensors]


class _Trainer:
    def __init__(self, examples: Examples, settings: Attentive, device: Device) -> None:
        self._examples, self._settings, self._device = examples, settings, device
        self._tokens, self._task, labels = examples.features["mean"], examples.task.kind, examples.labels
        centre, unit = np.zeros(len(examples.classes)), np.ones(len(examples.classes))
        if self._task == "regression":
            centre, unit = np.nanmean(labels, 0), np.where(np.nanstd(labels, 0) > 0, np.nanstd(labels, 0), 1)
        self.centre, self.unit = (device.put(torch.tensor(one, dtype=torch.float32)) for one in (centre, unit))
        self._targets = labels if self._task == "classes" else ((labels - centre) / unit).astype(np.float32)
        self._scale = self._channel_scales()

    def _channel_scales(self) -> Tensor:
        """Standard deviations over tokens [D]. A channel that is rarely active is not blown up."""
        sample = np.random.default_rng(self._settings.seed).permutation(len(self._tokens))[:_SAMPLE]
        batches = (_on(self._device, self._tokens[sample[rows]]) for rows in gen_batches(len(sample), _BATCH))
        variances = torch.stack([tokens.var((0, 1), correction=0) for tokens in batches]).mean(0)
        return (variances + variances.mean() / 100).sqrt().clamp_min(1e-6)

    def trained(self, rows: np.ndarray, rates: Sequence[float]) -> list[_Learner]:
        settings, size = self._settings, min(len(rows), _LARGE_BATCH if len(rows) >= _MANY_IMAGES else _BATCH)
        if size < 2:
            raise UserError("an attentive probe needs at least two training images")
        steps = _steps(len(rows) / size, settings.epochs)
        queries = settings.queries or max(_FEWEST_QUERIES, len(self._scale) // 64)
        learners = [_Learner(self._scale, queries, len(self._examples.classes)).to(self._device.place) for _ in rates]
        groups = [{"params": one.parameters(), "lr": rate} for one, rate in zip(learners, rates, strict=True)]
        optimiser = torch.optim.AdamW(groups, weight_decay=settings.weight_decay, foreach=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: _share_of_rate(step, steps))
        for batch in islice(_batches(rows, size, settings.seed), steps):
            optimiser.zero_grad()
            torch.stack([self._losses(own, batch).mean() for own in self._outputs(learners, batch)]).sum().backward()
            optimiser.step()
            schedule.step()
        return [learner.eval() for learner in learners]

    def _outputs(self, learners: list[_Learner], rows: np.ndarray) -> list[Tensor]:
        queries = torch.cat([learner.scaled_queries() for learner in learners])
        averages = attended(_on(self._device, self._tokens[rows]), queries).chunk(len(learners), 1)
        return [learner(own) for learner, own in zip(learners, averages, strict=True)]

    def _losses(self, outputs: Tensor, rows: np.ndarray) -> Tensor:
        """Of each image [B]. An unknown value adds none."""
        targets = self._device.put(torch.from_numpy(self._targets[rows]))
        if self._task == "classes":
            return F.cross_entropy(outputs, targets.long(), reduction="none")
        loss = F.mse_loss if self._task == "regression" else F.binary_cross_entropy_with_logits
        return (loss(outputs, targets.nan_to_num(), reduction="none") * ~targets.isnan()).mean(1)

    @torch.no_grad()
    def scores(self, learners: list[_Learner], rows: np.ndarray) -> list[Score]:
        """On held-out `rows`. Only classes have hits, so other tasks go by the loss alone."""
        parts = [self._outputs(learners, rows[batch]) for batch in gen_batches(len(rows), _BATCH)]
        found = []
        for outputs in map(torch.cat, zip(*parts, strict=True)):
            is_right = np.zeros(len(rows), bool)
            if self._task == "classes":
                is_right = outputs.argmax(1).cpu().numpy() == self._targets[rows]
            loss = float(self._losses(outputs, rows).sum().nan_to_num(math.inf))
            found.append(Score.of(loss, is_right, self._examples.groups[rows]))
        return found


def _steps(of_an_epoch: float, epochs: int | None) -> int:
    if epochs:
        return math.ceil(epochs * of_an_epoch)
    return math.ceil(np.clip(_USUAL_STEPS, _FEWEST_EPOCHS * of_an_epoch, _MOST_EPOCHS * of_an_epoch))


def _share_of_rate(step: int, steps: int) -> float:
    """A linear warm-up, under a cosine."""
    return min(1, (step + 1) / (_WARMUP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


def _batches(rows: np.ndarray, size: int, seed: int) -> Iterator[np.ndarray]:
    """Without end. All are whole, as batch norm needs, so one may span two epochs."""
    stream = chain.from_iterable(np.random.default_rng([seed, epoch]).permutation(rows) for epoch in count())
    while True:
        yield np.fromiter(stream, int, size)
