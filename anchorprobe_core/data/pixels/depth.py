"""Bringing pixels of 16 bits, or of floating point, to the 8 bits that a model is given."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Scale = Callable[[np.ndarray], np.ndarray]
"""From an image's values [H, W] or [H, W, 3] to uint8."""


class NoRangeError(ValueError):
    """Nothing says which of an image's values are black and white."""


class PixelRange(NamedTuple):
    """The values that become black and white."""

    low: float
    high: float

    def scaled(self, values: np.ndarray) -> np.ndarray:
        levels = (values.astype(np.float64) - self.low) / ((self.high - self.low) / 255)
        return np.rint(np.nan_to_num(levels).clip(0, 255)).astype(np.uint8)

    def __str__(self) -> str:
        return f"{self.low:.10g} to {self.high:.10g}"

    @classmethod
    def around(cls, low: float, high: float, is_float: bool) -> "PixelRange":
        """Round values, so that slightly other extremes give the same range: from 0 to a whole number of bits if the
        values fill half of that, and else in steps of about a third of their own span."""
        if 0 <= low <= high / 2 or low == high == 0:
            high /= 1.05 if is_float else 1  # Resampling overshoots a little.
            if is_float and high <= 16:
                return cls(0.0, 2.0 ** math.ceil(math.log2(high or 1)))
            return cls(0.0, 2.0 ** max(8, math.ceil(high).bit_length()) - 1)
        step = 2.0 ** math.floor(math.log2((high - low or abs(high)) / 2))
        return cls(step * math.floor(low / step), step * max(math.ceil(high / step), math.floor(low / step) + 1))


SIXTEEN_BITS = PixelRange(0.0, 65535.0)


def extremes(values: np.ndarray) -> tuple[float, float]:
    """The darkest and the brightest, but for a few dead or hot pixels, and a mark of "no data" far from the rest."""
    finite = values[np.isfinite(values)].astype(np.float64)
    if not finite.size:
        return 0, 0
    least, most = finite.min(), finite.max()
    inner = finite[(finite > least) & (finite < most)]
    if 4 * inner.size > finite.size and (span := 8 * (inner.max() - inner.min())):
        finite = finite[(finite >= inner.min() - span) & (finite <= inner.max() + span)]
    spared = min(3 + finite.size // 10_000, finite.size // 16)
    low, high = np.partition(finite, [spared, -1 - spared])[[spared, -1 - spared]].tolist()
    return low, high


def stretched(values: np.ndarray) -> np.ndarray:
    """By the image's own extremes: for looking at it, and never for a model, since that loses its brightness."""
    low, high = extremes(values)
    return PixelRange(low, high if high > low else low + 1).scaled(values)


def scale_for(pixel_range: PixelRange | None) -> Scale:
    if pixel_range is None:
        return unranged
    return as_16_bits if pixel_range == SIXTEEN_BITS else pixel_range.scaled


def as_16_bits(values: np.ndarray) -> np.ndarray:
    return SIXTEEN_BITS.scaled(values)


def unranged(values: np.ndarray) -> np.ndarray:
    """For a stray image among those of 8 bits. It is shown as a viewer does, unless that would be all but black."""
    if values.dtype.kind == "f" or values.min() < 0 or values.max() > SIXTEEN_BITS.high or 0 < values.max() < 4096:
        raise NoRangeError(f"it has more than 8 bits, with values from {PixelRange(*extremes(values))}")
    return SIXTEEN_BITS.scaled(values)
