"""Three domains of digits that need no download, written as an ordinary folder of images."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_digits

from anchorprobe_core.runtime.locks import locked
from anchorprobe_core.storage.atomic import write_file

_SIDE, _CANVAS, _PER_CLASS = 16, 64, 100
_FONTS = (
    *("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono", "DejaVuSansMono-Bold"),
    *("DejaVuSerif", "DejaVuSerif-Bold", "STIXGeneral", "STIXGeneralBol", "cmr10", "cmss10", "cmtt10"),
)
_SEGMENTS = {"a": (0, 0, 1, 0), "b": (1, 0, 1, 1), "c": (1, 1, 1, 2), "d": (0, 2, 1, 2)}
_SEGMENTS |= {"e": (0, 1, 0, 2), "f": (0, 0, 0, 1), "g": (0, 1, 1, 1)}
_LIT = ("abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg")


@cache
def _font(name: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf"), 48)


def _printed(draw: ImageDraw.ImageDraw, digit: int, rng: np.random.Generator) -> None:
    font, weight = _font(str(rng.choice(_FONTS))), int(rng.integers(3))
    draw.text((_CANVAS / 2, _CANVAS / 2), str(digit), 255, font, "mm", stroke_width=weight)


def _seven_segment(draw: ImageDraw.ImageDraw, digit: int, rng: np.random.Generator) -> None:
    width, slant, weight = rng.uniform(16, 26), rng.uniform(0, 4), int(rng.integers(4, 9))
    for x0, y0, x1, y1 in (_SEGMENTS[name] for name in _LIT[digit]):
        ends = [(22 + x * width - y * slant, 12 + 20 * y) for x, y in ((x0, y0), (x1, y1))]
        draw.line(ends, int(rng.integers(190, 256)), weight)


def _pictures() -> Iterator[tuple[str, int, Image.Image]]:
    handwritten = load_digits()
    for pixels, digit in zip(handwritten.images, handwritten.target, strict=True):
        image = Image.fromarray((pixels * 255 / 16).astype(np.uint8))
        yield "handwritten", digit, image.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
    rng = np.random.default_rng(0)
    for domain, paint in (("printed", _printed), ("seven_segment", _seven_segment)):
        for digit in list(range(10)) * _PER_CLASS:
            canvas = Image.new("L", (_CANVAS, _CANVAS))
            paint(ImageDraw.Draw(canvas), digit, rng)
            canvas = canvas.rotate(rng.uniform(-12, 12), Image.Resampling.BILINEAR)
            glyph = canvas.crop(canvas.getbbox())
            width = min(_SIDE, max(2, round(_SIDE * glyph.width / glyph.height * rng.uniform(0.85, 1.15))))
            image = Image.new("L", (_SIDE, _SIDE))
            image.paste(glyph.resize((width, _SIDE), Image.Resampling.LANCZOS), ((_SIDE - width) // 2, 0))
            yield domain, digit, image


def write_digits(root: Path) -> None:
    """Write `<root>/<domain>/<digit>/<n>.png`, unless that has been done."""
    with locked(root):
        if (root / ".complete").exists():
            return
        for index, (domain, digit, image) in enumerate(_pictures()):
            (folder := root / domain / str(digit)).mkdir(parents=True, exist_ok=True)
            image.save(folder / f"{index:04d}.png")
        write_file(root / ".complete", b"")
