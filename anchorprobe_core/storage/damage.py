"""Telling a stored file that can be used from one that must be made again."""

from collections.abc import Callable, Hashable
from functools import cache
from pathlib import Path

from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.formats import NewerFormatError
from anchorprobe_core.storage.hashes import file_stamp

Reader = Callable[..., object]


def is_sound(path: Path, read: Reader, *arguments: Hashable) -> bool:
    """Whether it is there and `read(path, *arguments)` accepts it. A process reads it once while it is unchanged."""
    stamp = file_stamp(str(path))
    return bool(stamp) and _opens(path, stamp, read, arguments)


def is_damaged(path: Path, read: Reader, *arguments: Hashable) -> bool:
    return path.exists() and not is_sound(path, read, *arguments)


@cache
def _opens(path: Path, stamp: str, read: Reader, arguments: tuple[Hashable, ...]) -> bool:
    try:
        read(path, *arguments)
    except NewerFormatError:
        return True  # It is not ours to replace, and whoever needs it refuses it by name.
    except UserError as error:
        if isinstance(error.__cause__, OSError):  # A full disk, say, which tells nothing about the file.
            raise
        return False
    return True
