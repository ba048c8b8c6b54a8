"""Seeded synthetic shifts. They are in the spirit of ImageNet-C, and not comparable with it."""

import io
import zlib
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels.decoding import Decode
from anchorprobe_core.storage.hashes import HASH, hash_bytes

_VERSION = 1
"""Part of each corrupted image's hash: raise it with any change to the pixels."""
_MAX_SIDE = 256
_STRENGTHS: dict[str, tuple[float, ...]] = {
    "noise": (0.04, 0.08, 0.15, 0.25, 0.38),  # standard deviation
    "blur": (0.008, 0.016, 0.028, 0.04, 0.055),  # standard deviation over the shorter side
    "contrast": (0.7, 0.55, 0.4, 0.25, 0.12),  # share kept
    "brightness": (0.1, 0.2, 0.3, 0.4, 0.5),  # added
    "fog": (0.2, 0.35, 0.5, 0.65, 0.8),  # greatest opacity
    "jpeg": (40, 25, 15, 10, 5),  # quality
}


def corrupt(image: Image.Image, name: str, severity: int, seed: int) -> Image.Image:
    if min(image.size) > _MAX_SIDE:  # Or resizing for the model would average the damage away.
        image = ImageOps.cover(image, (_MAX_SIDE, _MAX_SIDE))
    strength = _STRENGTHS[name][severity - 1]
    if name == "blur":
        return image.filter(ImageFilter.GaussianBlur(strength * min(image.size)))
    if name == "jpeg":
        image.save(buffer := io.BytesIO(), "JPEG", quality=int(strength))
        return Image.open(buffer).convert("RGB")
    # Seeded by the pixels, so that a picture is damaged alike whatever its file's name or format.
    rng = np.random.default_rng([seed, zlib.crc32(image.tobytes())])
    pixels = np.asarray(image, np.float32) / 255
    if name == "noise":
        pixels += strength * rng.standard_normal(pixels.shape, np.float32)
    elif name == "contrast":
        pixels += (1 - strength) * (pixels.mean(axis=(0, 1)) - pixels)
    elif name == "brightness":
        pixels += strength
    else:
        cloud = Image.fromarray(rng.random((4, 4), np.float32)).resize(image.size, Image.Resampling.BICUBIC)
        pixels += strength * np.asarray(cloud).clip(0, 1)[..., None] * (1 - pixels)
    return Image.fromarray(np.rint(pixels.clip(0, 1) * 255).astype(np.uint8))


@dataclass(frozen=True)
class _Reader:
    clean: Images
    name: str
    severity: int
    seed: int

    def __call__(self, row: int, _: bytes, decode: Decode) -> Image.Image:
        return corrupt(self.clean.open(row, decode), self.name, self.severity, self.seed)


def corrupted(images: Images, name: str, severity: int, seed: int) -> Images:
    """The same rows, damaged as they are read."""
    recipe = f"{name} {severity} {seed} {_VERSION}".encode()
    hashes = np.array([hash_bytes(clean, recipe) for clean in images.hashes], HASH)
    reader = _Reader(images, name, severity, seed)
    shifted = Images.of(images.ids, hashes, images.classes, reader, range(len(images)))
    return replace(shifted, origins=images.origins, groups=images.groups, targets=images.targets, traits=images.traits)
