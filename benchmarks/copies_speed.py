"""What the search for copies adds to a study of PACS, and how it grows with the images and with the domains."""

import argparse
import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from anchorprobe_core.data.manifest import Images
from benchmarks import whole_study
from benchmarks.measure import peak_memory, seconds, study_in

MODEL = "timm/resnet18.a1_in1k"
ROUNDS, CLASSES, COPY_EVERY = 5, 10, 20
SIZES = {"images": [(1, 20_000), (1, 200_000)], "domains": [(15, 400), (150, 400)]}
"""Domains, and images in each."""


def in_a_study(pacs: Path, folder: Path) -> None:
    """Whole commands. They take turns, after a round that downloads the weights and warms the disk's cache."""
    times: dict[tuple[str, bool], list[float]] = {}
    for turn, search in product(range(ROUNDS + 1), (False, True)):
        config = {
            "datasets": {"pacs": {"kind": "lists", "root": str(pacs), "find_copies": search}},
            "models": {"resnet": {"weights": MODEL, "image_size": 224}},
            "evaluations": {"pacs": {"dataset": "pacs"}},
        }
        command = whole_study.run_of(config, folder, name := f"search={search}-{turn}")
        for which in ("first run", "rerun"):
            times.setdefault((which, search), []).append(whole_study.seconds(command, folder, name))
    for which in ("first run", "rerun"):
        without, with_search = (statistics.median(times[which, search][1:]) for search in (False, True))
        print(f"{which}: {with_search:.2f} s against {without:.2f} s, {with_search / without - 1:+.1%}", flush=True)


def write_scenes(root: Path, domains: int, count: int) -> None:
    """Smooth pictures, with a mirrored copy in every `COPY_EVERY`. Each domain names its files as the others do."""
    rng = np.random.default_rng(0)
    for domain, index in product(range(domains), range(count)):
        (place := root / f"site{domain}" / str(index // COPY_EVERY % CLASSES)).mkdir(parents=True, exist_ok=True)
        if index % COPY_EVERY != 1:
            image = Image.fromarray(rng.integers(0, 256, (5, 5, 3), np.uint8)).resize((32, 32))
        else:
            image = ImageOps.mirror(image)
        image.save(place / f"{index}.jpg", quality=90)


def opened(folder: Path, search: bool) -> tuple[float, float, int]:
    """The seconds and the added MB of opening the dataset, and the copies found."""
    data = {"kind": "folders", "root": str(folder / "data"), "layout": "domain/class", "find_copies": search}
    study = study_in(folder, datasets={"data": data}, models={"m": {"weights": "pixels"}})
    with peak_memory() as memory:
        took = seconds(lambda: study.data.manifest("data"))
    images = Images.join(study.data.manifest("data").grouped)
    return took, (max(memory) - memory[0]) / 1e6, len(images) - len(images.distinct_groups)


def growth(sizes: list[tuple[int, int]], scratch: Path) -> None:
    """Each opening is in a new process, and the files have been hashed before."""
    found = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        for domains, count in sizes:
            write_scenes((folder := scratch / f"{domains}x{count}") / "data", domains, count)
            _, plain, first, again = (fresh.submit(opened, folder, on).result() for on in (False, False, True, True))
            print(f"{domains} x {count:,} images: found {first[2]:,} of {domains * count // COPY_EVERY:,} copies")
            for name, (took, memory, _) in {"no search": plain, "first": first, "again": again}.items():
                print(f"  {name}: {took:.2f} s, {memory:.0f} MB", flush=True)
            found.append(first)
    small, large = found
    print(f"ten times as many: {large[0] / small[0]:.1f}x the time, {large[1] / small[1]:.1f}x the memory", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=["study", *SIZES], help="all by default")
    parser.add_argument("--pacs", type=Path, default=Path("data/pacs"))
    given = parser.parse_args()
    for part in given.part or ("study", *SIZES):
        with tempfile.TemporaryDirectory() as scratch:
            if part == "study":
                in_a_study(given.pacs.resolve(), Path(scratch))
            else:
                growth(SIZES[part], Path(scratch))


if __name__ == "__main__":
    main()
