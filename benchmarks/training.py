"""An anchored step beside a standard one, and training from files beside timm's loader in a plain loop."""

import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F

from anchorprobe_core.runtime.loading import default_workers, load_batches
from anchorprobe_core.runtime.precision import autocast
from anchorprobe_core.runtime.processes import join
from anchorprobe_core.runtime.terminal import silenced
from benchmarks.measure import DEVICE, DRY_RUN, ON_GPU, TOY_BACKBONE, TOY_SIZE, side_by_side, study_in, write_jpegs
from pretrain.batches import Batches
from pretrain.learner import Learner
from pretrain.model import card_of

BATCH, STEPS = (256, 60) if ON_GPU and not DRY_RUN else (16, 8)
POLICY = "rand-m9-mstd0.5-inc1"


def prepared(folder: Path, backbone: str, anchoring: dict[str, Any] | None) -> tuple[Learner, Batches]:
    augmentation = {"min_crop_area": 0.08, "policy": POLICY, "erase": 0.25, "mixup": 0.8, "cutmix": 1.0}
    recipe = {"backbone": TOY_BACKBONE, "image_size": TOY_SIZE} if DRY_RUN else {"backbone": backbone}
    recipe |= {"dataset": "data", "steps": STEPS, "batch_size": BATCH, "anchoring": anchoring}
    study = study_in(folder, models={"m": {"pretrain": recipe | {"augmentation": augmentation}}})
    card = card_of(training := study.run("m", 0).training)
    return Learner(training, card, join()), Batches(training, card.preprocessing, 1)


def step(folder: Path, backbone: str) -> None:
    def stepper(anchoring: dict[str, Any] | None) -> Callable[[], object]:
        learner, make = prepared(folder, backbone, anchoring)
        batch = make(0)
        batches = itertools.repeat(batch._make(part.pin_memory() for part in batch) if DEVICE.pins_memory else batch)
        learner.step(0, batches)
        return lambda: [learner.step(index, batches) for index in range(4 if ON_GPU else 1)]

    anchored, standard = side_by_side(7, stepper({}), stepper(None))
    print(f"step, {backbone}: anchored takes {anchored / standard:.3f}x the standard time", flush=True)


def from_files(folder: Path, backbone: str) -> None:
    learner, make = prepared(folder, backbone, None)
    device, workers = learner.device, default_workers(learner.device)
    card, size = learner.backbone.card, learner.backbone.card.preprocessing.image_size
    net = timm.create_model(card.backbone, num_classes=100).to(device.place)
    optimizer = timm.optim.create_optimizer_v2(net, "adamw", lr=1e-3, weight_decay=0.05)
    mix = timm.data.Mixup(0.8, 1.0, label_smoothing=0, num_classes=100)

    def ours() -> None:
        with load_batches(make, range(STEPS), device, workers) as batches:
            for index in range(STEPS):
                learner.step(index, batches)

    def plain() -> None:
        options = {"auto_augment": POLICY, "re_prob": 0.25, "re_mode": "pixel", "interpolation": "bicubic"}
        options |= {"num_workers": workers, "persistent_workers": False, "pin_memory": device.pins_memory}
        options |= {"device": device.place, "use_prefetcher": not DRY_RUN}  # It needs a real GPU's streams.
        data = timm.data.ImageDataset(str(folder / "data"))
        for x, y in timm.data.create_loader(data, (3, size, size), BATCH, is_training=True, **options):
            x, y = mix(device.put(x), device.put(y))
            with autocast(device, learner.precision):
                loss = F.cross_entropy(net(x), y)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    with autocast(device, learner.precision):
        for model in (net, learner.net):
            model(torch.randn(BATCH, 3, size, size, device=device.place)).sum().backward()
    took, peer = side_by_side(1 if ON_GPU else 5, ours, plain)
    print(f"from files, {backbone}: {BATCH * STEPS / took:.1f} images/s, {peer / took:.2f}x timm's rate", flush=True)


def main() -> None:
    vit = "vit_base_patch16_224" if ON_GPU else "vit_tiny_patch16_224"
    with tempfile.TemporaryDirectory() as name, silenced(True):
        write_jpegs(Path(name, "data"), BATCH * STEPS)
        step(Path(name), vit if ON_GPU else "vit_small_patch16_224")
        step(Path(name), "swinv2_tiny_window8_256")
        from_files(Path(name), vit)


if __name__ == "__main__":
    main()
