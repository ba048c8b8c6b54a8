"""Small copies of scored images, to embed in the page of examples."""

import base64
import io
from functools import cache

from PIL import Image

from anchorprobe.study.cells import Row
from anchorprobe.study.report_inputs import ScoredImages
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.errors import UserError

_SIDE = 112


class Thumbnails:
    """Gives a gallery's example as a `data:` address; None if there are no images, or this one cannot be read."""

    def __init__(self, images: ScoredImages) -> None:
        self._images, self._of = images, cache(_thumbnail)

    def __call__(self, example: Row, evaluation: str) -> str | None:
        images = self._images.get((evaluation, example["source"], example["target"]))
        return None if images is None else self._of(images, example["row"])


def _thumbnail(images: Images, row: int) -> str | None:
    try:
        picture = images.open(row)
    except UserError:  # Precomputed features need no image that decodes.
        return None
    picture.thumbnail((_SIDE, _SIDE))
    # From the pixels alone, so that no metadata comes along. A tiny image is enlarged, so is kept exact.
    bare = Image.frombytes("RGB", picture.size, picture.tobytes())
    bare.save(buffer := io.BytesIO(), "WEBP", lossless=max(picture.size) <= _SIDE // 2, quality=75)
    return "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()
