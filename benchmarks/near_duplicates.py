"""What `check --near-duplicates` misses and mistakes, on a data set in the layout of `lists` (the argument)."""

import io
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.near_duplicates import near_duplicates
from anchorprobe_core.data.pixels.decoding import decode
from anchorprobe_core.data.settings import ListsSettings
from anchorprobe_core.data.sources.lists import read_lists
from anchorprobe_core.storage.hashes import hash_json

Change = Callable[[Image.Image], Image.Image]


def saved(image: Image.Image, kind: str, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), kind, quality=quality)
    return decode(file.getvalue())


def scaled(image: Image.Image, by: float, how: Image.Resampling = Image.Resampling.BICUBIC) -> Image.Image:
    return image.resize((round(image.width * by), round(image.height * by)), how)


def trimmed(image: Image.Image, share: float) -> Image.Image:
    x, y = round(image.width * share), round(image.height * share)
    return image.crop((x, y, image.width - x, image.height - y))


CHANGES: dict[str, Change] = {
    "JPEG at quality 30": lambda image: saved(image, "JPEG", 30),
    "twice the size, JPEG at 75": lambda image: saved(scaled(image, 2), "JPEG", 75),
    "a quarter of the size, JPEG at 75": lambda image: saved(scaled(image, 0.25), "JPEG", 75),
    "stretched to 320 x 180, WebP at 60": lambda image: saved(image.resize((320, 180)), "WEBP", 60),
    "0.44 of the size, by nearest pixel": lambda image: scaled(image, 0.44, Image.Resampling.NEAREST),
    "2% cut off each side": lambda image: trimmed(image, 0.02),
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
}


def changed(images: Images, change: Change) -> Images:
    rows = range(len(images))
    hashes = [hash_json(row) for row in rows]
    return Images.of(images.ids, hashes, images.classes, lambda row, _: change(images.open(row)), rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as memory:
        manifest = read_lists("data", ListsSettings(kind="lists", root=Path(sys.argv[1])), Path(memory))
    images = Images.join(list(manifest.parts.values()))
    domains = np.concatenate([[domain] * len(part) for (domain, _), part in manifest.parts.items()])
    for name, change in CHANGES.items():
        missed = np.ones(len(images), bool)
        missed[[pair.query for pair in near_duplicates(changed(images, change), images) if pair.query == pair.key]] = (
            False
        )
        counts = (
            f"{domain} {missed[domains == domain].sum()}/{sum(domains == domain)}" for domain in manifest.domains()
        )
        print(f"{name}: missed {', '.join(counts)}", flush=True)
    pairs = [pair for pair in near_duplicates(images, images) if pair.query < pair.key]
    print(f"of {len(images) * (len(images) - 1) // 2:,} pairs of the files as they are, {len(pairs)} are reported:")
    for query, key, similarity in pairs:
        print(f"{similarity:.3f} {images.where(query)} {images.where(key)}")


if __name__ == "__main__":
    main()
