"""The base of every group of settings, and their part of a stored key.

A default may change, since keys do not go by it: a key leaves a setting out only at its value in `frozen.json`.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import PydanticCustomError, to_jsonable_python

from anchorprobe_core.errors import unknown

Fraction = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
FROZEN: dict[str, Any] = json.loads(Path(__file__).with_name("frozen.json").read_bytes())
"""For each setting, the value that stands for how things were before it had another. An entry never changes."""


@dataclass(frozen=True)
class WasWrong:
    """Annotates a setting whose default was once `value`, which gave wrong results. No study keeps that."""

    value: Any
    why: str


@dataclass(frozen=True)
class Kept:
    """A default that a study keeps, in place of today's."""

    value: Any
    today: Any


@dataclass(frozen=True)
class _Earlier:
    defaults: Mapping[str, Any]
    kept: dict[str, Kept] = field(default_factory=dict)


_earlier: ContextVar[_Earlier | None] = ContextVar("earlier", default=None)


@contextmanager
def earlier_defaults(defaults: Mapping[str, Any]) -> Iterator[dict[str, Kept]]:
    """Settings made inside take `defaults`, and else their frozen values. Yields those that differ from today's."""
    token = _earlier.set(earlier := _Earlier(FROZEN | dict(defaults)))
    try:
        yield earlier.kept
    finally:
        _earlier.reset(token)


def as_list(given: Any) -> Any:
    """For a setting that takes one value or a list of them."""
    return given if isinstance(given, list) else [given]


def refuse_unknown_keys(given: Iterable[Any], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            error = PydanticCustomError(
                "unknown_key", "{message}", {"key": name, "message": unknown("key", name, known)}
            )
            raise ValidationError.from_exception_data("settings", [{"type": error, "input": name}])


class Settings(BaseModel):
    """Frozen and checked on construction; an unknown key is refused with the nearest known one."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )
    section: ClassVar[str | None] = None
    """Its place in a config. None for a stored record, whose defaults are part of its format."""
    operational: ClassVar[tuple[str, ...]] = ()
    """The settings that say how work is done or shown, and not what comes of it. They are in no key."""
    by_content: ClassVar[tuple[str, ...]] = ()
    """Those that name an input, whose content is in the key in their place."""

    @classmethod
    def of(cls, given: Any) -> Self:
        return cls.model_validate(given)

    @model_validator(mode="wrap")
    @classmethod
    def _completed(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        if not isinstance(given, dict):
            return validate(given)
        refuse_unknown_keys(given, cls.model_fields)
        earlier = _earlier.get()
        kept = dict(cls._kept(earlier, given)) if earlier else {}
        settings = validate(given | kept)
        settings.model_fields_set.difference_update(kept)
        return settings

    @classmethod
    def _kept(cls, earlier: _Earlier, given: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, today in cls.defaults().items():
            if name in given:
                continue
            value = earlier.defaults.get(cls.dotted(name), today)
            if value != today and value not in (wrong.value for wrong in cls._wrong_defaults(name)):
                earlier.kept[cls.dotted(name)] = Kept(value, today)
                yield name, value
            elif isinstance(cls.model_fields[name].default, Settings):
                yield name, today  # So that the group is made anew, with the defaults that it keeps.

    @classmethod
    def dotted(cls, name: str) -> str:
        """A setting's name in `frozen.json`, and in messages."""
        return f"{cls.section}.{name}".lstrip(".")

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Today's, as JSON, of the settings that have a say in a result. A group has only what it is given."""
        return {
            name: _as_given(info.default)
            for name, info in cls.model_fields.items()
            if cls.section is not None and not info.is_required() and name not in cls.operational
        }

    @classmethod
    def _wrong_defaults(cls, name: str) -> list[WasWrong]:
        return [note for note in cls.model_fields[name].metadata if isinstance(note, WasWrong)]

    def key(self) -> dict[str, Any]:
        """Their part of a stored key."""
        values = self.model_dump(mode="json", exclude={*self.operational, *self.by_content})
        values |= {name: group.key() for name, group in self if isinstance(group, Settings) and name in values}
        return {name: value for name, value in values.items() if FROZEN.get(self.dotted(name), ...) != value}

    def mistakes(self) -> Iterator[tuple[Self, str]]:
        """What these settings were under each default that was wrong, and why it was."""
        for name, value in self:
            if isinstance(value, Settings):
                earlier = list(value.mistakes())
            elif value == type(self).model_fields[name].default:
                earlier = [(wrong.value, wrong.why) for wrong in self._wrong_defaults(name)]
            else:
                earlier = []
            yield from ((self.model_copy(update={name: old}), why) for old, why in earlier)


def _as_given(value: Any) -> Any:
    return (
        value.model_dump(mode="json", exclude_unset=True) if isinstance(value, Settings) else to_jsonable_python(value)
    )


def changed_defaults(group: type[Settings] = Settings) -> dict[str, Any]:
    """Today's defaults of `group` and of all that derive from it, where they are not the frozen values."""
    found = {group.dotted(name): value for name, value in group.defaults().items()}
    found = {name: value for name, value in found.items() if FROZEN.get(name, ...) != value}
    for derived in group.__subclasses__():
        found |= changed_defaults(derived)
    return found
