"""The one range of values by which a dataset's images of more than 8 bits become 8."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.data.pixels.decoding import decode, is_deep
from anchorprobe_core.data.pixels.depth import SIXTEEN_BITS, PixelRange, extremes, stretched
from anchorprobe_core.errors import counted, listing
from anchorprobe_core.storage.hashes import hash_bytes, read_kept, short_hashes, write_kept

RANGE_CHOICE = "its images have more than 8 bits"
_SAMPLE, _LEAST = 512, 16
"""Images that are looked at, in all and in each domain. Those with the least hashes, so that new files seldom count."""
_STRAYS = 4
"""So few are pictures that happen to have been saved in 16 bits."""
_FAINT = 16
"""A domain that fills less than one part in this many of the range is nearly one grey."""
Measure = tuple[float, float, bool]
"""An image's extremes, and whether it is of floating point."""


def settle_range(manifest: Manifest, memory: Path) -> None:
    """From the training images. Only data that has no such images among those goes by its others."""
    if (given := manifest.settings.pixel_range) != "auto":
        manifest.pixel_range = PixelRange(*given)
        return
    size = max(_LEAST, _SAMPLE // len(manifest.domains()))
    for splits in (("train",), ("val", "test")):
        parts = {key: images for key, images in manifest.parts.items() if key[1] in splits}
        found = {key: own for key, images in parts.items() if (own := _measures(images, size, memory))}
        if found:
            break
    else:
        return
    every = [measure for own in found.values() for measure in own]
    manifest.pixel_range = whole = _range_of(every)
    manifest.choices.append(
        f"{RANGE_CHOICE}, and {whole} is taken for black to white, from {counted(len(every), f'{splits[-1]} image')}; "
        "pixel_range sets another"
    )
    ranges = {domain: _range_of(own) for (domain, _), own in found.items()}
    if faint := [f"{domain} ({own})" for domain, own in ranges.items() if is_faint_in(own, whole)]:
        manifest.notes.append(f"the values of {listing(faint)} fill little of the range {whole}, so they look flat")


def is_faint_in(own: PixelRange, used: PixelRange) -> bool:
    """Whether images that have the range `own` lose most of their contrast under the one that is `used`."""
    shared = min(own.high, used.high) - max(own.low, used.low)
    return _FAINT * shared <= max(used.high - used.low, own.high - own.low)


def _range_of(measures: list[Measure]) -> PixelRange:
    """A few odd images, such as blank or overexposed ones, have no say."""
    lows, highs, floats = zip(*measures, strict=True)
    if len(measures) <= _STRAYS and not any(floats) and min(lows) >= 0 and 4096 <= max(highs) <= SIXTEEN_BITS.high:
        return SIXTEEN_BITS
    spared = -(-len(measures) // 50) if len(measures) > _STRAYS else 0
    return PixelRange.around(sorted(lows)[spared], sorted(highs)[-1 - spared], any(floats))


def _measures(images: Images, size: int, memory: Path) -> list[Measure]:
    """Of the deep images in a sample. They are remembered by content."""
    rows = np.unique(short_hashes(images.hashes), return_index=True)[1][:size]
    kept = memory / "ranges" / hash_bytes(images.hashes[rows].tobytes())
    if content := read_kept(kept):
        return json.loads(content)
    found: list[Measure] = []

    def note(values: np.ndarray) -> np.ndarray:
        found.append((*extremes(values), values.dtype.kind == "f"))
        return stretched(values)

    def peek(content: bytes) -> Image.Image:
        return decode(content, note) if is_deep(content) else Image.new("RGB", (1, 1))

    for row in rows.tolist():
        images.open_or_blank(row, peek)
    write_kept(kept, json.dumps(found).encode())
    return found
