import json
from pathlib import Path

import pytest

from anchorprobe_core.errors import UserError
from tests import layouts
from tests.layouts import advised, samples, write_tar
from tests.making import manifest_of, mentions

ROWS = samples(each=2, splits=["train"])


def members(rows=ROWS, **fields):
    """With both suffixes, and the members of a sample apart, as `tar` may leave them."""
    pictures = [(f"./{row.name}/{row.number}.{'png' if row.label == 2 else 'jpg'}", row.png) for row in rows]
    return pictures + [(f"./{row.name}/{row.number}.json", json.dumps({"label": row.name} | fields)) for row in rows]


def test_shards_read_as_the_datasets_library_reads_them():
    import datasets

    source = layouts.shards(samples())
    files = {"train": sorted(map(str, Path("data").glob("train*")))}
    theirs = datasets.load_dataset("webdataset", data_files=files, cache_dir="theirs")["train"]
    ours = manifest_of(**source | {"label_names": None}).part("data", "train")
    assert ours.ids.tolist() == [f"{key}.png" for key in theirs["__key__"]]
    assert ours.classes.tolist() == list(map(str, theirs["cls"]))
    assert [ours.open(row).tobytes() for row in range(len(ours))] == [image.tobytes() for image in theirs["png"]]


@pytest.mark.parametrize(
    ("names", "splits", "parts"),
    [
        (["000000", "000001"], {}, ["data train", "data test"]),
        (["imagenet1k-train-0000", "imagenet1k-validation-00"], {}, ["data train", "data test"]),
        (["train/0", "train/1", "test/shard-0"], {}, ["data train", "data test"]),
        (["train/mine-train-0", "val/mine-val-0"], {}, ["data train", "data test"]),
        (["art/train-0", "photo/train-0"], {}, ["art train", "photo train"]),
        (["train/shard_0", "test/shard_0"], {}, ["data train", "data test"]),
        (["art_painting-train-0", "photo-test-0"], {}, ["art_painting train", "photo test"]),
        (["art/train-0", "photo/test-0"], {}, ["art train", "photo test"]),
        (["train-art-0", "test-art-0", "train-photo-0"], {}, ["art train", "art test", "photo train"]),
        (["train-00-0000", "train-01-0000", "test-00-0000"], {}, ["data train", "data test"]),
        (["train-0", "fog-test-0"], {}, ["data train", "fog test"]),
        (["w-train-0", "w-id_val-0", "w-test-0"], {"id_val": "val"}, ["data train", "data val", "data test"]),
    ],
)
def test_the_names_of_shards_give_domains_and_splits(names, splits, parts):
    for name in names:
        write_tar(f"data/{name}.tar", members())
    manifest = manifest_of("hub", path="data", splits=splits)
    assert {" ".join(key) for key in manifest.parts} == set(parts)
    assert sum(map(len, manifest.parts.values())) == len(ROWS) * len(names)


@pytest.mark.parametrize("split", ["dev", "id_val", "train_extra"])
def test_an_unknown_split_is_not_taken_for_a_further_domain(split):
    for name in ("art-train", "photo-train", f"photo-{split}"):
        write_tar(f"data/{name}-0.tar", members())
    with pytest.raises(UserError) as error:
        manifest_of("hub", path="data")
    assert advised(error.value, "test") == [{"splits": {split: "test"}}]
    assert manifest_of("hub", path="data", splits={split: "test"}).domains("test") == ["photo"]


def test_a_missing_shard_is_pointed_out():
    for number in (0, 1, 3):
        write_tar(f"data/train-{number:04d}.tar", members())
    assert mentions(manifest_of("hub", path="data").notes, "have gaps: 0, 1, 3")


def test_a_samples_own_fields_win_and_may_be_named_as_the_library_does():
    write_tar("data/a-0.tar", members(place="zoo", split="test"))
    manifest = manifest_of("hub", path="data/a-0.tar", domain_column="json.place")
    assert manifest.part("zoo", "test").classes.tolist() == [row.name for row in ROWS]
    assert mentions(manifest.choices, 'label_column is "label", split_column is "split"')


@pytest.mark.parametrize("at", [512 * 20, 512 * 7 + 9, 100])
def test_a_shard_that_is_cut_short_is_refused(at):
    write_tar(file := Path("data/train-0.tar"), [(f"{n}.png", b"x" * 500) for n in range(12)])
    file.write_bytes(file.read_bytes()[:at])
    with pytest.raises(UserError, match=r"train-0\.tar: it is no whole tar file"):
        manifest_of("hub", path="data")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ([("x.cls", "1")], 'the sample "x" has no image'),
        ([("x.png", b"1")], 'the sample "x.png" has no label'),
        ([("x.png", b"1"), ("x.json", '{"label": -1}')], "the label is -1 for 1 image, beside ant"),
        ([("x.png", b"1"), ("x.json", "{")], 'cannot read "x.json"'),
        (members()[:1], "twice"),
    ],
)
def test_a_bad_sample_is_named(more, message):
    write_tar("data/train-0.tar", members() + more)
    with pytest.raises(UserError, match=message):
        manifest_of("hub", path="data")


def test_the_advice_for_shards_works():
    pictures = [(f"{row.number}.{field}", row.png) for row in ROWS for field in ("jpg", "mask.png")]
    for name in ("train", "id_val", "test"):
        write_tar(f"data/{name}-0.tar", pictures + [(f"{row.number}.txt", row.name) for row in ROWS])
    settings = {}
    for _ in range(2):
        with pytest.raises(UserError) as error:
            manifest_of("hub", path="data", **settings)
        settings |= advised(error.value, "jpg")[0]
    settings |= advised(manifest_of("hub", path="data", **settings).notes, "txt")[0]
    assert settings == {"image_column": "jpg", "splits": {"id_val": None}, "label_column": "txt"}
    assert list(manifest_of("hub", path="data", **settings).class_ids) == ["ant", "bee", "cow"]
