"""One core's rate of training batches and of evaluation pixels, and how often the probe stage reads its store."""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from anchorprobe.config.experiment import load_experiment
from anchorprobe.running.runner import perform
from anchorprobe.study.study import Study
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.data.pixels.sharing import shared_pixels
from anchorprobe_core.data.pixels.store import PixelCache
from anchorprobe_core.runtime.devices import CPU
from anchorprobe_core.runtime.loading import load_batches
from anchorprobe_core.runtime.terminal import silenced
from anchorprobe_core.storage import formats
from benchmarks import large_report, whole_study
from benchmarks.measure import seconds, side_by_side, study_in, write_jpegs
from feature_cache import store
from pretrain.batches import Batches
from pretrain.feeding import training_pixels
from pretrain.model import card_of


def batches(data: Path, folder: Path) -> str:
    """After an epoch, so that both ways have every image decoded."""
    study = Study(load_experiment(whole_study.pretraining(data, folder) | {"output": folder / "cifar"}))
    training = study.run("standard", 0).training
    preprocessing, steps = card_of(training).preprocessing, range(training.steps_per_epoch)
    ways = [Batches(training, preprocessing, 1, one) for one in (training_pixels(training, preprocessing, 600), None)]
    assert all(torch.equal(ways[0](step).pixels, ways[1](step).pixels) for step in steps)
    gathered, singly = side_by_side(5, *(lambda way=way: list(map(way, steps)) for way in ways))
    count = len(steps) * training.recipe.batch_size
    return f"CIFAR batches: {count / gathered:,.0f} images/s, {singly / gathered:.1f}x those made image by image"


def pixels(folder: Path) -> str:
    write_jpegs(folder / "data", count := 512)
    images = study_in(folder, models={"m": {"weights": "pixels"}}).data.manifest("data").part("data", "train")
    preprocessing, cuts = Preprocessing(image_size=224), np.arange(count).reshape(-1, 64)
    stored = shared_pixels(PixelCache(folder, 10**9), images, preprocessing, 0)
    shared, decoded = side_by_side(
        3, lambda: list(map(stored, cuts)), lambda: [preprocessing.pixels(images, rows) for rows in cuts]
    )

    def start_workers() -> None:
        with load_batches(int, range(2), CPU, 2) as done:
            list(done)

    return (
        f"shared pixels at 224 px: {count / shared:,.0f} images/s, {decoded / shared:.0f}x decoding\n"
        f"starting and stopping two loader workers: {seconds(start_workers):.2f} s"
    )


@contextmanager
def bytes_read() -> Iterator[list[int]]:
    """A list that gains the size of each checksum pass over a feature shard, and of each array taken from one."""
    sizes: list[int] = []
    safe_open, is_intact = formats.safe_open, store.is_intact

    class Counted:
        def __init__(self, source: Any) -> None:
            self.source = source

        def __getattr__(self, name: str) -> Any:
            return getattr(self.source, name)

        def __getitem__(self, rows: slice) -> np.ndarray:
            sizes.append((array := self.source[rows]).nbytes)
            return array

        def get_tensor(self, name: str) -> np.ndarray:
            sizes.append((array := self.source.get_tensor(name)).nbytes)
            return array

        def get_slice(self, name: str) -> "Counted":
            return Counted(self.source.get_slice(name))

    @contextmanager
    def counted_open(path: Path, framework: str) -> Iterator[Any]:
        with safe_open(path, framework) as file:
            yield Counted(file) if "features" in path.parts else file

    def counted_check(shard: Path) -> bool:
        sizes.append(shard.stat().st_size)
        return is_intact(shard)

    with patch.object(formats, "safe_open", counted_open), patch.object(store, "is_intact", counted_check):
        yield sizes


def probe_reads(folder: Path) -> str:
    large_report.write_data(folder)
    config = large_report.config_in(folder, {"weights": "pixels", "image_size": 16})
    study = Study(load_experiment(config))
    perform(study, study.runs(), ["extract"])
    time.sleep(0.05)  # The checksum of a shard from the clock's current tick is not remembered.
    with bytes_read() as sizes:
        perform(study, study.runs(), ["probe"])
    shards = study.run("pixels", 0).request("digits").store.shards()
    times = sum(sizes) / sum(shard.stat().st_size for shard in shards)
    return f"the probe stage with 95 corrupted targets reads its store {times:.3f} times"


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name, silenced(True):
        print(batches(Path(sys.argv[1] if sys.argv[1:] else "data"), Path(name)))
        print(pixels(Path(name)))
        print(probe_reads(Path(name)))
