"""How reopening a dataset, and memory in extraction, grow with the number of files (the arguments)."""

import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.measure import peak_memory, seconds, study_in, write_jpegs

MODELS = {"m": {"pretrain": {"dataset": "data", "backbone": "vit_tiny_patch16_224", "steps": 1, "image_size": 8}}}
MODELS["m"]["pretrain"] |= {
    "backbone_args": {"patch_size": 8, "embed_dim": 384, "depth": 1, "mlp_ratio": 0.25},
    "anchoring": {},
}


def reopen(folder: Path, kind: str) -> str:
    place = {"path": str(folder / "data/labels.csv")} if kind == "table" else {"root": str(folder / "data")}
    source = {"data": {"kind": kind, "find_copies": False, **place}}
    with peak_memory() as memory:
        took = seconds(lambda: study_in(folder, models=MODELS, datasets=source).data.manifest("data"))
    return f"{took:.1f} s, {(max(memory) - memory[0]) / 1e6:.0f} MB more, peak {max(memory) / 1e6:.0f} MB"


def extraction(folder: Path) -> str:
    from feature_cache.extract import extract
    from pretrain.loop import train

    study = study_in(folder, models=MODELS, features={"batch_size": 256, "references": {"count": 2}})
    run = study.run("m", 0)
    train(run.training, "m")
    with peak_memory() as memory:
        request = run.request(None)
        extract({request: [study.data.manifest("data").part("data", "train")]}, "m", study.pixels_for(request))
    return f"peak {max(memory) / 1e6:.0f} MB"


def main() -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        for count in map(int, sys.argv[1:] or (20_000, 200_000, 600_000)):
            with tempfile.TemporaryDirectory() as name:
                write_jpegs(Path(name, "data"), count, (8, 8))
                lines = Path(name, "data/train.txt").read_text().replace(" ", ",").replace("\n", ",train\n")
                Path(name, "data/labels.csv").write_text("path,label,split\n" + lines)
                for kind in ("lists", "folders", "table"):
                    first, again = (fresh.submit(reopen, Path(name), kind).result() for _ in range(2))
                    print(f"{count:,} files, {kind}: first {first}; again {again}", flush=True)
                if count <= 200_000:
                    print(f"{count:,} files, extraction: {fresh.submit(extraction, Path(name)).result()}", flush=True)


if __name__ == "__main__":
    main()
