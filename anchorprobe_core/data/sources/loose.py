"""Images as a caller holds them, in no dataset: files, folders, PIL images and arrays."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from anchorprobe_core.data.pixels.decoding import as_viewed, decode, require_size
from anchorprobe_core.data.pixels.depth import NoRangeError, PixelRange, scale_for
from anchorprobe_core.data.sources.trees import tree_of
from anchorprobe_core.errors import UserError, first_line, listing, require_path
from anchorprobe_core.runtime.terminal import say
from anchorprobe_core.storage.hashes import hash_bytes

One = str | os.PathLike[str] | Image.Image | np.ndarray
Loose = One | Iterable[One]


class Picture(NamedTuple):
    image: Image.Image
    path: str | None
    hash: str
    """Of the file; empty without one."""


def one_by_one(given: Loose) -> Iterator[str | Image.Image | np.ndarray]:
    """With each folder's files, in sorted order, and each batch's images in its place. Nothing is decoded."""
    is_one = isinstance(given, str | bytes | os.PathLike | Image.Image) or hasattr(given, "ndim")
    is_column = getattr(given, "ndim", None) == 1 and getattr(getattr(given, "dtype", None), "kind", None) in ("O", "U")
    items: Any = given if isinstance(given, Iterable) and (is_column or not is_one) else [given]
    for item in items:
        if isinstance(item, str) and not item:
            raise UserError("an empty string is no path")
        if isinstance(item, str | os.PathLike):
            yield from _files(Path(item).expanduser())
        elif isinstance(item, Image.Image):
            yield item
        elif isinstance(item, np.ndarray):
            yield from _arrays(item)
        else:
            raise UserError(f"expected a path, a PIL image or a uint8 NumPy array, got a {type(item).__name__}")


def _files(path: Path) -> list[str]:
    if not path.is_dir():
        return [str(require_path(path, "file"))]
    tree, others = tree_of(path)
    if not tree:
        raise UserError(f'"{path}" holds no images')
    if others:
        say(f"{len(others):,} files in {path} are not images and were ignored: {listing(others, 3)}")
    return [str(path / name) for names in tree.values() for name in names]


def _arrays(array: np.ndarray) -> Iterable[np.ndarray]:
    batch = array[None, ..., None] if array.ndim == 2 else array[None] if array.ndim == 3 else array
    if batch.ndim != 4 or batch.shape[3] not in (1, 3, 4) or 0 in batch.shape[1:]:
        raise UserError(
            f"an array of shape {list(array.shape)} is not [H, W], [H, W, C] or [N, H, W, C], with 1, 3 or 4 channels"
        )
    return batch[..., 0] if batch.shape[3] == 1 else batch


def opened(item: str | Image.Image | np.ndarray, pixel_range: PixelRange | None) -> Picture:
    """One in memory is turned upright and put on white, as a file is."""
    name, scale = item if isinstance(item, str) else "in memory", scale_for(pixel_range)
    if isinstance(item, np.ndarray) and item.dtype != np.uint8:
        item = _in_8_bits(item, pixel_range)
    try:
        if isinstance(item, str):
            content = Path(item).read_bytes()
            return Picture(decode(content, scale), item, hash_bytes(content))
        image = Image.fromarray(item) if isinstance(item, np.ndarray) else item
        require_size(*image.size)
        return Picture(as_viewed(image, scale), None, "")
    except NoRangeError as error:
        raise UserError(f"image {name}: {error}, and this model was fitted on 8 bits; save it so") from None
    except Exception as error:  # Pillow's plug-ins raise many types for a broken file.
        raise UserError(f"cannot read image {name}: {first_line(error)}") from error


def _in_8_bits(array: np.ndarray, pixel_range: PixelRange | None) -> np.ndarray:
    """Floats are refused where the range is one of counts, since they may have been scaled to 1 already."""
    kinds = "" if pixel_range is None or array.shape[2:] == (4,) else "iu" if pixel_range.high > 16 else "iuf"
    if pixel_range is None or array.dtype.kind not in kinds:
        raise UserError(f"an array of {array.dtype} has no agreed range; give uint8, from 0 to 255")
    return pixel_range.scaled(array)
