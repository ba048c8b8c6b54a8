"""`anchorprobe compare`: its options, as a question."""

from collections.abc import Iterable
from typing import Any

from anchorprobe.config.yaml_file import with_overrides
from anchorprobe_core.data.splits import as_yaml
from anchorprobe_core.errors import UserError


def data_keys(place: str, keys: Iterable[str]) -> dict[str, Any]:
    return with_overrides({"path": place}, map(_with_quotes, keys))


def _with_quotes(key: str) -> str:
    """A pattern needs them in YAML, and the shell has taken them off."""
    name, _, value = key.partition("=")
    return f"{name}={as_yaml(value)}" if name == "pattern" and not value.startswith(("'", '"')) else key


def shots_in(text: str | None) -> list[int | str] | None:
    if text is None:
        return None
    words = text.replace(",", " ").strip("[] ").split()
    if not words or not all(word.isdecimal() or word == "all" for word in words):
        raise UserError(f'--shots is "{text}"; expected whole numbers or all, as in 1,5,all')
    return [word if word == "all" else int(word) for word in words]
