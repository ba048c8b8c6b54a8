"""A few numbers for each image, by which its copies are known. They are kept by content, so it is decoded once."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from anchorprobe_core.data.manifest import Images
from anchorprobe_core.runtime.locks import locked
from anchorprobe_core.runtime.terminal import progress
from anchorprobe_core.storage.hashes import hash_bytes, read_kept, short_hashes, write_kept

VERSION = "2"
"""Raise this with any change to a signature, to decoding, or to how copies are found: all of it is remembered."""
WAVES = 12
"""Along each side. Finer ones tell look-alikes apart no better, and JPEG and resizing spoil them."""
SIGNATURE = np.dtype(
    [("picture", "<u8"), ("edges", "<f2", (WAVES, WAVES)), ("colours", "u1", 24), ("patches", "u1", 48)]
)
"""The short hash; the grey thumbnail's cosine transform, times the frequency, at unit length; the colours' octiles; and
a colour thumbnail of 4 x 4."""
FREQUENCIES = np.hypot(*np.indices((WAVES, WAVES)))
_SIDE, _SHARD, _CHUNK = 32, 4096, 64
_COSINES = np.cos(np.pi * np.outer(np.arange(WAVES), np.arange(_SIDE) + 0.5) / _SIDE) * np.sqrt(2 / _SIDE)
_COSINES[0] /= np.sqrt(2)
_FAINTEST = 32
"""Edges of less length are the rounding of a blank picture, which is like no other."""


def signatures_of(images: Images, memory: Path) -> np.ndarray:
    """A `SIGNATURE` for each of the distinct `images` [N]."""
    folder, found = memory / f"signatures-{VERSION}", np.zeros(len(images), SIGNATURE)
    found["picture"] = short_hashes(images.hashes)
    with locked(folder):
        missing = np.flatnonzero(~_recall(folder, found))
        with ThreadPoolExecutor() as pool, progress("look for copies", len(missing)) as advance:
            for start in range(0, len(missing), _SHARD):
                rows = missing[start : start + _SHARD]
                for chunk in pool.map(partial(_fill, found, images), np.array_split(rows, len(rows) // _CHUNK + 1)):
                    advance(chunk)
                write_kept(folder / hash_bytes(found["picture"][rows].tobytes()), found[rows].tobytes())
    return found


def _recall(folder: Path, found: np.ndarray) -> np.ndarray:
    """Fills in those that are kept, and returns their flags [N]."""
    order, is_kept = np.argsort(found["picture"]), np.zeros(len(found), bool)
    pictures = found["picture"][order]
    for file in folder.glob("[!.]*"):
        shard = np.frombuffer(read_kept(file), SIGNATURE)
        places = np.searchsorted(pictures, shard["picture"]).clip(max=len(pictures) - 1)
        is_wanted = pictures[places] == shard["picture"]
        rows = order[places[is_wanted]]
        found[rows], is_kept[rows] = shard[is_wanted], True
    return is_kept


def _fill(found: np.ndarray, images: Images, rows: np.ndarray) -> int:
    greys, samples = zip(*(_thumbnails(images.open_or_blank(row)) for row in rows.tolist()), strict=True)
    edges = _COSINES @ np.stack(greys) @ _COSINES.T * FREQUENCIES
    lengths = np.linalg.norm(edges, axis=(1, 2), keepdims=True)
    found["edges"][rows] = edges / np.where(lengths < _FAINTEST, np.inf, lengths)
    channels = np.stack(samples).reshape(len(rows), -1, 3).transpose(0, 2, 1)
    found["colours"][rows] = np.sort(channels, kind="stable").reshape(len(rows), 24, -1).mean(2).round()
    patches = channels.reshape(len(rows), 3, 4, _SIDE // 4, 4, _SIDE // 4)
    found["patches"][rows] = patches.mean((3, 5)).reshape(len(rows), -1).round()
    return len(rows)


def _thumbnails(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Squashed: a smooth grey one, and a sample of the pixels in colour."""
    grey = image.convert("L").resize((_SIDE, _SIDE), Image.Resampling.LANCZOS)
    return np.asarray(grey), np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.NEAREST))
