"""Accuracy during training. It is logged, and never used to choose anything."""

import torch
import torch.nn.functional as F

from anchoring.method.wrapper import anchor
from anchorprobe_core.backbones.checkpoint import References
from anchorprobe_core.runtime.loading import cut, load_batches
from anchorprobe_core.runtime.precision import autocast
from anchorprobe_core.runtime.termination import asked_to_stop
from pretrain.feeding import Supply
from pretrain.learner import Learner


@torch.no_grad()
def validate(learner: Learner, supply: Supply, references: References | None) -> dict[str, float] | None:
    """Image i always meets reference i modulo the sample's size, so epochs are comparable. None after SIGTERM."""
    accelerator, recipe, device = learner.accelerator, learner.training.recipe, learner.device
    images, size = supply.images, recipe.batch_size // (accelerator.num_processes * recipe.accumulate)
    chunks = cut(range(len(images)), size)[accelerator.process_index :: accelerator.num_processes]
    labels = device.put(torch.from_numpy(images.labels(learner.training.classes)))
    totals = torch.zeros(3, device=device.place)
    net = learner.result.eval()
    with load_batches(supply.pixels, chunks, device, supply.workers) as batches:
        for rows, pixels in zip(chunks, batches, strict=True):
            if asked_to_stop():
                totals[2] = 1
                break
            x, truth = learner.normalise(pixels), labels[rows.start : rows.stop]
            if references:
                x = anchor(x, learner.normalise(torch.from_numpy(references.pixels.take(rows, 0, mode="wrap"))))
            with autocast(device, learner.precision):
                logits = net(x).float()
            loss = F.cross_entropy(logits, truth, ignore_index=-1, reduction="sum")
            totals[:2] += torch.stack([loss, (logits.argmax(1) == truth).sum()])
    learner.net.train()
    loss, correct, cut_short = accelerator.reduce(totals, "sum").tolist()
    if cut_short:
        return None
    return {"val_loss": loss / max(1, int((labels >= 0).sum())), "val_accuracy": correct / len(images)}
