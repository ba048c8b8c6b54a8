"""The training log: one JSON object a line."""

import json
from pathlib import Path
from typing import Any

from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.atomic import write_file

_FILE = "log.jsonl"


def read_log(folder: Path) -> list[dict[str, Any]]:
    path = folder / _FILE
    # Whatever follows the last newline is a record that a kill cut short.
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def rewind_log(folder: Path, step: int) -> None:
    """Forget the records after `step`, which a resumed run writes again."""
    kept = (json.dumps(record) + "\n" for record in read_log(folder) if record["step"] <= step)
    write_file(folder / _FILE, "".join(kept).encode())


def append_log(folder: Path, record: dict[str, Any]) -> None:
    try:
        with (folder / _FILE).open("a") as file:
            file.write(json.dumps(record) + "\n")
    except OSError as error:
        raise UserError(f"cannot write {folder / _FILE}: {error.strerror}; saved states are intact") from error
