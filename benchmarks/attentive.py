"""The attentive head: on a planted task, beside a plain training loop, and as the images grow.

python -m benchmarks.attentive planted
python -m benchmarks.attentive plain CONFIG EVALUATION
python -m benchmarks.attentive scale IMAGES
"""

import sys
import tempfile
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

import anchorprobe
from anchorprobe.config.experiment import load_experiment
from anchorprobe.task.classes import Classes
from anchorprobe_core.storage.hashes import HASH
from benchmarks.measure import peak_memory, seconds
from feature_cache.store import OpenStore, Store
from probe.kinds.attentive import Attentive
from probe.method import Examples


def one_telling_patch(
    count: int, length: int, width: int, classes: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Tokens [N, L, D] of noise, of which one is marked as the object and points toward its class; and the classes."""
    directions = np.linalg.qr(np.random.default_rng(0).normal(size=(width, classes + 1)))[0].T
    rng = np.random.default_rng([1, seed])
    tokens, labels = rng.standard_normal((count, length, width), np.float32), rng.integers(classes, size=count)
    tokens[np.arange(count), rng.integers(length, size=count)] += 5 * (directions[-1] + directions[labels])
    return tokens.astype(np.float16), labels


def planted(folder: Path) -> None:
    """Through `compare`: 64 patches of noise, of which one is its class's pattern, and a random ViT."""
    rng = np.random.default_rng(0)
    patterns = 255 * rng.integers(2, size=(8, 4, 4, 3))
    for (split, each), label in product((("train", 40), ("test", 100)), range(len(patterns))):
        (folder / split / str(label)).mkdir(parents=True)
        for number in range(each):
            pixels, (row, column) = rng.integers(256, size=(32, 32, 3), dtype=np.uint8), 4 * rng.integers(8, size=2)
            pixels[row : row + 4, column : column + 4] = patterns[label]
            Image.fromarray(pixels).save(folder / split / str(label) / f"{number}.png")
    torch.manual_seed(0)
    shape = {"img_size": 32, "patch_size": 4, "embed_dim": 64, "depth": 2, "num_heads": 2, "num_classes": 0}
    net = timm.create_model("vit_tiny_patch16_224", **shape, global_pool="avg")
    model = {"factory": net, "image_size": 32, "crop_pct": 1.0, "features": {"layer": "blocks.1"}}
    with tempfile.TemporaryDirectory() as output:
        found = anchorprobe.compare(folder, {"vit": model}, probe=["linear", "attentive"], output=output, quiet=True)
        print(found.cells[["probe", "n_train", "n", "accuracy"]].to_string(index=False))


class PlainHead(nn.Module):
    """Efficient probing, with none of the product's code."""

    def __init__(self, width: int, classes: int, queries: int) -> None:
        super().__init__()
        self.queries, self.value = nn.Parameter(0.02 * torch.randn(queries, width)), nn.Linear(width, width, bias=False)
        self.classifier = nn.Sequential(nn.BatchNorm1d(width, affine=False), nn.Linear(width, classes))

    def forward(self, tokens: Tensor) -> Tensor:
        count, width = self.queries.shape
        pooled = (self.queries @ tokens.mT / width**0.5).softmax(-1) @ tokens
        slices = self.value.weight.view(count, -1, width)
        return self.classifier(torch.einsum("bqd,qwd->bqw", pooled, slices).flatten(1))


def trained_plainly(tokens: Tensor, labels: Tensor, rate: float, is_ours: bool) -> Callable[[Tensor], Tensor]:
    """By the recipe in the manual if it `is_ours`; else with 32 queries, torch's initialisation and one rate."""
    torch.manual_seed(0)
    width, steps = tokens.shape[2], 200
    head = PlainHead(width, int(labels.max()) + 1, max(8, width // 64) if is_ours else 32)
    groups = [{"params": [head.queries]}, {"params": [head.value.weight]}, {"params": head.classifier.parameters()}]
    scale = tokens.std((0, 1)) if is_ours else 1
    if is_ours:
        nn.init.eye_(head.value.weight), nn.init.zeros_(head.queries), nn.init.zeros_(head.classifier[1].weight)
        groups[0]["lr"], groups[1]["lr"] = rate * 64 / width**0.5, rate * 16 / width
    optimiser = torch.optim.AdamW(groups, rate, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    tokens = tokens / scale
    for _ in range(steps):
        rows = torch.randperm(len(labels))[:32]
        optimiser.zero_grad()
        nn.functional.cross_entropy(head(tokens[rows]), labels[rows]).backward()
        optimiser.step()
        schedule.step()
    return torch.no_grad()(lambda given: head.eval()(given / scale))


def tuned_plainly(X: Tensor, y: Tensor, rates: tuple[float, ...], is_ours: bool) -> Callable[[Tensor], Tensor]:
    """At the rate with the lowest loss on one fifth."""
    fit, held = train_test_split(np.arange(len(y)), test_size=0.2, stratify=y, random_state=0)
    tried = {rate: trained_plainly(X[fit], y[fit], rate, is_ours)(X[held]) for rate in rates}
    return trained_plainly(
        X, y, min(rates, key=lambda rate: nn.functional.cross_entropy(tried[rate], y[held])), is_ours
    )


def plain(config: str, evaluation: str) -> None:
    """On the cached tokens of a finished study."""
    experiment = load_experiment(config)
    cells = anchorprobe.results(experiment.output).cells.query("evaluation == @evaluation").copy()
    where = {"dataset": experiment.settings.evaluations[evaluation].dataset, "evaluation": evaluation, "quiet": True}

    def read(model: str, domain: str, split: str) -> tuple[Tensor, Tensor]:
        found = anchorprobe.features(config, model=model, domain=domain, split=split, **where)
        return torch.from_numpy(found.values), torch.from_numpy(found.labels)

    for (model, source), own in cells.groupby(["model", "source"]):
        X, y = read(model, source, "train")
        heads = {"our recipe and rate": trained_plainly(X, y, own["learning_rate"].iloc[0], is_ours=True)}
        heads["our recipe"] = tuned_plainly(X, y, (1e-3, 3e-3, 1e-2, 3e-2), is_ours=True)
        heads["the usual recipe"] = tuned_plainly(X, y, (3e-4, 1e-3, 3e-3), is_ours=False)
        for row, target in own["target"].items():
            X, y = read(model, target, "test")
            for name, head in heads.items():
                cells.loc[row, name] = float((head(X).argmax(1) == y).float().mean())
    print(cells.groupby(["model", "setting"])[["accuracy", *heads]].mean())


def scale(folder: Path, count: int) -> None:
    """A default fit on a ViT-S/16's shape of tokens, in shards as extraction writes them."""
    store, labels, shard = Store(folder), [], 890
    hashes: Any = np.array([f"{row:032x}" for row in range(count)], HASH)
    for start in range(0, count, shard):
        tokens, own = one_telling_patch(min(shard, count - start), 196, 384, classes=10, seed=start + 1)
        store.add(hashes[start : start + shard], {"mean": tokens}, {})
        labels.append(own)
    del tokens
    alone, model, heads = np.arange(count), None, []
    features = OpenStore(store).streamed(hashes, "mean")
    examples = Examples(list("0123456789"), features, np.concatenate(labels), alone, alone, Classes(), model)  # type: ignore[arg-type]
    with peak_memory() as samples:
        taken = seconds(lambda: heads.append(Attentive(kind="attentive").fit(examples)))
    tokens, truth = one_telling_patch(500, 196, 384, classes=10)
    size = sum(file.stat().st_size for file in store.shards())
    print(
        f"{count:,} images, {size / 1e6:,.0f} MB of tokens: {taken:.0f} s, {max(samples) / 1e6:,.0f} MB at the peak "
        f"({samples[0] / 1e6:,.0f} before), {np.mean(heads[0].logits(tokens).argmax(1) == truth):.1%} right"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        match sys.argv[1:]:
            case ["planted"]:
                planted(Path(scratch))
            case ["plain", config, evaluation]:
                plain(config, evaluation)
            case ["scale", images]:
                scale(Path(scratch), int(images))
            case _:
                sys.exit(__doc__)
