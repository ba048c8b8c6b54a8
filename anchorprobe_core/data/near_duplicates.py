"""Finding images that are resized or re-saved copies of others, whatever their names."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from anchorprobe_core.data.manifest import Images
from anchorprobe_core.runtime.terminal import progress

SIMILARITY = 0.85
"""The least correlation between the detail of two thumbnails. See docs/leaks.md for what it misses and mistakes."""
_SIDE, _COARSE, _BLUR = 32, 8, 1.5
_PROPOSALS, _COARSE_SIMILARITY = 16, 0.7
_BLOCK, _CHUNK = 16_384, 512


class Pair(NamedTuple):
    query: int
    key: int
    similarity: float


def near_duplicates(queries: Images, keys: Images) -> list[Pair]:
    """Rows that show one picture in different bytes. It holds 1 kB for each query, and one block of the keys.

    FAISS proposes by coarse thumbnails, and the detail decides, since many sketches share an outline.
    """
    import torch  # noqa: F401  # Before FAISS, so that both use torch's OpenMP.

    import faiss  # isort: skip

    pairs: list[Pair] = []
    with progress("compare thumbnails", len(queries) + len(keys)) as advance:
        asked = _thumbnails(queries, advance)
        for block in _slices(len(keys), _BLOCK):
            known, index = _thumbnails(keys.take(block), advance), faiss.IndexFlatIP(_COARSE**2)
            index.add(_coarse(known))
            details = detail(known)
            for chunk in _slices(len(queries), _CHUNK):
                rough, proposed = index.search(_coarse(asked[chunk]), min(_PROPOSALS, len(known)))
                rows, places = np.nonzero(rough >= _COARSE_SIMILARITY)
                partners = proposed[rows, places]
                alike = np.einsum("nd,nd->n", detail(asked[chunk])[rows], details[partners])
                rows, partners = rows + chunk.start, partners + block.start
                found = (alike >= SIMILARITY) & (queries.hashes[rows] != keys.hashes[partners])
                pairs += map(Pair, rows[found].tolist(), partners[found].tolist(), alike[found].tolist())
    return sorted(pairs, key=lambda pair: -pair.similarity)


def thumbnail(image: Image.Image) -> np.ndarray:
    """uint8 [32, 32], grey and squashed."""
    return np.asarray(image.convert("L").resize((_SIDE, _SIDE), Image.Resampling.LANCZOS))


def detail(thumbnails: np.ndarray) -> np.ndarray:
    """What a blur takes away, as unit rows [N, 1024]."""
    pixels = thumbnails.astype(np.float32)
    return _unit_rows(pixels - gaussian_filter(pixels, (0, _BLUR, _BLUR)))


def _coarse(thumbnails: np.ndarray) -> np.ndarray:
    step = _SIDE // _COARSE
    return _unit_rows(thumbnails.reshape(-1, _COARSE, step, _COARSE, step).mean((2, 4), np.float32))


def _unit_rows(pixels: np.ndarray) -> np.ndarray:
    """Centred. A blank picture stays near zero, and so is like no other."""
    rows = pixels.reshape(len(pixels), -1)
    rows = rows - rows.mean(1, keepdims=True)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)


def _thumbnails(images: Images, advance: Callable[[int], None]) -> np.ndarray:
    found = np.empty((len(images), _SIDE, _SIDE), np.uint8)
    with ThreadPoolExecutor() as pool:
        for chunk in _slices(len(images), _CHUNK):
            found[chunk] = list(pool.map(lambda row: thumbnail(images.open(row)), range(chunk.start, chunk.stop)))
            advance(chunk.stop - chunk.start)
    return found


def _slices(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
