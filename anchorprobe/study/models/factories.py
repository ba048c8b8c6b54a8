"""Stored work that may be a factory's own, though it has another name.

A factory is named by the operations of a pass and by its source. Another torch may trace the same module otherwise, and
from the name alone that cannot be told from an edit. Then the user is asked once, and the answer is kept.
"""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from anchorprobe_core.backbones.checkpoint import MODEL_FILE, ModelCard, cards_in
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.errors import UserError, listing
from anchorprobe_core.storage.damage import is_sound
from anchorprobe_core.storage.formats import read_document, write_document
from anchorprobe_core.versions import FRAMEWORKS, versions
from pretrain.training import RUN_FOLDERS


class Candidate(NamedTuple):
    """The stored work of one hash."""

    folders: list[Path]
    """Its import, unless that has been deleted, and its runs."""
    name: str
    """What the config called its weights or its factory."""

    def __str__(self) -> str:
        return listing([self.folders[0], *(folder.name for folder in self.folders[1:])])

    @property
    def made(self) -> datetime:
        return datetime.fromtimestamp((self.folders[0] / MODEL_FILE).stat().st_mtime)


class Doubt(NamedTuple):
    computation: str
    """Today's hash of what the factory computes."""
    name: str
    candidates: list[Candidate]

    @property
    def has_one_match(self) -> bool:
        return [candidate.name for candidate in self.candidates] == [self.name]

    def pairs(self, candidates: Iterable[Candidate]) -> str:
        return shlex.join(f"{candidate.folders[0]}={self.computation}" for candidate in candidates)


def _answers(checkpoint_dir: Path) -> dict[str, dict[str, Any]]:
    files = checkpoint_dir.glob("factories/*.json")
    return {file.stem: read_document(file, "factory") for file in files if is_sound(file, read_document, "factory")}


def stored_answers(checkpoint_dir: Path) -> dict[str, str]:
    """For each hash that was asked about, the one that its work is stored under."""
    return {computation: answer["stored_as"] for computation, answer in _answers(checkpoint_dir).items()}


def recent_answers(checkpoint_dir: Path) -> dict[str, dict[str, Any]]:
    """Those given under today's versions, when two hashes are two factories."""
    return {name: answer for name, answer in _answers(checkpoint_dir).items() if _names_alike(answer["versions"])}


def store_answer(checkpoint_dir: Path, computation: str, stored_as: str, about: list[str]) -> None:
    answer = {"stored_as": stored_as, "about": about, "versions": versions()}
    write_document(checkpoint_dir / "factories" / f"{computation}.json", "factory", answer)


def doubt_about(computation: str, settings: WeightsSettings, place_of: Callable[[str], Path]) -> Doubt | None:
    """`place_of` says where the import would be if it had another hash."""
    checkpoint_dir = place_of(computation).parents[1]
    stored: dict[str, dict[Path, ModelCard]] = defaultdict(dict)
    for folder, card in cards_in(checkpoint_dir).items():
        if card.computation:
            stored[card.computation][folder] = card
    if computation in stored:
        return None
    found = {other: one for other, cards in stored.items() if (one := _candidate(cards, place_of(other), settings))}
    namesakes = {other: one for other, one in found.items() if one.name == settings.name}
    settled = {other for answer in recent_answers(checkpoint_dir).values() for other in answer["about"]}
    settled |= {other for other, cards in stored.items() if any(map(_is_recent, cards.values()))}
    left = [one for other, one in (namesakes or found).items() if other not in settled]
    return Doubt(computation, settings.name, sorted(left, key=lambda one: one.made)) if left else None


def _candidate(cards: Mapping[Path, ModelCard], place: Path, settings: WeightsSettings) -> Candidate | None:
    """Of the work of one hash, what these settings may have made."""
    runs = [folder for folder in cards if folder.match(RUN_FOLDERS)]
    if imported := cards.get(place.parent):
        return Candidate([place.parent, *runs], imported.origin.get("weights", settings.name))
    if len(runs) < len(cards):  # They started from another import.
        return None
    recipes = {folder: cards[folder].origin["recipe"] for folder in runs}
    own = [
        folder
        for folder, recipe in recipes.items()
        if (recipe.get("factory"), recipe.get("backbone_args") or {}) == (settings.factory, settings.backbone_args)
    ]
    return Candidate(own, settings.name) if own else None


def _is_recent(card: ModelCard) -> bool:
    return _names_alike(card.origin.get("imported_with") or card.origin.get("versions", {}))


def _names_alike(then: Mapping[str, str]) -> bool:
    """Whether those versions would give an unchanged factory the name that it has today."""
    now = versions()
    same_python = then.get("python", "").split(".")[:2] == now["python"].split(".")[:2]
    return same_python and all(then[name] == now[name] for name in FRAMEWORKS)


def question(doubts: Mapping[str, Doubt]) -> UserError:
    """`doubts` are by what they are about. A line is ready to type only where it cannot match the wrong work."""
    cause = "came from another version of anchorprobe, torch or Python"
    offered = [candidate for doubt in doubts.values() for candidate in doubt.candidates]
    plain = {
        subject: doubt
        for subject, doubt in doubts.items()
        if doubt.has_one_match and offered.count(doubt.candidates[0]) == 1
    }
    lines = [
        f"{subject}: {doubt.candidates[0]} {cause}, so it cannot be told whether the factory's code has changed since"
        for subject, doubt in plain.items()
    ]
    if plain:
        pairs = " ".join(doubt.pairs(doubt.candidates) for doubt in plain.values())
        lines.append(f"to keep that work, if the code is as it was: anchorprobe factory --same {pairs}")
        lines.append("to do it again beside the old, give --changed in place of --same")
    for subject, doubt in doubts.items():
        if subject in plain:
            continue
        lines.append(f"{subject}: stored work {cause}, so it cannot be told which of it, if any, today's code made")
        lines += [
            f"  if it made {one} (of {one.name}, {one.made:%Y-%m-%d %H:%M}): "
            f"anchorprobe factory --same {doubt.pairs([one])}"
            for one in doubt.candidates
        ]
        lines.append(f"  if not, or if unsure: anchorprobe factory --changed {doubt.pairs(doubt.candidates)}")
    return UserError("\n".join(lines))
