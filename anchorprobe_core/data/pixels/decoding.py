"""Any image file, as the RGB picture that a viewer shows."""

from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 80_000_000
IMAGE_SUFFIXES = {"jpg", "jpeg", "jfif", "png", "webp", "bmp", "tif", "tiff", "gif", "ppm", "pgm", "avif", "heic"}
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")


def decode(file: str | IO[bytes]) -> Image.Image:
    """Decode upright, in 8-bit RGB, with transparency on white."""
    try:
        opened = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"it is none of {', '.join(_FORMATS)}") from None
    with opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise ValueError(f"{opened.width} x {opened.height} is over the limit of {MAX_PIXELS:,} pixels")
        ImageOps.exif_transpose(opened, in_place=True)
        image: Image.Image = opened
        if image.mode == "F":
            raise ValueError("floating-point pixels have no agreed range; save it with 8 or 16 bits")
        if image.mode.startswith("I"):
            image = _eight_bit(image)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


def _eight_bit(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    if values.min() < 0 or values.max() > 65535:
        raise ValueError("its pixels do not fit in 16 bits")
    values = np.where(values == image.info.get("transparency", -1), 65535, values)
    return Image.fromarray(np.rint(values / 257).astype(np.uint8))


def looks_like_image(path: str) -> bool:
    """Whether the file starts as an image does, whatever its name."""
    try:
        Image.open(path, formats=_FORMATS).close()
    except OSError:
        return False
    return True
