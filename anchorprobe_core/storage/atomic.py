"""Writes that a kill or a full disk cannot leave half done."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import xxhash

from anchorprobe_core.errors import UserError

_PARTIAL = ".partial"


def write_file(path: Path, content: bytes | memoryview) -> None:
    """Replace `path` with `content`, or leave it as it was."""
    with written_aside(path) as file:
        file.write(content)


@contextmanager
def written_aside(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` once it is whole."""
    aside = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with aside.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        aside.replace(path)
    except OSError as error:
        if error.errno is None:  # Not the system's, and so not about writing.
            raise
        raise UserError(f"cannot write {path}: {error.strerror}; what was saved before is intact") from error
    finally:
        with suppress(OSError):
            aside.unlink()


def write_sealed(path: Path, content: bytes | memoryview) -> Path:
    """Write to `<stem>-<checksum><suffix>`, so that one rename commits both content and checksum."""
    sealed = path.with_stem(f"{path.stem}-{xxhash.xxh3_128_hexdigest(content)}")
    write_file(sealed, content)
    return sealed


def is_intact(path: Path) -> bool:
    """Whether a file from `write_sealed` still matches the checksum in its name."""
    checksum = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum.update(block)
    return path.stem.endswith(checksum.hexdigest())


def free_bytes(folder: Path) -> int:
    """On the disk where it is, or will be."""
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


def sweep_up(folder: Path) -> None:
    """Delete what killed writers have left half written. For the holder of the folder's lock."""
    for leftover in folder.glob(f".*{_PARTIAL}"):
        leftover.unlink()
