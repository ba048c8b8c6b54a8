"""`anchorprobe factory`: the user's answer to whether a factory is the one that stored work was made with."""

import re
from collections.abc import Iterable
from pathlib import Path

from anchorprobe.study.models.factories import answer_file
from anchorprobe_core.backbones.checkpoint import MODEL_FILE, read_card
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.terminal import say
from anchorprobe_core.storage.formats import write_document


def answer(pairs: Iterable[str], is_same: bool) -> None:
    answers = {}
    for pair in pairs:
        if not (parts := re.fullmatch(r"(.+)=([0-9a-f]{32})", pair)):
            raise UserError(f'expected FOLDER=HASH, as the message of `run` gives it, got "{pair}"')
        folder, computation = Path(parts[1]), parts[2]
        if not (stored := read_card(folder / MODEL_FILE).computation):
            raise UserError(f"{folder} was not made by a factory")
        answers[answer_file(folder.parent, computation)] = stored if is_same else computation
    for file, stored in answers.items():
        write_document(file, "factory", {"stored_as": stored})
    say("the stored work is kept" if is_same else "the work will be done again, and the old is left as it is")
