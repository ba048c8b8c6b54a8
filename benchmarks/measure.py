"""Timing, peak memory, and the stand-in data that the benchmarks share."""

import io
import json
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image
from sklearn.datasets import load_sample_images

from anchorprobe.config.experiment import load_experiment
from anchorprobe.study.study import Study
from anchorprobe_core.runtime.devices import chosen_device

DEVICE = chosen_device()
ON_GPU = DEVICE.is_gpu
DRY_RUN = "ANCHORPROBE_DRY_RUN" in os.environ
"""`benchmarks.gpu --dry-run` sets it. Every line is then run, on toy models."""
TOY_BACKBONE, TOY_SIZE = "test_resnet", 32


def seconds(work: Callable[[], object]) -> float:
    DEVICE.wait()
    start = time.perf_counter()
    work()
    DEVICE.wait()
    return time.perf_counter() - start


def side_by_side(rounds: int, *works: Callable[[], object]) -> list[float]:
    """Median seconds of each. They take turns, so that drift falls on all alike."""
    return [
        statistics.median(times) for times in zip(*([seconds(w) for w in works] for _ in range(rounds)), strict=True)
    ]


@contextmanager
def peak_memory() -> Iterator[list[int]]:
    """Samples, in bytes, of this process's memory apart from mapped files."""
    samples, done, process = [], threading.Event(), psutil.Process()

    def sample() -> None:
        while not done.wait(0.01):
            memory = process.memory_info()
            samples.append(memory.rss - memory.shared)

    threading.Thread(target=sample).start()
    try:
        yield samples
    finally:
        done.set()


def write_jpegs(root: Path, count: int, size: tuple[int, int] = (500, 375)) -> None:
    """A `lists` dataset of crops of two photographs, at ImageNet's usual size. No two files are alike."""
    rng, photographs, crops = np.random.default_rng(0), load_sample_images().images, []
    for index in range(64):
        left, top = rng.integers(50, size=2)
        crop = Image.fromarray(photographs[index % 2][top : top + 375, left : left + 500]).resize(size)
        crop.save(file := io.BytesIO(), "JPEG", quality=90)
        crops.append(file.getvalue())
    for label in range(100):
        (root / str(label)).mkdir(parents=True)
    for index in range(count):
        (root / f"{index % 100}/{index}.jpg").write_bytes(crops[index % 64] + str(index).encode())
    (root / "train.txt").write_text("".join(f"{index % 100}/{index}.jpg {index % 100}\n" for index in range(count)))


def study_in(folder: Path, **config: Any) -> Study:
    """A study of the JPEGs in `<folder>/data`. They repeat a few crops, which are not to be taken for copies."""
    jpegs = {"kind": "lists", "root": str(folder / "data"), "find_copies": False}
    data = {"output": str(folder / "out"), "datasets": {"data": jpegs}}
    (folder / "study.yaml").write_text(json.dumps(data | config))
    return Study(load_experiment(folder / "study.yaml"))
