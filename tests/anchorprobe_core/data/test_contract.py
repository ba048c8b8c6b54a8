"""The promises that every kind of source keeps."""

import hashlib
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from anchorprobe_core.data.settings import KINDS
from anchorprobe_core.errors import UserError
from tests import layouts
from tests.layouts import OF_ARRAYS, WRITERS, Sample, by_split, samples
from tests.making import content, manifest_of

every_source = pytest.mark.parametrize("write", WRITERS)
FLOWERS = ("pink primrose", "hard-leaved pocket orchid", "canterbury bells")


def rows_for(write, **more):
    return samples({layouts.flowers102: FLOWERS, layouts.pets: ("Ant", "Bee", "Cow")}.get(write, "abc"), **more)


def test_the_suite_has_every_kind():
    given = [write(rows_for(write)) for write in WRITERS]
    assert {source["kind"] for source in given} == KINDS.keys() - {"cifar_c"}  # It has no train split to compare.
    names = {source["name"] for source in given if "name" in source}
    assert names == set(KINDS["torchvision"].model_fields["name"].annotation.__args__)


@every_source
def test_each_row_has_its_pixels_its_class_by_name_and_an_id_of_its_own(write):
    manifest = manifest_of(**write(rows := rows_for(write)))
    for split, own in by_split(rows).items():
        images = pickle.loads(pickle.dumps(manifest.part("data", split)))  # As a loader's worker gets them.
        assert images.classes.tolist() == [row.name for row in own]
        assert [manifest.class_ids[name] for name in images.classes] == [row.label for row in own]
        assert all(np.array_equal(images.open(place), row.pixels) for place, row in enumerate(own))
    assert len({name for split in by_split(rows) for name in manifest.part("data", split).ids}) == len(rows)
    assert manifest.notes == []


@every_source
def test_a_hash_is_of_the_content_wherever_that_is_kept(write):
    source = write(rows := rows_for(write))
    before = manifest_of(**source).part("data", "test").hashes
    if write not in OF_ARRAYS:
        assert before.tolist() == [hashlib.sha256(row.png).hexdigest()[:32].encode() for row in by_split(rows)["test"]]
    rows[-1] = rows[-1]._replace(pixels=255 - rows[-1].pixels)
    write(rows)
    assert (manifest_of(**source).part("data", "test").hashes != before).tolist() == [False] * 14 + [True]
    here = content(manifest_of(**source))
    shutil.move("data", "moved")
    moved = {key: value.replace("data", "moved") if key in ("root", "path") else value for key, value in source.items()}
    assert content(manifest_of(**moved)) == here


class Broken(Sample):
    png = b"no picture"


@pytest.mark.parametrize("write", [write for write in WRITERS if write not in OF_ARRAYS])
def test_an_unreadable_image_is_named_or_skipped(write):
    rows = rows_for(write)
    source = write([*rows[:-1], Broken(*rows[-1])])
    with pytest.raises(UserError, match=r"cannot read image \S*(30\.(png|jpg)|test/14): .* on_unreadable: skip"):
        manifest_of(**source).part("data", "test").open(14)
    manifest = manifest_of(**source, on_unreadable="skip")
    assert (len(manifest.part("data", "test")), len(manifest.skipped)) == (14, 1)


@pytest.mark.parametrize("write", OF_ARRAYS)
def test_an_unreadable_array_file_is_named(write):
    source = write(rows_for(write))
    file = max((file for file in Path("data").rglob("t*") if file.is_file()), key=lambda file: file.stat().st_size)
    file.write_bytes(file.read_bytes()[:-999])
    with pytest.raises(UserError, match=f"cannot read {file}"):
        manifest_of(**source)


def held_bytes(value, seen):
    """In all that `value` refers to, apart from mapped files, modules and code."""
    if id(value) in seen or isinstance(value, np.memmap | type) or (callable(value) and not hasattr(value, "__dict__")):
        return 0
    seen.add(id(value))
    if isinstance(value, np.ndarray):
        return sum(held_bytes(one, seen) for one in value.flat) if value.dtype == object else value.nbytes
    if isinstance(value, bytes | str):
        return len(value)
    if type(value).__name__ == "Dataset":
        return 0 if value.cache_files else value.data.nbytes
    inner = [*value.values()] if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return sum(held_bytes(one, seen) for one in [*inner, *getattr(value, "__dict__", {}).values()])


@every_source
def test_no_pixels_are_held_in_memory(write):
    manifest = manifest_of(**write(rows := rows_for(write)))
    for images in manifest.parts.values():
        for row in range(len(images)):
            images.open(row)
    pixels = sum(row.pixels.nbytes for row in rows)
    assert held_bytes(manifest, set()) < pixels / 5 < held_bytes(rows, set())


@every_source
def test_splits_are_renamed_joined_and_dropped(write):
    source = write(rows_for(write))
    plain = content(manifest_of(**source))
    train, test = plain["data", "train"], plain["data", "test"]
    no_val = {"val": None} if ("data", "val") in plain else {}

    def with_splits(**splits):
        return {split: rows for (_, split), rows in content(manifest_of(**source, splits=splits | no_val)).items()}

    assert with_splits(train="test", test="train") == {"train": test, "test": train}
    assert with_splits(Training=None) == {"test": test}
    assert sorted(with_splits(test="train")["train"][0]) == sorted(train[0] + test[0])
    with pytest.raises(UserError, match=r'splits: no split "tets"; did you mean "test"'):
        with_splits(tets=None)


@pytest.mark.parametrize("write", [layouts.packed_shards, *OF_ARRAYS])
def test_a_damaged_unpacked_copy_is_made_again(write):
    source = write(rows_for(write))
    before = content(manifest_of(**source))
    copies = [file for file in Path("memory/unpacked").glob("*/*") if file.suffix in (".npy", ".tar")]
    assert copies
    for file in copies:
        file.write_bytes(file.read_bytes()[:-2].replace(b"IDAT", b"IDAX") + b"\1\0")
    assert content(manifest_of(**source)) == before
