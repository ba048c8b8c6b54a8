"""Whole commands, from start to report, beside an earlier commit or a plain script."""

import argparse
import compileall
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from time import perf_counter
from typing import Any

import psutil

from anchorprobe_core.runtime.starting import PYTHON

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "a51b310"
BACKBONES = [
    f"timm/{name}"
    for name in (
        "resnet18.a1_in1k",
        "mobilenetv3_small_100.lamb_in1k",
        "mobilenetv3_large_100.ra_in1k",
        "efficientnet_b0.ra_in1k",
    )
]
LARGER = [f"timm/{name}" for name in ("resnet50.a1_in1k", "efficientnet_b0.ra_in1k", "mobilenetv3_large_100.ra_in1k")]
Config = dict[str, Any]


def started(command: list[Any], folder: Path, name: str, code: Path = ROOT) -> psutil.Popen:
    """In `folder`, with the packages that lie in `code`, and with its output in `<name>.log`."""
    with (folder / f"{name}.log").open("w") as log:
        return psutil.Popen(list(map(str, command)), cwd=folder, stdout=log, env=os.environ | {"PYTHONPATH": str(code)})


def seconds(command: list[Any], folder: Path, name: str, code: Path = ROOT) -> float:
    start = perf_counter()
    if started(command, folder, name, code).wait():
        sys.exit(f"{name} failed")
    print(f"  {name}: {(took := perf_counter() - start):.1f} s", flush=True)
    return took


def peak_bytes(command: list[Any], folder: Path, name: str, code: Path = ROOT) -> int:
    """Of all its processes together, with shared pages counted once. Looking slows them, so they are not timed."""
    process, peak = started(command, folder, name, code), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(one.memory_full_info().pss for one in [process, *process.children(True)]))
            process.wait(0.5)
    if process.returncode:
        sys.exit(f"{name} failed")
    print(f"  {name}: {peak / 1e9:.2f} GB", flush=True)
    return peak


def run_of(config: Config, folder: Path, name: str) -> list[Any]:
    """The command that runs it into the empty folder `name`."""
    (folder / f"{name}.yaml").write_text(json.dumps(config | {"output": name}))
    return [*PYTHON, "-m", "anchorprobe", "run", f"{name}.yaml"]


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


def on_pacs(data: Path, models: dict[str, Config], size: int) -> Config:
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
        models[file.stem] = {"weights": str(file), "backbone": backbone, "mean": [0.5] * 3, "std": [0.5] * 3}
    return on_pacs(data, models, 64)


def pretrained(names: list[str], size: int, data: Path, _: Path) -> Config:
    from huggingface_hub import hf_hub_download

    for name, file in product(names, ("config.json", "model.safetensors")):
        hf_hub_download(name, file)  # So that no side is timed on it.
    return on_pacs(data, {name: {"weights": name} for name in names}, size)


def code_of(commit: str, folder: Path) -> Path:
    """Compiled, as an installed copy is."""
    (code := folder / f"code-{commit}").mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x"], input=archive, cwd=code, check=True)
    compileall.compile_dir(code, quiet=2)
    return code


def against_commits(study: Callable[[Path, Path], Config], data: Path, folder: Path, commits: list[str]) -> None:
    config = study(data, folder)
    now, new = seconds(run_of(config, folder, "now"), folder, "now"), accuracies(folder / "now")
    print(f"  {estimate_in(folder / 'now.log')}")
    for commit in commits:
        name = f"at-{commit}"
        before, old = (
            seconds(run_of(config, folder, name), folder, name, code_of(commit, folder)),
            accuracies(folder / name),
        )
        gap = max(abs(new[model] - old[model]) for model in old)
        print(f"  {before / now:.2f}x; the models' accuracies differ by at most {100 * gap:.2f} points")


def estimate_in(log: Path) -> str:
    return next((line for line in log.read_text().splitlines() if "should take" in line), "it gave no estimate")


def demo(folder: Path) -> None:
    seconds([*PYTHON, "-m", "anchorprobe", "demo"], folder, "demo")
    print(f"  {estimate_in(folder / 'demo.log')}")


def memory_against_commits(study: Callable[[Path, Path], Config], data: Path, folder: Path, commits: list[str]) -> None:
    config = study(data, folder)
    for name, code in {"now": ROOT, **{f"at-{commit}": code_of(commit, folder) for commit in commits}}.items():
        peak_bytes(run_of(config, folder, name), folder, name, code)


def against_one_job(study: Callable[[Path, Path], Config], data: Path, folder: Path) -> None:
    config = study(data, folder)
    one, two = (peak_bytes([*run_of(config, folder, name), f"--{name}"], folder, name) for name in ("jobs=1", "jobs=2"))
    print(f"  two jobs take {two / one:.2f}x the memory of one")


def against_plain_script(data: Path, folder: Path) -> None:
    config = pretrained(BACKBONES, 112, data, folder)
    plain = seconds([*PYTHON, ROOT / "benchmarks/plain_script.py", data / "pacs", 112, *BACKBONES], folder, "plain")
    ours = seconds(run_of(config, folder, "now"), folder, "now")
    theirs = json.loads((folder / "plain.log").read_text().splitlines()[-1])
    for name, accuracy in accuracies(folder / "now").items():
        print(f"  {name}: {accuracy:.2%}, against {theirs[name]:.2%}")
    print(f"  {plain / ours:.2f}x")


def main() -> None:
    large, small = partial(pretrained, LARGER, 224), partial(pretrained, BACKBONES, 112)
    parts: dict[str, Callable[[Path], None]] = {
        "large": lambda folder: against_commits(large, data, folder, commits),
        "small": lambda folder: against_commits(small, data, folder, commits),
        "pretraining": lambda folder: against_commits(pretraining, data, folder, commits),
        "models": lambda folder: against_commits(many_models, data, folder, commits),
        "plain": lambda folder: against_plain_script(data, folder),
        "demo": demo,
        "large-memory": lambda folder: memory_against_commits(large, data, folder, commits),
        "small-memory": lambda folder: memory_against_commits(small, data, folder, commits),
        "jobs-memory": lambda folder: against_one_job(many_models, data, folder),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=parts, help="all by default")
    parser.add_argument("--commit", action="append", help=f"to compare with; {RELEASE} by default")
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds pacs/ and cifar100/")
    parser.add_argument("--keep", type=Path, help="a folder to keep the outputs in")
    given = parser.parse_args()
    data, commits = given.data.resolve(), given.commit or [RELEASE]
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.part or parts:
            print(name, flush=True)
            (folder := Path(given.keep or scratch, name).resolve()).mkdir(parents=True)
            parts[name](folder)


if __name__ == "__main__":
    main()
