"""`normalize: auto` beside the other scalings, and the number of images from which `standardize` is as good."""

import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import anchorprobe
from probe import LinearProbe

CONFIG = Path(__file__).with_suffix(".yaml")
DOMAINS = ("art_painting", "cartoon", "photo", "sketch")


def few_shots(overrides: list[str]) -> None:
    summary = pd.read_csv(anchorprobe.run(CONFIG, overrides) / "summary.csv")
    means = summary[summary["scope"].str.startswith("mean")]
    print((100 * means.pivot_table("accuracy", "model", ["evaluation", "setting"], sort=False)).round(1).to_string())


def gain(X: np.ndarray, y: np.ndarray, size: int, test: Any) -> float:
    """Of the few-image form over `standardize`, in points, as a mean over three draws of `size` rows."""
    gains = []
    for seed in range(3):
        rows = np.random.default_rng(seed).permutation(len(y))[:size]
        with patch("probe.kinds.linear.PLENTY_OF_IMAGES", np.inf):
            few, plain = (LinearProbe(normalize=how).fit(X[rows], y[rows]) for how in ("auto", "standardize"))
        gains.append(few.score(test.values, test.labels) - plain.score(test.values, test.labels))
    return 100 * float(np.mean(gains))


def threshold(overrides: list[str]) -> None:
    """With ResNet-50, whose columns suffer most. PACS leaves out each domain, and fits on both splits of the rest."""

    def features(dataset: str, split: str, domain: str | None = None) -> Any:
        where = {"dataset": dataset, "split": split, "domain": domain}
        return anchorprobe.features(CONFIG, model="resnet50(normalize=auto)", overrides=overrides, **where)

    pacs = {(domain, split): features("pacs", split, domain) for domain in DOMAINS for split in ("train", "test")}
    train, test = features("cifar", "train"), features("cifar", "test")
    for size in (125, 250, 500, 1000):
        gains = []
        for target in DOMAINS:
            pool = [part for (domain, _), part in pacs.items() if domain != target]
            X, y = (np.concatenate([getattr(part, name) for part in pool]) for name in ("values", "labels"))
            gains.append(gain(X, y, size, pacs[target, "test"]))
        cifar = gain(train.values, train.labels, size, test)
        print(f"{size} images: PACS OOD {np.mean(gains):+.1f}, CIFAR-100 {cifar:+.1f}", flush=True)
    print(f"2000 images: CIFAR-100 {gain(train.values, train.labels, 2000, test):+.1f}")


if __name__ == "__main__":
    few_shots(sys.argv[1:])
    threshold(sys.argv[1:])
