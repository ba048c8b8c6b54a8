"""Stored work that may be a factory's own, though it has another name.

A factory is named by the operations of a pass and by its source. Another torch may trace the same module otherwise, and
from the name alone that cannot be told from an edit. Then the user is asked once, and the answer is kept.
"""

import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from anchorprobe_core.backbones.checkpoint import MODEL_FILE, read_card
from anchorprobe_core.errors import UserError, listing
from anchorprobe_core.storage.damage import is_sound
from anchorprobe_core.storage.formats import read_document
from anchorprobe_core.versions import FRAMEWORKS, versions


class Doubt(NamedTuple):
    computation: str
    """Today's hash of what the factory computes."""
    folders: list[Path]
    """The imports that differ from today's in that hash alone, the latest first."""
    runs: list[str]
    """The folders of those that were trained with the latest."""


def answer_file(checkpoint_dir: Path, computation: str) -> Path:
    return checkpoint_dir / "factories" / f"{computation}.json"


def stored_answers(checkpoint_dir: Path) -> dict[str, str]:
    """For each hash that was asked about, the one that its work is stored under."""
    files = checkpoint_dir.glob("factories/*.json")
    sound = (file for file in files if is_sound(file, read_document, "factory"))
    return {file.stem: read_document(file, "factory")["stored_as"] for file in sound}


def doubt_about(computation: str, checkpoint_dir: Path, place_of: Callable[[str], Path]) -> Doubt | None:
    """`place_of` says where the import would be if it had another hash."""
    files = sorted(checkpoint_dir.glob(f"*/{MODEL_FILE}"), key=lambda file: -file.stat().st_mtime_ns)
    cards = {file: read_card(file) for file in files if is_sound(file, read_card)}
    alike = [file for file, card in cards.items() if card.computation and place_of(card.computation) == file]
    if not alike or any(_names_alike(cards[file].origin.get("imported_with", {})) for file in alike):
        return None
    latest = cards[alike[0]].computation
    runs = [file.parent.name for file, card in cards.items() if card.computation == latest and file.match("*-seed*/*")]
    return Doubt(computation, [file.parent for file in alike], runs)


def _names_alike(then: Mapping[str, str]) -> bool:
    """Whether those versions would give an unchanged factory the name that it has today."""
    now = versions()
    same_python = then.get("python", "").split(".")[:2] == now["python"].split(".")[:2]
    return same_python and all(then[name] == now[name] for name in FRAMEWORKS)


def question(doubts: Mapping[str, Doubt]) -> UserError:
    """`doubts` are by what they are about."""
    lines = [
        f"{subject}: {listing([*doubt.folders, *doubt.runs])} came from another version of anchorprobe, torch or "
        "Python, so it cannot be told whether the factory's code has changed since"
        for subject, doubt in doubts.items()
    ]
    pairs = shlex.join(f"{doubt.folders[0]}={doubt.computation}" for doubt in doubts.values())
    lines.append(f"to keep that work, if the code is as it was: anchorprobe factory --same {pairs}")
    lines.append("to do it again beside the old, give --changed in place of --same")
    return UserError("\n".join(lines))
