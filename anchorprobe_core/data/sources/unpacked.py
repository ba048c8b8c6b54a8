"""Copies of packed files, kept in the cache in a form from which one image can be read alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from anchorprobe_core.errors import UserError, first_line, require_path
from anchorprobe_core.runtime.locks import locked
from anchorprobe_core.runtime.terminal import say_remade
from anchorprobe_core.storage.atomic import written_aside
from anchorprobe_core.storage.hashes import read_memory, remembered_hashes, write_memory

_KINDS = ("unpacked", "arrow")
_opened: ContextVar[set[Path] | None] = ContextVar("opened", default=None)


def copy_folder(memory: Path, kind: str, key: str) -> Path:
    """Where a copy of that `kind` is kept, beside the remembered hashes."""
    assert kind in _KINDS
    folder = (memory.parent / kind / key).resolve()
    if (opened := _opened.get()) is not None:
        opened.add(folder)
    return folder


def copies_in(cache_dir: Path) -> list[Path]:
    return [folder.resolve() for kind in _KINDS for folder in sorted(cache_dir.glob(f"{kind}/[!.]*/"))]


@contextmanager
def copies_opened() -> Iterator[set[Path]]:
    """A set that gains the folder of each copy that data is read from."""
    token = _opened.set(opened := set[Path]())
    try:
        yield opened
    finally:
        _opened.reset(token)


def unpacked(packed: Path, name: str, write: Callable[[BinaryIO], object], memory: Path) -> Path:
    """The file `name` that `write` makes from `packed`. It is made again if either has changed."""
    (content,) = remembered_hashes([str(require_path(packed, "file").resolve())], memory / "packed")
    if not content:
        raise UserError(f"cannot read {packed}: it is empty or closed to you")
    folder = copy_folder(memory, "unpacked", content.decode())
    copy, record, hashes = folder / name, folder / f"{name}.checksum", folder / "hashes"
    with locked(folder):
        if read_memory(record).tolist() != remembered_hashes([str(copy)], hashes).tolist():
            say_remade(copy)
            try:
                with written_aside(copy) as file:
                    write(file)
            except UserError:
                raise
            except Exception as error:  # gzip, pickle and NumPy share no base class.
                raise UserError(f"cannot read {packed}: {first_line(error)}") from error
            write_memory(record, remembered_hashes([str(copy)], hashes))
    return copy
