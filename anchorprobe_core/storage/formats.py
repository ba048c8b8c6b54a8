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

VERSIONS = {
    "checkpoint": 1,
    "training-state": 1,
    "references": 1,
    "cache": 1,
    "head": 1,
    "predictions": 2,  # Version 1 has the same arrays, and also holds metrics, which are not read.
    "results": 1,
    "export": 1,
}
METADATA_KEY = "anchorprobe"


class ChecksumError(UserError):
    """A stored file opens, but its values are not those that were written."""


def stamped(kind: str, document: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": kind, "version": VERSIONS[kind], **document}


def unstamped(kind: str, document: Any, path: Path) -> dict[str, Any]:
    """The content of `document`, once its format and version are known to be readable."""
    if not isinstance(document, dict) or document.get("format") != kind:
        raise UserError(f"{path} is not an anchorprobe {kind} file")
    if document["version"] > VERSIONS[kind]:
        raise UserError(
            f"{path} has {kind} format version {document['version']}, and this release reads up to "
            f"version {VERSIONS[kind]}; upgrade anchorprobe"
        )
    return {key: value for key, value in document.items() if key not in ("format", "version")}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    require_path(path, "file")
    try:
        yield
    except (SafetensorError, ValueError) as error:
        raise UserError(f"{path} is truncated or damaged ({first_line(error)})") from error


def write_document(path: Path, kind: str, document: Mapping[str, Any]) -> None:
    write_file(path, json.dumps(stamped(kind, document), indent=1, allow_nan=False).encode())


def read_document(path: Path, kind: str) -> dict[str, Any]:
    with _reading(path):
        return unstamped(kind, json.loads(path.read_bytes()), path)


def _checksum(arrays: Mapping[str, np.ndarray]) -> str:
    """Of the values alone, so that a renamed key is reported as that."""
    digests = (xxhash.xxh3_128_digest(array.reshape(-1).view(np.uint8).data) for array in arrays.values())
    return xxhash.xxh3_128_hexdigest(b"".join(sorted(digests)))


def pack_arrays(kind: str, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> bytes:
    """A safetensors file with `header` as JSON in its metadata."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    document = stamped(kind, {"checksum": _checksum(contiguous), "header": header})
    return safetensors.numpy.save(contiguous, {METADATA_KEY: json.dumps(document)})


@contextmanager
def open_arrays(path: Path, kind: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Map a file from `pack_arrays`, unverified; yields it (`keys`, `get_tensor`) and its metadata."""
    with _reading(path), safe_open(path, "np") as file:
        yield file, unstamped(kind, json.loads((file.metadata() or {}).get(METADATA_KEY, "null")), path)


def read_metadata(path: Path, kind: str) -> dict[str, Any]:
    """The file's `header`, and the `checksum` of its values, which are not read."""
    with open_arrays(path, kind) as (_, document):
        return document


def read_arrays(path: Path, kind: str, *, verify: bool = True) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    with open_arrays(path, kind) as (file, document):
        names = file.keys()
        arrays = {name: file.get_tensor(name) for name in names}
    if verify and _checksum(arrays) != document["checksum"]:
        raise ChecksumError(f"{path} does not match its checksum, so it is damaged or edited")
    return arrays, document["header"]
