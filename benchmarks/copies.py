"""What the search for copies misses and mistakes. The arguments are a dataset's `kind` and its `root`."""

import io
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from anchorprobe_core.data.groups.lookalikes import lookalikes
from anchorprobe_core.data.groups.signatures import signatures_of
from anchorprobe_core.data.load import load_manifest
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels.decoding import decode
from anchorprobe_core.data.settings import KINDS
from anchorprobe_core.storage.hashes import first_rows, hash_json

COPIED = 1000
Change = Callable[[Image.Image], Image.Image]


def saved(image: Image.Image, kind: str, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), kind, quality=quality)
    return decode(file.getvalue())


def scaled(image: Image.Image, by: float, how: Image.Resampling = Image.Resampling.BICUBIC) -> Image.Image:
    return image.resize((round(image.width * by), round(image.height * by)), how)


CHANGES: dict[str, Change] = {
    "JPEG at quality 75": lambda image: saved(image, "JPEG", 75),
    "JPEG at quality 30": lambda image: saved(image, "JPEG", 30),
    "twice the size": lambda image: saved(scaled(image, 2), "JPEG", 75),
    "half the size": lambda image: saved(scaled(image, 0.5), "JPEG", 75),
    "stretched, as WebP": lambda image: saved(image.resize((320, 180)), "WEBP", 60),
    "mirrored": lambda image: saved(ImageOps.mirror(image), "JPEG", 90),
    "a quarter turn": lambda image: saved(image.transpose(Image.Transpose.ROTATE_90), "JPEG", 90),
    "0.44 of the size, by nearest pixel": lambda image: scaled(image, 0.44, Image.Resampling.NEAREST),
    "2% cut off each side": lambda image: ImageOps.crop(image, max(1, round(0.02 * min(image.size)))),
    "turned by 10 degrees": lambda image: image.rotate(10, Image.Resampling.BICUBIC),
}


def changed(images: Images, name: str) -> Images:
    rows = range(len(images))
    hashes = [hash_json([name, row]) for row in rows]
    return Images.of(images.ids, hashes, images.classes, lambda row, *_: CHANGES[name](images.open(row)), rows)


def main(kind: str, root: str, memory: Path) -> None:
    manifest = load_manifest("data", KINDS[kind].of({"kind": kind, "root": root}), memory, sys.exit)
    images = Images.join(list(manifest.parts.values())).distinct()
    first = first_rows(images.origins)
    rows = np.flatnonzero(first != np.arange(len(images)))
    print(
        f"{len(rows):,} of {len(images):,} different files are taken for copies of earlier ones, "
        f"{np.sum(images.classes[rows] != images.classes[first[rows]])} of them of another class; "
        f"the largest group has {np.bincount(first).max()}"
    )
    for row in rows[:20]:
        print(f"  {images.where(row)} {images.where(first[row])}")
    edges, chosen = signatures_of(images, memory)["edges"], np.random.default_rng(0).permutation(len(images))[:COPIED]
    for name in CHANGES:
        copies = signatures_of(changed(images.take(chosen), name), memory)["edges"]
        pairs = set(map(tuple, lookalikes(np.concatenate([edges, copies])).tolist()))
        missed = sum((row, len(edges) + place) not in pairs for place, row in enumerate(chosen.tolist()))
        print(f"{name}: missed {missed} of {len(chosen):,}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], sys.argv[2], Path(scratch))
