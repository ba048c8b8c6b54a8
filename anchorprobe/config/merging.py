"""Merging layers of settings, and one-line errors that point at the layer to blame."""

import re
from collections.abc import Mapping
from functools import reduce
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from anchorprobe_core.errors import UserError, unknown
from anchorprobe_core.settings import Settings, earlier_defaults

S = TypeVar("S", bound=Settings)


def merged(base: Any, override: Any) -> Any:
    if isinstance(base, dict) and isinstance(override, dict):
        return {**base, **{key: merged(base.get(key), value) for key, value in override.items()}}
    return override


def validated(kind: type[S], layers: Mapping[str, Any]) -> S:
    """Settings from `layers`, each under its place in the file; later ones override earlier ones."""
    try:
        return kind.of(reduce(merged, layers.values()))
    except ValidationError as failure:
        raise UserError(_message(failure.errors()[0], layers)) from None


def check_partial(kind: type[Settings], place: str, given: dict[str, Any]) -> None:
    """Check the keys of a shared layer, which later layers may complete or replace."""
    try:
        with earlier_defaults({}):  # Or a default that the later layers replace would pass for one that is kept.
            kind.of(given)
    except ValidationError as failure:
        for error in failure.errors():
            if error["type"] not in ("missing", "value_error"):
                raise UserError(_message(error, {place: given})) from None


def _holds(layer: Any, path: tuple[Any, ...]) -> bool:
    if not path or not isinstance(layer, dict):
        return bool(layer) or not isinstance(layer, dict)
    return path[0] in layer and _holds(layer[path[0]], path[1:])


def _message(error: ErrorDetails, layers: Mapping[str, Any]) -> str:
    path, context = error["loc"], error.get("ctx", {})
    blamed = (*path, context["key"]) if error["type"] == "unknown_key" else path
    place = next((place for place in reversed(list(layers)) if _holds(layers[place], blamed)), next(iter(layers)))
    given = f"{error['input']!r:.80}"
    match error["type"]:
        case "unknown_key":
            problem = error["msg"]
        case "value_error":
            problem = str(context["error"])
        case "missing":
            problem = "this key is required"
        case "literal_error":
            problem = unknown(
                "choice", error["input"], re.findall(r"[\w+/]+", context["expected"].replace(" or ", " "))
            )
        case "model_type" | "dict_type":
            problem = f"expected keys and values, got {given}"
        case _:
            problem = f"{error['msg'][0].lower()}{error['msg'][1:]}, got {given}"
    where = ".".join(str(part) for part in (place, *path) if part != "")
    return f"{where}: {problem}" if where else problem
