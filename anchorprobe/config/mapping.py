"""A config given as a Python mapping, which may hold live modules."""

import json
import os
from collections.abc import Mapping
from itertools import count
from typing import Any

from anchorprobe_core.backbones.factories.factory import Factory, live_name
from anchorprobe_core.errors import UserError, first_line


def as_text(config: Mapping[str, Any]) -> tuple[bytes, dict[str, Factory]]:
    """As a file would hold it, with a name in place of each function or module; and those, by their names."""
    live: dict[int, Factory] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, range):
            return list(value)
        if callable(value):
            taken = {factory.name for factory in live.values()}
            name = next(name for number in count(1) if (name := live_name(value, number)) not in taken)
            return live.setdefault(id(value), Factory(name, value)).name
        if hasattr(value, "tolist"):  # NumPy's numbers and arrays.
            return value.tolist()
        raise TypeError(f"a config cannot hold a {type(value).__name__}")

    if isinstance(models := config.get("models"), Mapping):
        config = {
            **config,
            "models": {name: {"factory": one} if callable(one) else one for name, one in models.items()},
        }
    try:
        text = json.dumps(config, default=plain, ensure_ascii=False, indent=1).encode()
    except (TypeError, ValueError) as error:
        raise UserError(f"config: {first_line(error)}") from error
    return text, {factory.name: factory for factory in live.values()}
