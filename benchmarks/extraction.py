"""Extraction from JPEG files and shared pixels, beside the bare forward passes and, on a GPU, a plain fp32 loop."""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

from anchorprobe.steps.importing import import_missing
from anchorprobe_core.backbones import build
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.data.pixels.sharing import shared_pixels
from anchorprobe_core.data.pixels.store import PixelCache
from anchorprobe_core.runtime.loading import default_workers
from anchorprobe_core.runtime.precision import autocast
from anchorprobe_core.runtime.processes import join
from anchorprobe_core.runtime.terminal import silenced
from benchmarks.measure import (
    DEVICE,
    DRY_RUN,
    ON_GPU,
    TOY_BACKBONE,
    TOY_SIZE,
    seconds,
    side_by_side,
    study_in,
    write_jpegs,
)
from feature_cache.extract import fill, make_extractor
from feature_cache.missing import Work


@torch.no_grad()
def compare(folder: Path, backbone: str, size: int, count: int, K: int = 4, compiled: bool = False) -> None:
    """Loading the model is left out on every side; starting workers, decoding and writing shards are in."""
    if DRY_RUN:
        backbone, size = TOY_BACKBONE, TOY_SIZE
    card = ModelCard(backbone=backbone, anchored=True, preprocessing=Preprocessing(image_size=size))
    net = build.create(card).net
    build.save_model(folder / backbone, card, net.state_dict())
    batch, precision = 256 if ON_GPU and not DRY_RUN else 32, DEVICE.automatic_precision
    features = {"batch_size": batch, "precision": precision, "compile": compiled}
    features |= {"references": {"count": K, "bank": {"dataset": "data", "size": 16}}}
    study = study_in(folder, models={"m": {"weights": str(folder / backbone)}}, features=features)
    import_missing(study.runs())
    request, accelerator = study.run("m", 0).request(None), join()
    device, images = DEVICE, study.data.manifest("data").part("data", "train")
    work, extractor = Work([request], images.take(slice(count))), make_extractor(request, device)
    resident = torch.randn(batch, 6, size, size, device=device.place).contiguous(memory_format=extractor.memory_format)

    no_pixels, pixels = PixelCache(folder / "none"), PixelCache(folder, 10**10)
    shared_pixels(pixels, work.images, card.preprocessing, None)

    def ours(work: Work = work, cache: PixelCache = no_pixels) -> None:
        shutil.rmtree(request.store.folder, ignore_errors=True)
        fill(work, extractor, accelerator, backbone, cache)

    def bare() -> None:
        for _ in range(K * count // batch):
            with autocast(device, precision):
                extractor.model(resident)

    def plain() -> None:
        data = ImageFolder(folder / "data", timm.data.create_transform(size))
        loader = DataLoader(
            data, batch, sampler=range(count // 8), num_workers=default_workers(device), pin_memory=device.pins_memory
        )
        references, rows = torch.randn(K, 1, 3, size, size, device=device.place), []
        for x, _ in loader:
            x = x.to(device.place)
            rows.append(torch.stack([net(torch.cat([r.expand_as(x), x - r], 1)) for r in references]).mean(0).cpu())
        np.save(folder / "plain.npy", torch.cat(rows).numpy())

    ours(replace(work, images=images.take(slice(batch))))
    took, shared, floor = side_by_side(1 if ON_GPU else 3, ours, lambda: ours(cache=pixels), bare)
    line = f"{backbone}, K = {K}, {precision}, compile={compiled}: {count / took:.1f} images/s, "
    line += f"{floor / took:.0%} of bare, and {floor / shared:.0%} from shared pixels"
    if ON_GPU and not compiled:
        net.to(device.place)
        line += f", {8 * seconds(plain) / took:.1f}x a plain fp32 loop"
    print(line, flush=True)


def main(part: str = "vit") -> None:
    """On a GPU, `part` is vit, compiled or swin."""
    count = 128 if DRY_RUN or not ON_GPU else 4096 if part == "swin" else 16_384
    with tempfile.TemporaryDirectory() as name, silenced(True):
        write_jpegs(Path(name, "data"), count)
        if not ON_GPU:
            compare(Path(name), "vit_small_patch16_224", 224, 32)
        elif part == "swin":
            compare(Path(name), "swinv2_base_window8_256", 256, count)
        else:
            compare(Path(name), "vit_base_patch16_224", 224, count, compiled=part == "compiled")
            if part == "vit":
                compare(Path(name), "vit_base_patch16_224", 224, count, K=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
