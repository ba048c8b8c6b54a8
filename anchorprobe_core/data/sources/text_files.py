"""Text files that name images."""

from pathlib import Path

from anchorprobe_core.errors import UserError, first_line
from anchorprobe_core.texts import decoded


def text_of(file: Path) -> str:
    try:
        return decoded(file.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {file}: {first_line(error)}") from error


def lines_of(file: Path) -> list[tuple[int, str]]:
    """Those that are not empty, stripped, with their numbers."""
    return [(number, line) for number, line in enumerate(map(str.strip, text_of(file).split("\n")), 1) if line]


def plain_path(path: str) -> str:
    return path.replace("\\", "/").removeprefix("./")
