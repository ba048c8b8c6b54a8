"""Any image file, as the RGB picture that a viewer shows."""

import io
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from anchorprobe_core.data.pixels.depth import Scale, as_16_bits, stretched, unranged
from anchorprobe_core.data.pixels.metadata import without_metadata

MAX_PIXELS = 80_000_000
IMAGE_SUFFIXES = {"jpg", "jpeg", "jfif", "png", "webp", "bmp", "tif", "tiff", "gif", "ppm", "pgm", "avif", "heic"}
SUFFIX_PATTERN = rf"\.(?:{'|'.join(IMAGE_SUFFIXES)})"
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
_SIGNATURES = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. Pillow's `exif_transpose` also writes the other tags anew, and fails if one is malformed."""


def decode(content: bytes, scale: Scale = unranged) -> Image.Image:
    """`scale` is for an image of more than 8 bits."""
    image, is_deep_colour = _despite_metadata(content)
    if is_deep_colour and scale is not as_16_bits:  # Pillow has kept the high bytes, which is what that comes to.
        high, low = np.array(image), np.asarray(_despite_metadata(content, low_bytes=True)[0])
        values = high[..., :3].astype(np.uint16) << 8 | low[..., :3]
        scaled = scale(values)
        if scale is not unranged:  # That only refuses what needs a range.
            high[..., :3] = scaled
        image.frombytes(high.tobytes())
    return as_viewed(image, scale)


Decode = Callable[[bytes], Image.Image]
for_looking: Decode = partial(decode, scale=stretched)
"""Where no model is fed, and no range need be known."""


def as_viewed(image: Image.Image, scale: Scale = unranged) -> Image.Image:
    """Upright, in 8-bit RGB, with transparency on white."""
    with suppress(Exception):  # An orientation that cannot be read is none, as in a viewer.
        if (orientation := image.getexif().get(ExifTags.Base.Orientation)) in _UPRIGHT:
            image = image.transpose(_UPRIGHT[orientation])
    if _is_deep_grey(image):
        values = np.asarray(image)
        image = Image.fromarray(
            np.where(values == image.info.get("transparency", np.nan), np.uint8(255), scale(values))
        )
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def is_deep(content: bytes) -> bool:
    """Whether it has more than 8 bits a channel, by its header."""
    image = Image.open(io.BytesIO(content), formats=_FORMATS)
    return _is_deep_grey(image) or _low_byte_tiles(image) is not None


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def _low_byte_tiles(image: Any) -> list[Any] | None:
    """Of a colour image of 16 bits a channel. Read in the other byte order, it gives the bytes that Pillow drops."""
    tiles = []
    for tile in image.tile if image.mode in ("RGB", "RGBA") and image.format in ("PNG", "TIFF") else ():
        raw, *rest = (tile.args,) if isinstance(tile.args, str) else tile.args
        if not re.fullmatch(r"[RGBAX]+;16[BLN]", raw):
            return None
        is_big = raw.endswith("B") or (raw.endswith("N") and sys.byteorder == "big")
        other = raw[:-1] + ("L" if is_big else "B")
        tiles.append(tile._replace(args=(other, *rest) if rest else other))
    return tiles or None


def require_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")


def _despite_metadata(content: bytes, low_bytes: bool = False) -> tuple[Image.Image, bool]:
    try:
        return _loaded(content, low_bytes)
    except Exception:  # Pillow's plug-ins raise many types for a broken file.
        with suppress(Exception):
            return _loaded(without_metadata(content), low_bytes)
        raise


def _loaded(content: bytes, low_bytes: bool) -> tuple[Image.Image, bool]:
    """And whether it has `low_bytes`."""
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"it is none of {', '.join(_FORMATS)}") from None
    except Image.DecompressionBombError:
        raise ValueError(f"it is over the limit of {MAX_PIXELS:,} pixels") from None
    require_size(*image.size)
    tiles = _low_byte_tiles(image)
    if tiles and low_bytes:
        image.tile = tiles
    image.load()
    return image, tiles is not None


def looks_like_image(path: str) -> bool:
    """Whether the file starts as an image does, whatever its name. It may still be broken, or over the limit."""
    try:
        Image.open(path, formats=_FORMATS).close()
    except Image.DecompressionBombError:
        return True
    except Exception:
        with suppress(OSError), Path(path).open("rb") as file:
            return file.read(8).startswith(_SIGNATURES)
        return False
    return True
