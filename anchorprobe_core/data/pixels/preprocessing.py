"""How a picture becomes a model's input."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from PIL import Image

from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels.decoding import MAX_PIXELS
from anchorprobe_core.settings import Settings


class Preprocessing(Settings):
    """Evaluation-time resizing and normalisation, pixel for pixel as timm or transformers does them."""

    image_size: int
    crop_pct: float = 0.875
    crop_mode: Literal["center", "squash", "hf_center", "hf_squash"] = "center"
    """The last two are transformers' way. It rounds the crop's corner down, and not to the even pixel; and it resizes
    the width first, where Pillow 13 may begin with the height, which can move a feature by 4%."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bicubic"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)

    @property
    def squashes(self) -> bool:
        return self.crop_mode.endswith("squash")

    @property
    def image_bytes(self) -> int:
        return 3 * self.image_size**2

    def resize(self, image: Image.Image) -> Image.Image:
        side = int(self.image_size / self.crop_pct)
        width = height = side
        if not self.squashes:
            width, height = (int(side * length / min(image.size)) for length in image.size)
        as_transformers = self.crop_mode.startswith("hf_")
        rounded = int if as_transformers else round
        left, top = (rounded((length - self.image_size) / 2) for length in (width, height))
        kept = (left, top, left + self.image_size, top + self.image_size)
        resampling = Image.Resampling[self.interpolation.upper()]
        if width * height > MAX_PIXELS:  # A thin strip. Enlarging only what is kept may round a pixel differently.
            x, y = image.width / width, image.height / height
            box = (kept[0] * x, kept[1] * y, kept[2] * x, kept[3] * y)
            return image.resize((self.image_size, self.image_size), resampling, box)
        if as_transformers and width * image.height <= MAX_PIXELS:
            image = image.resize((width, image.height), resampling)
        if (width, height) != image.size:
            image = image.resize((width, height), resampling)
        return image.crop(kept)

    def pixels(self, images: Images, rows: Iterable[int]) -> np.ndarray:
        """The given rows as uint8 [N, H, W, 3]."""
        return np.stack([np.asarray(self.resize(images.open(row))) for row in rows])

    def geometry(self) -> dict[str, object]:
        """The settings that decide the uint8 pixels."""
        return self.model_dump(exclude={"mean", "std"})
