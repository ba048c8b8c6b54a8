"""How a picture becomes a model's input."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from PIL import Image
from pydantic import model_serializer

from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels.decoding import MAX_PIXELS, decode
from anchorprobe_core.data.pixels.depth import SIXTEEN_BITS, PixelRange, scale_for
from anchorprobe_core.settings import Settings


class Preprocessing(Settings):
    """Evaluation-time resizing and normalisation, pixel for pixel as timm or transformers does them."""

    image_size: int
    image_width: int | None = None
    """Where the input is not square; `image_size` is then its height."""
    crop_pct: float = 0.875
    crop_mode: Literal["center", "squash", "border", "hf_center", "hf_squash"] = "center"
    """`border` keeps the whole picture, and pads it with the mean. The last two are transformers' way. It rounds the
    crop's corner down, and not to the even pixel; and it resizes the width first, where Pillow 13 may begin with the
    height, which can move a feature by 4%."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bicubic"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    pixel_range: PixelRange | None = None
    """For images of more than 8 bits. It comes from the data, and not from the weights."""

    @model_serializer(mode="wrap")
    def _without_unset(self, dump: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        """So that the keys of stored work are the same as before there were such settings."""
        return {name: value for name, value in dump(self).items() if getattr(self, name) not in (None, SIXTEEN_BITS)}

    def ranged(self, pixel_range: PixelRange | None) -> Self:
        return self.model_copy(update={"pixel_range": pixel_range})

    def changed(self, given: Mapping[str, Any]) -> Self:
        """By a user's settings. Their `image_size` is the side of a square."""
        is_resized = given.get("image_size", self.image_size) != self.image_size
        return self.model_copy(update={**given, "image_width": None} if is_resized else given)

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width."""
        return self.image_size, self.image_width or self.image_size

    @property
    def squashes(self) -> bool:
        return self.crop_mode.endswith("squash")

    @property
    def image_bytes(self) -> int:
        return 3 * math.prod(self.shape)

    def open(self, images: Images, row: int) -> Image.Image:
        return images.open(row, partial(decode, scale=scale_for(self.pixel_range)))

    def resize(self, image: Image.Image) -> Image.Image:
        width, height = self._scaled(*image.size)
        as_transformers, size = self.crop_mode.startswith("hf_"), self.shape[::-1]
        left, top = map(self._margin, (width, height), size)
        kept = (left, top, left + size[0], top + size[1])
        resampling = Image.Resampling[self.interpolation.upper()]
        if width * height > MAX_PIXELS:  # A thin strip. Enlarging only what is kept may round a pixel differently.
            x, y = image.width / width, image.height / height
            return image.resize(size, resampling, (kept[0] * x, kept[1] * y, kept[2] * x, kept[3] * y))
        if as_transformers and width * image.height <= MAX_PIXELS:
            image = image.resize((width, image.height), resampling)
        if (width, height) != image.size:
            image = image.resize((width, height), resampling)
        if self.crop_mode != "border":
            return image.crop(kept)
        ground = Image.new("RGB", size, tuple(round(255 * mean) for mean in self.mean))
        ground.paste(image, (-left, -top))
        return ground

    def _scaled(self, width: int, height: int) -> tuple[int, int]:
        """A picture's width and height before it is cropped or padded."""
        high, wide = (int(side / self.crop_pct) for side in self.shape)
        if self.squashes:
            return wide, high
        if self.crop_mode != "border" and wide == high:
            return int(wide * width / min(width, height)), int(high * height / min(width, height))
        ratio = (max if self.crop_mode == "border" else min)(width / wide, height / high)
        return max(1, round(width / ratio)), max(1, round(height / ratio))

    def _margin(self, length: int, kept: int) -> int:
        """What is cut off before the part that is kept. Padding is negative."""
        rounds_down = self.crop_mode.startswith("hf_") or (self.crop_mode == "border" and length < kept)
        return (int if rounds_down else round)((length - kept) / 2)

    def pixels(self, images: Images, rows: Iterable[int]) -> np.ndarray:
        """The given rows as uint8 [N, H, W, 3]."""
        return np.stack([np.asarray(self.resize(self.open(images, row))) for row in rows])

    def geometry(self) -> dict[str, object]:
        """The settings that decide the uint8 pixels."""
        return self.model_dump(mode="json", exclude={"std"} if self.crop_mode == "border" else {"mean", "std"})
