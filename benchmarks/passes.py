"""Extraction alone, by the seconds and images that its unit records, beside earlier commits."""

import argparse
import json
import tempfile
from itertools import product
from pathlib import Path

import torch

from anchorprobe_core.backbones import build
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from benchmarks.whole_study import RELEASE, ROOT, Config, code_of, run_of, seconds

VIT, SWIN = "vit_small_patch16_224", "swin_tiny_patch4_window7_224"


def extracted(config: Config, folder: Path, name: str, code: Path) -> tuple[float, int]:
    """It includes loading the model, freezing it, decoding and writing."""
    command = ["extract" if word == "run" else word for word in run_of(config, folder, name)]
    seconds(command, folder, name, code)
    records = [json.loads(file.read_text()) for file in (folder / name).glob("timings/extract-*.json")]
    return sum(one["seconds"] for one in records), sum(one["images"] for one in records)


def model(backbone: str, folder: Path, *, anchored: bool = False) -> Config:
    """With random weights, as a bare state dict, which every commit reads."""
    card = ModelCard(backbone=backbone, anchored=anchored, preprocessing=Preprocessing(image_size=224))
    torch.save(build.create(card).net.state_dict(), file := folder / f"{backbone}-{anchored}.pth")
    bank = {"references": {"count": 2, "bank": {"dataset": "pacs", "size": 16}}}
    return {"weights": str(file), "backbone": backbone, "mean": [0.5] * 3, "std": [0.5] * 3, "features": bank}


def on_pacs(data: Path, entry: Config, domains: list[str]) -> Config:
    """420 images a domain."""
    pacs = {"kind": "lists", "root": str(data / "pacs"), "domains": domains}
    return {"datasets": {"pacs": pacs}, "models": {"m": entry}, "evaluations": {"pacs": {"dataset": "pacs"}}}


def transformers(data: Path, folder: Path, codes: dict[str, Path]) -> None:
    for backbone, anchored in product((SWIN, VIT), (False, True)):
        domains = ["photo"] if anchored else ["photo", "cartoon"]
        config = on_pacs(data, model(backbone, folder, anchored=anchored), domains)
        took = {
            name: extracted(config, folder, f"{backbone}-{anchored}-{name}", code)[0] for name, code in codes.items()
        }
        ratios = (f"{own / took['now']:.2f}x {name}" for name, own in took.items() if name != "now")
        print(f"{backbone}, anchored={anchored}: {840 / took['now']:.1f} passes/s, {', '.join(ratios)}", flush=True)


def layers(data: Path, folder: Path, _: dict[str, Path]) -> None:
    entry = model(VIT, folder)
    one, swept = (
        extracted(on_pacs(data, entry | {"sweep": {"features.layer": places}}, ["photo"]), folder, name, ROOT)[0]
        for name, places in (("last", [11]), ("all", list(range(12))))
    )
    print(f"12 layers take {swept:.1f} s, {swept / one:.2f}x the last one's time", flush=True)


def shots(data: Path, folder: Path, codes: dict[str, Path]) -> None:
    config = {
        "datasets": {"cifar": {"kind": "hub", "path": str(data / "cifar100"), "label_column": "fine_label"}},
        "models": {"m": {"weights": "timm/resnet18.a1_in1k", "image_size": 32}},
        "evaluations": {"cifar": {"dataset": "cifar", "probe": {"shots": 5, "draws": 1}}},
    }
    for name, code in codes.items():
        print(f"5 shots, {name}: {extracted(config, folder, f'shots-{name}', code)[1]:,} passes", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (transformers, layers, shots)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=parts, help="all by default")
    parser.add_argument("--commit", action="append", help=f"to compare with; {RELEASE} by default")
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds pacs/ and cifar100/")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        codes = {"now": ROOT} | {commit: code_of(commit, Path(scratch)) for commit in given.commit or [RELEASE]}
        for name in given.part or parts:
            parts[name](given.data.resolve(), Path(scratch), codes)


if __name__ == "__main__":
    main()
