"""The optimiser step. Nothing in it waits for the device."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from accelerate import Accelerator
from timm.data import Mixup
from timm.optim import create_optimizer_v2
from timm.utils import ModelEmaV3
from torch import Tensor, nn

from anchoring.method.masking import masked_loss
from anchoring.method.wrapper import Anchored
from anchorprobe_core.backbones.build import Normalise
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.runtime.devices import device_at
from anchorprobe_core.runtime.pace import on_the_clock
from anchorprobe_core.runtime.precision import autocast
from pretrain.batches import Batch
from pretrain.model import initial_model
from pretrain.settings import PretrainSettings
from pretrain.streams import Stream, seed_globals
from pretrain.training import Training


class Learner:
    def __init__(self, training: Training, card: ModelCard, accelerator: Accelerator) -> None:
        self.training, self.accelerator, self.device = training, accelerator, device_at(accelerator.device)
        recipe = training.recipe
        self.precision = self.device.precision(recipe.precision)
        self.normalise = Normalise(card.preprocessing, self.device)
        self.backbone = initial_model(training, card)
        self.net = self.backbone.on(self.device)
        if not self.device.is_gpu:
            spare_narrow_convolutions(self.net)
        self.ema = ModelEmaV3(self.net, recipe.ema_decay, use_warmup=True) if recipe.ema_decay else None
        self.optimizer = _optimizer(self.net, recipe)
        self.scaler = torch.amp.GradScaler(self.device.place.type, enabled=self.precision == "fp16")
        with on_the_clock():
            self.model = accelerator.prepare_model(Anchored(self.net) if card.anchored else self.net)
        if accelerator.num_processes > 2 and not self.device.is_gpu:
            self.model.register_comm_hook(None, _mean_in_rank_order)
        self.forward = torch.compile(self.model) if recipe.compile else self.model
        mixup, cutmix = recipe.augmentation.mixup, recipe.augmentation.cutmix
        self.mix = None
        if mixup or cutmix:
            self.mix = Mixup(mixup, cutmix, label_smoothing=0.0, num_classes=card.num_classes)
        self.totals = torch.zeros(2, 2, device=self.device.place)
        """Summed loss and sample count (columns), of unmasked and masked samples (rows)."""

    @property
    def result(self) -> Any:
        """The model that is validated and saved."""
        return self.ema.module if self.ema else self.net

    def step(self, step: int, batches: Iterator[Batch]) -> None:
        recipe = self.training.recipe
        for group in self.optimizer.param_groups:
            group["lr"] = self.training.learning_rate(step) * group.get("lr_scale", 1.0)
        for part in range(recipe.accumulate):
            batch = next(batches)
            share = self.accelerator.process_index * recipe.accumulate + part
            seed_globals(Stream.STEP.seeds(self.training.seed, step, share)[0], self.device)
            with nullcontext() if part + 1 == recipe.accumulate else self.accelerator.no_sync(self.model):
                self.scaler.scale(self._loss(batch) / recipe.accumulate).backward()
        if recipe.clip_norm:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.net.parameters(), recipe.clip_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        if self.ema:
            self.ema.update(self.net, step)

    def _loss(self, batch: Batch) -> Tensor:
        anchoring, size = self.training.recipe.anchoring, len(batch.labels)
        targets, masked = self.device.put(batch.labels), self.device.put(batch.masked)
        images = self.normalise(batch.pixels)
        x = images[:size]
        if self.mix:
            x, targets = self.mix(x.clone(), targets)  # It works in place, and references stay unmixed.
        if self.training.recipe.augmentation.subtract:
            x = torch.where(masked[:, None, None, None], x - images[-size:], x)
        with autocast(self.device, self.precision):
            logits = self.forward(x, images[-size:], masked=masked) if anchoring else self.forward(x)
        losses = masked_loss(
            logits,
            targets,
            masked,
            masked_target=anchoring.masked_target if anchoring else "label",
            label_smoothing=self.training.recipe.label_smoothing,
            reduction="none",
        )
        self.totals.index_add_(0, masked.long(), torch.stack([losses.detach(), torch.ones_like(losses)], 1))
        return losses.mean()

    def _parts(self) -> dict[str, Any]:
        parts = {"net": self.net, "optimizer": self.optimizer, "scaler": self.scaler, "ema": self.ema}
        return {name: part for name, part in parts.items() if part is not None}

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        # Another device lays its weights out otherwise, and a fused optimiser pairs them with its state by address.
        for parameter, moments in self.optimizer.state.items():
            for name, moment in moments.items():
                if moment is not None and moment.shape == parameter.shape and parameter.ndim > 1:
                    moments[name] = torch.empty_like(parameter).copy_(moment)


def _optimizer(net: nn.Module, recipe: PretrainSettings) -> torch.optim.Optimizer:
    is_adam = recipe.optimizer == "adamw"
    optimizer = create_optimizer_v2(
        net,
        recipe.optimizer if is_adam or recipe.nesterov else "momentum",
        lr=recipe.learning_rate,
        weight_decay=recipe.weight_decay,
        momentum=recipe.momentum,
        layer_decay=recipe.layer_decay,
        fused=True,
        **({"betas": (recipe.momentum, 0.999)} if is_adam else {}),
    )
    if recipe.decay_all:  # timm's own switch is ignored under layer_decay.
        for group in optimizer.param_groups:
            group["weight_decay"] = recipe.weight_decay
    if not is_adam and recipe.momentum:  # Fused SGD leaves it unfilled if fp16's scaler skips the first step.
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def spare_narrow_convolutions(net: nn.Module) -> None:
    """Before training on a CPU: give strided 1 x 1 convolutions of under 8 channels their input channels first.

    With AVX2, torch 2.14 corrupts memory in their backward pass if it comes channels last, as our images do.
    """
    for layer in net.modules():
        if not isinstance(layer, nn.Conv2d):
            continue
        if layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.weight.shape[1] < 8:
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())


def _mean_in_rank_order(_: object, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """A ring sums in an order that follows the bucket layout, which differs in the first step after a resume."""
    gathered = [torch.empty_like(bucket.buffer()) for _ in range(dist.get_world_size())]
    done = dist.all_gather(gathered, bucket.buffer(), async_op=True).get_future()
    return done.then(lambda _: sum(gathered[1:], gathered[0]) / len(gathered))
