"""No damage to a stored file passes for its content."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.formats import pack_arrays, read_arrays, read_document, write_document

HEADER = {"mean": [0.485, 0.5], "classes": ["a", "b"]}


def readings_with_each_bit_flipped(content, read):
    """Those that are not refused."""
    file = Path("damaged")
    for place, bit in np.ndindex(len(content), 8):
        file.write_bytes(content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :])
        with suppress(UserError):
            yield read(file)


def test_a_flipped_bit_in_an_array_file_is_refused_or_changes_nothing():
    arrays = {"a": np.arange(2, dtype=np.int32), "c": np.ones((1, 2), np.float32)}
    content = pack_arrays("references", arrays, HEADER)
    readings = list(readings_with_each_bit_flipped(content, lambda file: read_arrays(file, "references")))
    assert 0 < len(readings) < len(content)  # Such as in the word "seal", which makes it look like an old file.
    for found, header in readings:
        assert header == HEADER
        assert {k: (v.dtype, v.tolist()) for k, v in found.items()} == {
            k: (v.dtype, v.tolist()) for k, v in arrays.items()
        }


def test_a_flipped_bit_in_a_document_is_refused_or_changes_nothing():
    write_document(Path("document"), "timing", HEADER)
    readings = list(readings_with_each_bit_flipped(Path("document").read_bytes(), lambda f: read_document(f, "timing")))
    assert readings
    assert all(HEADER.items() <= found.items() for found in readings)


def test_arrays_that_swap_names_are_refused():
    content = pack_arrays("references", {"x": np.zeros(2), "y": np.ones(2)}, {})
    Path("references").write_bytes(content.replace(b'"x"', b'"z"').replace(b'"y"', b'"x"').replace(b'"z"', b'"y"'))
    with pytest.raises(UserError, match="does not match its checksum"):
        read_arrays(Path("references"), "references")


def test_a_reformatted_document_still_opens():
    write_document(file := Path("document"), "timing", HEADER)
    file.write_text(json.dumps(json.loads(file.read_text()), indent=4, sort_keys=True), newline="\r\n")
    assert read_document(file, "timing") == HEADER
