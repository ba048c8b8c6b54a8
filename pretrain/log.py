"""The training log: one JSON object a line."""

import json
from pathlib import Path
from typing import Any

from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.atomic import write_file

_FILE = "log.jsonl"


def read_log(folder: Path) -> list[dict[str, Any]]:
    """Its sound records. No result hangs on the log, so a damaged line is only counted."""
    return [record for record in map(_record, _lines(folder)) if record]


def damaged_lines(folder: Path) -> int:
    return sum(_record(line) is None for line in _lines(folder))


def _lines(folder: Path) -> list[bytes]:
    path = folder / _FILE
    # Whatever follows the last newline is a record that a kill cut short.
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def _record(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line.decode())
    except ValueError:
        return None
    is_record = isinstance(record, dict) and "step" in record
    return record if is_record and all(isinstance(value, int | float) for value in record.values()) else None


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
