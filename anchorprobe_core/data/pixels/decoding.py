"""Any image file, as the RGB picture that a viewer shows."""

import io
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from anchorprobe_core.data.pixels.metadata import without_metadata

MAX_PIXELS = 80_000_000
IMAGE_SUFFIXES = {"jpg", "jpeg", "jfif", "png", "webp", "bmp", "tif", "tiff", "gif", "ppm", "pgm", "avif", "heic"}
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


def decode(content: bytes) -> Image.Image:
    return as_viewed(_despite_metadata(content))


def as_viewed(image: Image.Image) -> Image.Image:
    """Upright, in 8-bit RGB, with transparency on white."""
    with suppress(Exception):  # An orientation that cannot be read is none, as in a viewer.
        if (orientation := image.getexif().get(ExifTags.Base.Orientation)) in _UPRIGHT:
            image = image.transpose(_UPRIGHT[orientation])
    if image.mode == "F":
        raise ValueError("floating-point pixels have no agreed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        image = _eight_bit(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def require_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")


def _despite_metadata(content: bytes) -> Image.Image:
    try:
        return _loaded(content)
    except Exception:  # Pillow's plug-ins raise many types for a broken file.
        with suppress(Exception):
            return _loaded(without_metadata(content))
        raise


def _loaded(content: bytes) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"it is none of {', '.join(_FORMATS)}") from None
    except Image.DecompressionBombError:
        raise ValueError(f"it is over the limit of {MAX_PIXELS:,} pixels") from None
    require_size(*image.size)
    image.load()
    return image


def _eight_bit(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    if values.min() < 0 or values.max() > 65535:
        raise ValueError("its pixels do not fit in 16 bits")
    values = np.where(values == image.info.get("transparency", -1), 65535, values)
    return Image.fromarray(np.rint(values / 257).astype(np.uint8))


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
