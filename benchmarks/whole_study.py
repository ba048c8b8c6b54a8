"""Whole commands, from start to report, beside an earlier commit or a plain script."""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from time import perf_counter
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parent.parent
PYTHON = [sys.executable, "-P"]
BACKBONES = [
    f"timm/{name}"
    for name in (
        "resnet18.a1_in1k",
        "mobilenetv3_small_100.lamb_in1k",
        "mobilenetv3_large_100.ra_in1k",
        "efficientnet_b0.ra_in1k",
    )
]
Config = dict[str, Any]


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak: int
    """Bytes of all its processes together, with shared pages counted once."""
    output: str


def measured(command: list[Any], folder: Path, code: Path = ROOT) -> Measured:
    """Run it in `folder`, with the packages that lie in `code`."""
    with tempfile.TemporaryFile("w+") as log:
        start, peak = perf_counter(), 0
        environment = os.environ | {"PYTHONPATH": str(code)}
        process = psutil.Popen(list(map(str, command)), cwd=folder, stdout=log, env=environment)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(one.memory_full_info().pss for one in [process, *process.children(True)]))
                process.wait(0.5)
        seconds = perf_counter() - start
        log.seek(0)
        output = log.read()
    if process.returncode:
        sys.exit(f"{output}\n{command} failed")
    return Measured(seconds, peak, output)


def run(config: Config, folder: Path, name: str, *options: str, code: Path = ROOT) -> Measured:
    """Into an empty output folder."""
    (folder / f"{name}.yaml").write_text(json.dumps(config | {"output": name}))
    result = measured([*PYTHON, "-m", "anchorprobe", "run", f"{name}.yaml", *options], folder, code)
    print(f"  {name}: {result.seconds:.1f} s, peak {result.peak / 1e9:.2f} GB", flush=True)
    return result


def accuracies(output: Path) -> dict[str, float]:
    """Of each model, over all its cells."""
    with (output / "results.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    models = dict.fromkeys(row["model"] for row in rows)
    return {name: statistics.mean(float(row["accuracy"]) for row in rows if row["model"] == name) for name in models}


def pretraining(data: Path, _: Path) -> Config:
    vit = {"patch_size": 4, "embed_dim": 64, "depth": 2, "num_heads": 2}
    recipe = {"dataset": "cifar", "backbone": "vit_tiny_patch16_224", "backbone_args": vit, "image_size": 32}
    recipe |= {"crop_pct": 1.0, "steps": 600, "batch_size": 128, "augmentation": {"crop": "pad"}}
    return {
        "seeds": [0, 1],
        "datasets": {"cifar": {"kind": "hub", "path": str(data / "cifar100"), "label_column": "fine_label"}},
        "pretrain": recipe,
        "models": {"standard": {"pretrain": {}}, "masked": {"pretrain": {"anchoring": {}}}},
        "evaluations": {"cifar": {"dataset": "cifar"}},
    }


def _on_pacs(data: Path, models: dict[str, Config], size: int) -> Config:
    geometry = {"image_size": size, "crop_pct": 1.0, "interpolation": "bicubic"}
    return {
        "datasets": {"pacs": {"kind": "lists", "root": str(data / "pacs")}},
        "models": {name: model | geometry for name, model in models.items()},
        "evaluations": {"pacs": {"dataset": "pacs", "probe": {"normalize": "standardize"}}},
    }


def many_models(data: Path, folder: Path) -> Config:
    """Four architectures, with four sets of random weights each."""
    import timm
    import torch

    models = {}
    for backbone, seed in product(("vit_tiny_patch16_224", "resnet10t", "convnext_atto", "regnetx_002"), range(4)):
        torch.manual_seed(seed)
        torch.save(timm.create_model(backbone).state_dict(), file := folder / f"{backbone}-{seed}.pth")
        models[file.stem] = {"weights": str(file), "backbone": backbone}
    return _on_pacs(data, models, 64)


def against_commit(study: Callable[[Path, Path], Config], data: Path, folder: Path, commit: str) -> None:
    (earlier := folder / "code").mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x"], input=archive, cwd=earlier, check=True)
    config = study(data, folder)
    before, now = run(config, folder, "earlier", code=earlier), run(config, folder, "now")
    old, new = accuracies(folder / "earlier"), accuracies(folder / "now")
    gap = max(abs(new[name] - old[name]) for name in old)
    print(f"  {before.seconds / now.seconds:.2f}x; the models' accuracies differ by at most {100 * gap:.2f} points")


def against_one_job(study: Callable[[Path, Path], Config], data: Path, folder: Path) -> None:
    config = study(data, folder)
    one, two = (run(config, folder, f"jobs-{jobs}", f"--jobs={jobs}") for jobs in (1, 2))
    print(f"  two jobs: {one.seconds / two.seconds:.2f}x the speed, {two.peak / one.peak:.2f}x the memory")


def against_plain_script(data: Path, folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    for name, file in product(BACKBONES, ("config.json", "model.safetensors")):
        hf_hub_download(name, file)  # So that neither side is timed on it.
    plain = measured([*PYTHON, ROOT / "benchmarks/plain_script.py", data / "pacs", 112, *BACKBONES], folder)
    print(f"  plain script: {plain.seconds:.1f} s, peak {plain.peak / 1e9:.2f} GB", flush=True)
    ours = run(_on_pacs(data, {name: {"weights": name} for name in BACKBONES}, 112), folder, "now")
    theirs = json.loads(plain.output.splitlines()[-1])
    for name, accuracy in accuracies(folder / "now").items():
        print(f"  {name}: {accuracy:.2%}, against {theirs[name]:.2%}")
    print(f"  {plain.seconds / ours.seconds:.2f}x")


def main() -> None:
    parts: dict[str, Callable[[Path], None]] = {
        "pretraining": lambda folder: against_commit(pretraining, data, folder, given.commit),
        "models": lambda folder: against_commit(many_models, data, folder, given.commit),
        "plain": lambda folder: against_plain_script(data, folder),
        "memory": lambda folder: against_one_job(many_models, data, folder),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=parts, help="all by default")
    parser.add_argument("--commit", default="f6487c2")
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds pacs/ and cifar100/")
    parser.add_argument("--keep", type=Path, help="a folder to keep the outputs in")
    given = parser.parse_args()
    data = given.data.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.part or parts:
            print(name, flush=True)
            (folder := Path(given.keep or scratch, name).resolve()).mkdir(parents=True)
            parts[name](folder)


if __name__ == "__main__":
    main()
