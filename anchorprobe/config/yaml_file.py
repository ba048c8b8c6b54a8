"""From YAML text and `key=value` overrides to plain data."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from anchorprobe.config.seeded import SEED
from anchorprobe_core.errors import UserError, first_line, located, require_path, unknown
from anchorprobe_core.texts import decoded

MAX_BYTES = 100_000
MAX_DEPTH = 32
MAX_VALUES = 50_000
"""With aliases expanded."""


def read_text(path: Path) -> bytes:
    """No more than shows that it is too long."""
    with require_path(path, "file").open("rb") as file:
        return file.read(MAX_BYTES + 1)


def parse_config(content: bytes, path: Path, overrides: Iterable[str] = ()) -> dict[str, Any]:
    with located(path):
        config = _parse(content)
        if not isinstance(config, dict):
            raise UserError("expected `key: value` lines; `anchorprobe init` writes an example")
    return with_overrides(config, overrides)


def with_overrides(config: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    for override in overrides:
        with located(override):
            key, equals, value = override.partition("=")
            if not equals:
                raise UserError("expected key=value")
            _refuse_misspelt_name(config, key.strip())
            config = with_value(config, key.strip(), _parse(value.encode()))
    return config


def _refuse_misspelt_name(config: dict[str, Any], dotted: str) -> None:
    """Names are the user's own, so a slip in one would otherwise add an entry and leave the intended one be."""
    section, _, rest = dotted.partition(".")
    name, inside, _ = rest.partition(".")
    if section in ("datasets", "models", "evaluations") and inside and isinstance(config.get(section), dict):
        names = list(map(str, config[section]))
        is_new = not any(f"{rest}.".startswith(f"{known}.") for known in names)
        if is_new and get_close_matches(name, names, cutoff=0.8):
            raise UserError(f"{unknown(section[:-1], name, names)}. To add one, write {section}.{name}={{...}}")


def with_value(config: Any, dotted: str, value: Any, place: tuple[Any, ...] = ()) -> dict[str, Any]:
    """A copy of `config`, which lies at `place` in the file, with one key set. Its aliases keep their values."""
    if not isinstance(config := {} if config is None else config, dict):
        raise UserError(f'{config!r} has no key "{dotted}"')
    if place[::2] == ("models", "sweep"):  # A sweep's keys are themselves dotted.
        return {**config, dotted: value}
    # A name may itself hold dots.
    key = next((k for k in config if dotted == str(k) or dotted.startswith(f"{k}.")), dotted.partition(".")[0])
    rest = dotted[len(str(key)) + 1 :]
    return {**config, key: with_value(config.get(key), rest, value, (*place, key)) if rest else value}


def _parse(content: bytes) -> Any:
    if len(content) > MAX_BYTES:
        raise UserError(f"larger than the limit of {MAX_BYTES:,} bytes")
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        if (root := yaml.compose(text := decoded(content))) is None:
            return None
        _check_expansion(root)
        return yaml.constructor.construct_document(root)
    except (YAMLError, ValueError, TypeError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        if isinstance(error, MaxDepthExceededError):
            problem = f"nested deeper than the limit of {MAX_DEPTH}"
        message = first_line(Exception(problem))
        if mark:
            # With the line before, where the slip often is, and with invisible characters spelt out.
            near = text.splitlines()[max(0, mark.line - 1) : mark.line + 1]
            message = f"line {mark.line + 1}: {message}, at {chr(10).join(near)[-100:]!r}"
            message += "; put quotes around a name with {seed}" if SEED in "".join(near) else ""
        raise UserError(message) from error


def _check_expansion(root: Node) -> None:
    pending, seen = [(root, 1)], 0
    while pending:
        node, depth = pending.pop()
        if (seen := seen + 1) > MAX_VALUES or depth > MAX_DEPTH:
            raise UserError(f"its aliases expand past the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, MappingNode):
            pending += [(child, depth + 1) for pair in node.value for child in pair]
        elif not isinstance(node, ScalarNode):
            pending += [(child, depth + 1) for child in node.value]
        elif node.tag == "tag:yaml.org,2002:timestamp":  # `output: 2026-01-31` names a folder.
            node.tag = "tag:yaml.org,2002:str"
