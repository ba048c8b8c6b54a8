"""Versioned JSON documents and safetensors files: the two containers of everything that is stored."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash
from safetensors import SafetensorError, safe_open

from anchorprobe_core.errors import UserError, first_line, require_path
from anchorprobe_core.storage.atomic import write_file
from anchorprobe_core.storage.earlier import completed_document, completed_header

VERSIONS = {
    "checkpoint": 3,  # Version 1 is always of a timm model. Version 2 has a square crop and no pixel range.
    "training-state": 1,
    "references": 1,
    "seen": 1,
    "cache": 1,
    "pixels": 1,
    "timing": 1,
    "head": 2,  # Version 1 names neither its kind nor what it was made from.
    "predictions": 3,  # Version 2 is always of classes, and has no `outputs`. Version 1 also holds metrics.
    "landscape": 1,
    "results": 2,  # Version 1 has no ranking, and "no detectable difference" for the same or undecided.
    "export": 3,  # Version 1 has no layer and no witness. Version 2 has no precision and no pixel range.
    "defaults": 1,
    "precision": 1,
    "factory": 1,
}
METADATA_KEY = "anchorprobe"


class ChecksumError(UserError):
    """A stored file opens, but does not hold what was written."""

    @classmethod
    def of(cls, path: Path) -> "ChecksumError":
        return cls(f"{path} does not match its checksum, so it is damaged or edited")


class NewerFormatError(UserError):
    """A later release wrote the file."""


def stamped(kind: str, document: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": kind, "version": VERSIONS[kind], **document}


def unstamped(kind: str, document: Any, path: Path) -> dict[str, Any]:
    """The content of `document`, once its format and version are known to be readable."""
    if not isinstance(document, dict) or document.get("format") != kind or not isinstance(document.get("version"), int):
        raise UserError(f"{path} is not an anchorprobe {kind} file")
    if document["version"] > VERSIONS[kind]:
        raise NewerFormatError(
            f"{path} has {kind} format version {document['version']}, and this release reads up to "
            f"version {VERSIONS[kind]}; upgrade anchorprobe"
        )
    return {key: value for key, value in document.items() if key not in ("format", "version")}


def _digest(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def _sealed(kind: str, content: Mapping[str, Any]) -> dict[str, Any]:
    """The seal is of the content as it is read back, so reformatting the JSON does not break it."""
    return stamped(kind, {"seal": _digest(json.loads(json.dumps(content))), **content})


def _unsealed(kind: str, text: str | bytes, path: Path, verify: bool = True) -> dict[str, Any]:
    """The first release wrote no seals."""
    content = unstamped(kind, json.loads(text), path)
    seal = content.pop("seal", None)
    if verify and seal is not None and seal != _digest(content):
        raise ChecksumError.of(path)
    return content


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    require_path(path, "file")
    try:
        yield
    except (SafetensorError, ValueError) as error:
        raise UserError(f"{path} is truncated or damaged ({first_line(error)})") from error


def write_document(path: Path, kind: str, document: Mapping[str, Any]) -> None:
    write_file(path, json.dumps(_sealed(kind, document), indent=1, allow_nan=False).encode())


def read_document(path: Path, kind: str) -> dict[str, Any]:
    with _reading(path):
        return completed_document(kind, _unsealed(kind, path.read_bytes(), path))


def _checksums(arrays: Mapping[str, np.ndarray]) -> dict[str, str]:
    """`checksum` is of the values alone. `contents`, which the first release lacks, adds names, types and shapes."""
    digests = {name: xxhash.xxh3_128_digest(array.reshape(-1).view(np.uint8).data) for name, array in arrays.items()}
    return {
        "checksum": xxhash.xxh3_128_hexdigest(b"".join(sorted(digests.values()))),
        "contents": _digest({name: [a.dtype.str, a.shape, digests[name].hex()] for name, a in arrays.items()}),
    }


def pack_arrays(kind: str, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> bytes:
    """A safetensors file with `header` as JSON in its metadata."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    document = _sealed(kind, {**_checksums(contiguous), "header": header})
    return safetensors.numpy.save(contiguous, {METADATA_KEY: json.dumps(document)})


@contextmanager
def open_arrays(path: Path, kind: str, *, verify: bool = True) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Map a file from `pack_arrays`; yields it (`keys`, `get_tensor`) and its metadata, which alone is verified."""
    with _reading(path), safe_open(path, "np") as file:
        document = _unsealed(kind, (file.metadata() or {}).get(METADATA_KEY, "null"), path, verify)
        yield file, document | {"header": completed_header(kind, document.get("header", {}), file.keys())}


def read_metadata(path: Path, kind: str) -> dict[str, Any]:
    """The file's `header`, and the checksums of its arrays, which are not read."""
    with open_arrays(path, kind) as (_, document):
        return document


def read_arrays(path: Path, kind: str, *, verify: bool = True) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    with open_arrays(path, kind, verify=verify) as (file, document):
        names = file.keys()
        arrays = {name: file.get_tensor(name) for name in names}
    if verify and any(document.get(name, found) != found for name, found in _checksums(arrays).items()):
        raise ChecksumError.of(path)
    return arrays, document["header"]
