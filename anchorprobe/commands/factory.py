"""`anchorprobe factory`: the user's answer to whether a factory is the one that stored work was made with."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from anchorprobe.study.models.factories import recent_answers, store_answer
from anchorprobe_core.backbones.checkpoint import MODEL_FILE, read_card
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.terminal import say


def answer(pairs: Iterable[str], is_same: bool) -> None:
    about: dict[tuple[Path, str], list[str]] = defaultdict(list)
    for pair in dict.fromkeys(pairs):
        if not (parts := re.fullmatch(r"(.+)=([0-9a-f]{32})", pair)):
            raise UserError(f'expected FOLDER=HASH, as the message of `run` gives it, got "{pair}"')
        folder, computation = Path(parts[1]), parts[2]
        if not (stored := read_card(folder / MODEL_FILE).computation):
            raise UserError(f"{folder} was not made by a factory")
        if is_same and _has_other_owner(folder.parent, stored, computation, about):
            raise UserError(f"{folder} is the work of one factory, and has been given to another that differs from it")
        about[folder.parent, computation].append(stored)
    if is_same and any(len(set(hashes)) > 1 for hashes in about.values()):
        raise UserError("those folders are the work of different factories; give only the one that today's code made")
    for (checkpoint_dir, computation), hashes in about.items():
        store_answer(checkpoint_dir, computation, hashes[0] if is_same else computation, hashes)
    say("the stored work is kept" if is_same else "the work will be done again, and the old is left as it is")


def _has_other_owner(
    checkpoint_dir: Path, stored: str, computation: str, about: dict[tuple[Path, str], list[str]]
) -> bool:
    """By an earlier answer, or by those in `about`."""
    owners = {name for name, given in recent_answers(checkpoint_dir).items() if given["stored_as"] == stored}
    owners |= {name for (folder, name), hashes in about.items() if folder == checkpoint_dir and stored in hashes}
    return bool(owners - {computation})
