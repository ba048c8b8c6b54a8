"""Images kept as one array in one file, which is mapped and not loaded."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from anchorprobe_core.data.manifest import Images, require_hash
from anchorprobe_core.data.pixels.decoding import Decode, require_size
from anchorprobe_core.errors import UserError, first_line, require_path
from anchorprobe_core.storage.hashes import HASH, file_stamp, hash_array, read_memory, write_memory


@dataclass
class ArrayFile:
    """A `.npy` file, as the reader of its rows."""

    path: Path
    packed: Path | None = None
    """The user's file, if this is our copy of it."""

    @cached_property
    def array(self) -> np.ndarray:
        try:
            return np.load(require_path(self.path, "file"), mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise UserError(f"cannot read {self.path}: {first_line(error)}") from error

    def __call__(self, row: int, expected: bytes, _: Decode) -> Image.Image:
        require_size(*self.array.shape[2:0:-1])
        pixels = np.array(self.array[row])
        require_hash(expected, hash_array(pixels))
        return Image.fromarray(pixels).convert("RGB")

    def __getstate__(self) -> dict[str, Path | None]:
        return {
            "path": self.path,
            "packed": self.packed,
        }  # A spawned worker maps the file again, and is not sent a copy.

    def images(self, classes: list[str], memory: Path) -> Images:
        shown = self.packed or self.path
        if self.array.dtype != np.uint8 or self.array.ndim < 3 or len(self.array) != len(classes):
            raise UserError(
                f"{shown} holds {self.array.dtype} {self.array.shape}; expected {len(classes)} uint8 images"
            )
        kept = memory / file_stamp(str(self.path.resolve()))
        if len(hashes := read_memory(kept)) != len(classes):
            hashes = np.array([hash_array(pixels) for pixels in np.asarray(self.array)], HASH)
            write_memory(kept, hashes)
        rows = range(len(classes))
        return Images.of((f"{shown.name}/{row}" for row in rows), hashes, classes, self, rows)
