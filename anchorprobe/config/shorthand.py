"""From models as they are typed for `compare` to entries under `models`."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from anchorprobe_core.backbones.settings import PIXELS
from anchorprobe_core.errors import UserError

Models = Mapping[str, Any] | Iterable[Any]


def model_entries(models: Models, image_size: int | None) -> dict[str, dict[str, Any]]:
    if isinstance(models, str | os.PathLike) or callable(models):
        models = [models]
    named = dict(models) if isinstance(models, Mapping) else _named(list(models))
    if not named:
        raise UserError("give at least one model")
    return {str(name): _sized(_entry(name, given), image_size) for name, given in named.items()}


def _entry(name: str, given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    if callable(given):
        return {"factory": given}
    if not isinstance(given, str | os.PathLike):
        raise UserError(f'model "{name}": expected a name, a path, a module or its keys, got a {type(given).__name__}')
    text = os.fspath(given)
    if text.endswith(".npz"):
        return {"precomputed": text}
    is_factory = re.fullmatch(r"(.+\.py|\w+(\.\w+)+):[\w.]+", text) and not Path(text).exists()
    return {"factory" if is_factory else "weights": text}


def _sized(entry: dict[str, Any], image_size: int | None) -> dict[str, Any]:
    """The floor stays a thumbnail, and a model's own size comes first."""
    if image_size is None or {"precomputed", "pretrain"} & entry.keys() or entry.get("weights") == PIXELS:
        return entry
    return entry | {"image_size": entry.get("image_size", image_size)}


def _named(models: list[Any]) -> dict[str, Any]:
    """`name=model`, or else as few of the last parts of its path as tell it from the others."""
    pairs = list(map(_name_and_model, models))
    named: dict[str, Any] = {}
    for place, (parts, model) in enumerate(pairs):
        others = [other for other, _ in pairs[:place] + pairs[place + 1 :]]
        lengths = (n for n in range(1, len(parts) + 1) if all(other[-n:] != parts[-n:] for other in others))
        length = next(lengths, len(parts))
        name = "/".join(parts[-length:])
        if name in named:
            raise UserError(
                f'two models are both called "{name}"; name them, as in NAME=MODEL, or in Python with a mapping'
            )
        named[name] = model
    return named


def _name_and_model(given: Any) -> tuple[list[str], Any]:
    if isinstance(given, Mapping):
        origins = (given[key] for key in ("weights", "factory", "precomputed") if given.get(key) is not None)
        return _name_and_model(next(origins, "model"))[0], given
    if not isinstance(given, str | os.PathLike):
        return [getattr(given, "__name__", type(given).__name__)], given
    text = os.fspath(given)
    name, equals, rest = text.partition("=")
    if equals and name and "/" not in name and not Path(text).exists():  # Lightning's files are called epoch=3.ckpt.
        return [name], rest
    return text.rstrip("/").split("/"), text
