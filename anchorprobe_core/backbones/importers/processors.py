"""What an image processor of transformers does to a picture.

It is measured on test pictures, since each class of processor gives `size` and the other keys a meaning of its own.
"""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import transformers
from PIL import Image

from anchorprobe_core.backbones.adapters.of_transformers import quietly
from anchorprobe_core.backbones.settings import InputSettings
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.errors import UserError, first_line

Process = Callable[[np.ndarray], np.ndarray]
"""From uint8 [H, W, 3] to the model's input [H, W, 3]."""
_TOLERANCE = 2.0
"""In grey levels. torchvision and Pillow round a resized pixel differently."""


class Processing(NamedTuple):
    preprocessing: Preprocessing
    choices: list[str]
    warnings: list[str]
    is_bgr: bool = False
    is_guessed: bool = False
    own_size: int | None = None


def processing_in(folder: Path, native_size: Any, given: InputSettings) -> Processing:
    if not any((folder / name).exists() for name in ("preprocessor_config.json", "processor_config.json")):
        size = native_size if isinstance(native_size, int) else 224
        guessed = given.defaults_taken("its config and ImageNet's usual values, since it has no processor")
        preprocessing = Preprocessing.model_validate({"image_size": size} | given.preprocessing())
        return Processing(preprocessing, guessed, [], is_guessed=True, own_size=size if size == native_size else None)
    try:
        with quietly():
            processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
            found = _measured(processor)
    except Exception as error:  # Its errors share no base class.
        raise UserError(f"its image processor gives no plain image: {first_line(error)}") from error
    preprocessing = found.preprocessing.changed(given.preprocessing())
    choices = given.defaults_taken("its image processor")
    return found._replace(preprocessing=preprocessing, choices=choices, own_size=found.preprocessing.image_size)


def _measured(processor: Any) -> Processing:
    def raw(pixels: np.ndarray) -> np.ndarray:
        values = processor(Image.fromarray(pixels), return_tensors="pt")["pixel_values"]
        return values[0].permute(1, 2, 0).double().numpy()

    black, white, red = (_centre(raw, colour) for colour in ((0, 0, 0), (255, 255, 255), (255, 0, 0)))
    is_bgr = bool(np.abs(red - black).argmax() == 2)
    order = slice(None, None, -1 if is_bgr else 1)
    std = 1 / (white - black)[order]
    mean = -black[order] * std

    def levels(pixels: np.ndarray) -> np.ndarray:
        return 255 * (raw(pixels)[..., order] * std + mean)

    known = {
        "interpolation": Image.Resampling(getattr(processor, "resample", None) or 0).name.lower(),
        "mean": _as_stated(mean, getattr(processor, "image_mean", None)),
        "std": _as_stated(std, getattr(processor, "image_std", None)),
    }
    gap, preprocessing = _nearest([Preprocessing(**known | geometry) for geometry in _geometries(levels)], levels)
    warning = f"its {type(processor).__name__} does more than resize, crop and normalise, so its input differs here"
    return Processing(preprocessing, [], [] if gap < _TOLERANCE else [warning], is_bgr)


def _centre(process: Process, colour: tuple[int, int, int]) -> np.ndarray:
    values = process(np.full((64, 64, 3), colour, np.uint8))
    return values[len(values) // 2, values.shape[1] // 2]


def _as_stated(measured: np.ndarray, stated: Any) -> Any:
    is_same = np.shape(stated) == (3,) and np.allclose(measured, stated, atol=1e-5)
    return tuple(stated) if is_same else tuple((measured.round(5) + 0.0).tolist())


def _geometries(levels: Process) -> Iterator[dict[str, Any]]:
    """A wide picture that reddens to the right and greens downward shows how much of it is kept, to a pixel or two."""
    picture = np.zeros((1024, 2048, 3), np.uint8)
    picture[..., 0], picture[..., 1] = np.arange(2048) // 8, np.arange(1024)[:, None] // 4
    seen = levels(picture)
    size, width = seen.shape[:2]
    across, down = _slope(seen[len(seen) // 2, :, 0]), _slope(seen[:, seen.shape[1] // 2, 1])
    mode = "hf_squash" if across * width > 0.75 * down * size else "hf_center"
    for side in sorted({max(size, round(256 / down) + step) for step in range(-3, 4)}):
        share = size / side if int(size / (size / side)) == side else math.nextafter(size / side, 0)
        yield {
            "image_size": size,
            "image_width": None if width == size else width,
            "crop_pct": share,
            "crop_mode": mode,
        }


def _slope(line: np.ndarray) -> float:
    """In levels a pixel, away from the edges, where a filter is cut off."""
    inner = line[len(line) // 8 : -(len(line) // 8) or None]
    return float(np.polyfit(np.arange(len(inner)), inner, 1)[0])


def _nearest(candidates: list[Preprocessing], levels: Process) -> tuple[float, Preprocessing]:
    """With its mean distance from the processor, in grey levels."""
    coarse = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
    picture = Image.fromarray(coarse).resize((467, 301), Image.Resampling.BILINEAR)
    theirs = levels(np.asarray(picture))
    ours = (np.asarray(one.resize(picture)) for one in candidates)
    gaps = [float(np.abs(one - theirs).mean()) if one.shape == theirs.shape else math.inf for one in ours]
    return min(gaps), candidates[gaps.index(min(gaps))]
