"""Copies of packed files, kept in the cache in a form from which one image can be read alone."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from anchorprobe_core.errors import UserError, first_line, require_path
from anchorprobe_core.runtime.locks import locked
from anchorprobe_core.runtime.terminal import say_remade
from anchorprobe_core.storage.atomic import written_aside
from anchorprobe_core.storage.hashes import read_memory, remembered_hashes, write_memory


def unpacked(packed: Path, name: str, write: Callable[[BinaryIO], object], memory: Path) -> Path:
    """The file `name` that `write` makes from `packed`. It is made again if either has changed."""
    (content,) = remembered_hashes([str(require_path(packed, "file").resolve())], memory / "packed")
    if not content:
        raise UserError(f"cannot read {packed}: it is empty or closed to you")
    folder = (memory.parent / "unpacked" / content.decode()).resolve()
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
