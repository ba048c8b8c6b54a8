"""Content hashes, and a memory of them so that unchanged files are read once."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from anchorprobe_core.storage.atomic import write_file

HASH = np.dtype("S32")
"""The first 128 bits of a SHA-256, in hex."""


def hash_bytes(*parts: bytes | memoryview) -> str:
    sha = hashlib.sha256()
    for part in parts:
        sha.update(part)
    return sha.hexdigest()[:32]


def hash_array(array: np.ndarray) -> str:
    return hash_bytes(f"{array.dtype.str}{array.shape}".encode(), array.tobytes())


def hash_json(value: object) -> str:
    return hash_bytes(json.dumps(value, sort_keys=True).encode())


def hash_file(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def find_rows(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The row in `known` of each hash in `wanted`, or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    order = np.argsort(known, kind="stable")
    rows = order[np.searchsorted(known, wanted, sorter=order).clip(max=len(known) - 1)]
    return np.where(known[rows] == wanted, rows, -1)


def short_hashes(hashes: np.ndarray) -> np.ndarray:
    """The first 64 bits of each, as integers, which sort and compare far faster. A missing hash gives 0."""
    return np.frombuffer(bytes.fromhex(hashes.tobytes().replace(b"\0", b"0").decode()), ">u8")[::2].astype(np.uint64)


def short_hashes_of_texts(texts: Iterable[str]) -> np.ndarray:
    return np.fromiter((xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass")) for text in texts), np.uint64)


def among(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Flags [N] of the `wanted` that are in `known`, which is sorted."""
    return np.searchsorted(known, wanted, "right") > np.searchsorted(known, wanted)


def first_rows(values: np.ndarray) -> np.ndarray:
    """For each row [N], the first one with its value."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def read_kept(path: Path) -> bytes:
    """What `write_kept` kept. It only saves time, so if it is lost or damaged it is empty."""
    with suppress(FileNotFoundError):
        content = path.read_bytes()
        if xxhash.xxh3_128_digest(kept := content[16:]) == content[:16]:
            return kept
    return b""


def write_kept(path: Path, content: bytes) -> None:
    write_file(path, xxhash.xxh3_128_digest(content) + content)


def read_memory(path: Path) -> np.ndarray:
    return np.frombuffer(read_kept(path), HASH)


def write_memory(path: Path, hashes: np.ndarray) -> None:
    write_kept(path, hashes.astype(HASH).tobytes())


def file_stamp(path: str) -> str:
    """A token that changes whenever the file at `path` may have; "" if it is missing or empty."""
    try:
        stat = os.stat(path)
    except OSError:
        return ""
    if not stat.st_size:
        return ""
    # The change time also catches a replacement that kept size and modification time, as `cp -p` does.
    facts = [path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    # A second write within one tick of the file system's clock would leave all of these as they are.
    tick = 2_000_000_000 if stat.st_ctime_ns % 1_000_000_000 == 0 else 20_000_000
    if abs((now := time.time_ns()) - stat.st_ctime_ns) < tick:
        facts.append(now)
    return xxhash.xxh3_128_hexdigest(ascii(facts).encode())


def remembered_hashes(
    paths: Sequence[str] | np.ndarray, memory: Path, compute: Callable[[str], str] = hash_file, base: str = ""
) -> np.ndarray:
    """The hash of each file, b"" if it is missing, empty or closed to us. Only changed files are read."""
    stamps = np.fromiter((file_stamp(os.path.join(base, path)) for path in paths), HASH, len(paths))
    known = read_memory(memory).reshape(-1, 2)
    rows = find_rows(known[:, 0], stamps)
    hashes = np.zeros(len(paths), HASH)
    hashes[rows >= 0] = known[rows[rows >= 0], 1]

    def fill(chunk: np.ndarray) -> None:
        for row in chunk:
            with suppress(OSError):
                hashes[row] = compute(os.path.join(base, paths[row]))

    new = np.flatnonzero((rows < 0) & (stamps != b""))
    if len(new):
        with ThreadPoolExecutor() as pool:
            list(pool.map(fill, np.array_split(new, len(new) // 512 + 1)))
        new = new[hashes[new] != b""]
        write_memory(memory, np.concatenate([known, np.stack([stamps[new], hashes[new]], axis=1)]))
    return hashes
