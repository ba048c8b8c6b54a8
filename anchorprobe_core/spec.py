"""All that decides a piece of stored work: it gives the work's name, and the record that is stored with it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

from anchorprobe_core.settings import Settings
from anchorprobe_core.storage.hashes import hash_json


class Correction(NamedTuple):
    """A mended fault. It is given only to work that had the fault, so all other work keeps its key."""

    marks: Sequence[object]
    """What joins the key."""
    why: str
    """What was wrong with the work that lacks them."""


@dataclass(frozen=True)
class Spec:
    """`parts` are settings and the hashes of inputs, by name. Their order is in the key, and their names are not."""

    parts: Mapping[str, Any]
    corrections: Sequence[Correction] = ()

    @cached_property
    def key(self) -> str:
        parts = [part.key() if isinstance(part, Settings) else part for part in self.parts.values()]
        return hash_json([*parts, *(mark for correction in self.corrections for mark in correction.marks)])

    def record(self) -> dict[str, Any]:
        """With every setting spelt out."""
        return {
            name: part.model_dump(mode="json") if isinstance(part, Settings) else part
            for name, part in self.parts.items()
        }

    def superseded(self) -> Iterator[tuple[str, list[str]]]:
        """Each key that this work had while something was wrong with it, and what that was."""
        variants: list[tuple[Mapping[str, Any], list[str]]] = [(self.parts, [])]
        for name, part in self.parts.items():
            mistakes = part.mistakes() if isinstance(part, Settings) else ()
            variants += [({**self.parts, name: settings}, [why]) for settings, why in mistakes]
        for parts, whys in variants:
            for count in range(0 if whys else 1, len(self.corrections) + 1):
                for lacking in combinations(self.corrections, count):
                    rest = [correction for correction in self.corrections if correction not in lacking]
                    yield replace(self, parts=parts, corrections=rest).key, whys + [one.why for one in lacking]
