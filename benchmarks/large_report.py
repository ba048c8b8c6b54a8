"""The report of 30 arms by 95 corrupted targets: its seconds and its size. An argument names a folder to keep it in."""

import re
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from anchorprobe.config.experiment import load_experiment
from anchorprobe.running.runner import perform
from anchorprobe.study.study import Study
from anchorprobe_core.runtime.terminal import silenced
from benchmarks.measure import seconds

TRAIN, TEST, CORRUPTIONS = 600, 100, 19


def write_data(root: Path) -> None:
    """Digits, and noisy copies of their test split in the layout of ImageNet-C."""
    digits, rng = load_digits(), np.random.default_rng(0)
    tests = range(TRAIN, TRAIN + TEST)
    sets = {"clean/train": (range(TRAIN), 0.0), "clean/test": (tests, 0.0)}
    for kind, severity in product(range(CORRUPTIONS), range(1, 6)):
        sets[f"shifted/noise{kind:02d}/{severity}"] = tests, severity * (0.4 + kind / 15)
    for name, (rows, noise) in sets.items():
        for row in rows:
            pixels = (digits.images[row] + rng.normal(0, noise, (8, 8))).clip(0, 16) * 255 / 16
            (folder := root / name / str(digits.target[row])).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{row}.png")


def config_in(folder: Path, model: dict[str, Any]) -> dict[str, Any]:
    return {
        "output": folder / "out",
        "datasets": {name: {"kind": "folders", "root": folder / name} for name in ("clean", "shifted")},
        "models": {"pixels": model},
        "evaluations": {"digits": {"dataset": "clean", "target_datasets": ["shifted"]}},
    }


def main(folder: Path) -> None:
    write_data(folder)
    sweep = {"image_size": [4, 5, 6, 7, 8], "probe.C": [1e-4, 1e-3, 1e-2, 0.1, 1, 10]}
    study = Study(load_experiment(config_in(folder, {"weights": "pixels", "sweep": sweep})))
    (folder / "study.yaml").write_bytes(study.experiment.text)
    with silenced(True):
        perform(study, study.runs(), ["extract", "probe"])
        took = seconds(lambda: perform(study, study.runs(), ["report"]))
    page = (folder / "out/report.html").read_text(encoding="utf-8")
    print(f"{took:.1f} s; the page has {len(page) / 1e6:.1f} MB and {len(re.findall('<tr', page)):,} table rows")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch).resolve())
