"""Reading an npz file of features that was made elsewhere."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from anchorprobe_core.data.names import canonical
from anchorprobe_core.errors import UserError, first_line, listing

HASHES = "content_hashes"


class Listed(NamedTuple):
    """What a file says of each of its rows. A hash or a label that it lacks is empty."""

    ids: list[str]
    hashes: list[bytes]
    labels: list[str]


def plain_id(name: str) -> str:
    return canonical(posixpath.normpath(name.replace("\\", "/")))


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as arrays:
            if not {"ids", "values"} <= arrays.keys():
                raise UserError(f"{file} needs the arrays ids and values, but has {listing(arrays) or 'none'}")
            yield arrays
    except UserError:
        raise
    except Exception as error:  # Those of zip, zlib and NumPy share no base class.
        if "allow_pickle" in str(error):
            raise UserError(
                f"{file} holds Python objects, which could run code; save np.array(ids, dtype=str)"
            ) from error
        raise UserError(f"{file} is not a sound npz file ({first_line(error)})") from error


def listed_in(file: Path) -> Listed:
    with _opened(file) as arrays:
        ids = arrays["ids"]
        if ids.ndim != 1 or ids.dtype.kind not in "USiu":
            raise UserError(f"the ids of {file} are {ids.dtype} {list(ids.shape)}; expected text [N]")
        hashes = labels = np.full(len(ids), "")
        if HASHES in arrays and (hashes := arrays[HASHES]).shape != ids.shape:
            raise UserError(f"{file} has {len(ids):,} ids, and {HASHES} of shape {list(hashes.shape)}")
        with suppress(KeyError, ValueError):  # Labels are only a check, and may be absent or Python objects.
            labels = arrays["labels"] if arrays["labels"].shape == ids.shape else labels
        return Listed(list(map(plain_id, _texts(ids))), [text.encode()[:32] for text in _texts(hashes)], _texts(labels))


def _texts(array: np.ndarray) -> list[str]:
    return [value.decode() if isinstance(value, bytes) else str(value) for value in array.tolist()]


def values_in(file: Path) -> np.ndarray:
    with _opened(file) as arrays:
        values, count = arrays["values"], len(arrays["ids"])
    if values.ndim != 2 or len(values) != count or not values.shape[1] or values.dtype.kind not in "fiub":
        raise UserError(f"the values of {file} are {values.dtype} {list(values.shape)}; expected numbers [{count}, D]")
    with np.errstate(over="ignore"):  # What overflows is named as not finite.
        return values.astype(np.float32, copy=False)
