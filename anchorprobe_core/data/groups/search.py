"""The one search for copies: by pixels, by names, and by both. Its result is kept by content."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from anchorprobe_core.data.groups.augmented import augmented_copies
from anchorprobe_core.data.groups.lookalikes import lookalikes
from anchorprobe_core.data.groups.namesakes import Parts, altered_copies, namesakes
from anchorprobe_core.data.groups.signatures import VERSION, signatures_of
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.storage.hashes import hash_bytes, read_kept, short_hashes, write_kept

_FOUND = b"pairs"
"""Begins a stored result, so that one without pairs is told from one that is lost."""


def find_copies(parts: Parts, same_name_is_copy: bool | None, memory: Path) -> np.ndarray:
    """Pairs of short hashes [M, 2] that are of one picture."""
    images = Images.join(list(parts.values()))
    contents = short_hashes(images.hashes)
    pictures, first, picture_of = np.unique(contents, return_index=True, return_inverse=True)

    @cache
    def signatures() -> np.ndarray:
        """Of `pictures`. The files are read in their own order, which is the fast one."""
        return signatures_of(images.take(np.sort(first)), memory)[np.argsort(np.argsort(first))]

    def by_names() -> np.ndarray:
        pairs = [augmented_copies(parts), altered_copies(parts, signatures(), picture_of)]
        return contents[np.concatenate([*pairs, namesakes(parts)] if same_name_is_copy else pairs)]

    found = [_kept(memory, [pictures.tobytes()], lambda: pictures[lookalikes(signatures()["edges"])])]
    if same_name_is_copy is not False:
        layout = json.dumps([same_name_is_copy, [[*key, len(part)] for key, part in parts.items()]]).encode()
        names = ("\0".join(column).encode(errors="surrogatepass") for column in (images.ids, images.classes))
        found.append(_kept(memory, [layout, contents.tobytes(), *names], by_names))
    return np.concatenate(found)


def _kept(memory: Path, inputs: list[bytes], search: Callable[[], np.ndarray]) -> np.ndarray:
    file = memory / "copies" / hash_bytes(VERSION.encode(), *inputs)
    if not (content := read_kept(file)):
        write_kept(file, content := _FOUND + search().astype("<u8").tobytes())
    return np.frombuffer(content, "<u8", offset=len(_FOUND)).reshape(-1, 2)
