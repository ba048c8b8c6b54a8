"""Names and numbers of classes, domains, splits and lists, as people really write them."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from anchorprobe_core.data.manifest import Manifest
from anchorprobe_core.data.names import respellings
from anchorprobe_core.errors import UserError
from tests.making import content, manifest_of, mentions, picture, write_shapes, write_tree


@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("Alarm_Clock", "alarm clock"),
        ("AlarmClock", "alarm  clock "),
        ('"cup"', "cup"),
        ("“cup”", "Cup"),
        ("jack_o_lantern", "jack-o'-lantern"),
        ("cup\N{NO-BREAK SPACE}", "cup"),
        ("STRASSE", "straße"),
        ("007", "7"),
        ("ｃｕｐ", "cup"),
        ("class_1", "Class 1"),
    ],
)
def test_spellings_of_one_name_match(name, known):
    assert respellings([name, "other"], [known, "other"]) == {name: known}


@pytest.mark.parametrize(("name", "known"), [("1_2", "12"), ("-1", "1"), ("c", "c++"), ("1.0", "10"), ("_", "")])
def test_different_names_do_not_match(name, known):
    assert respellings([name], [known]) == {}


def test_names_that_occur_side_by_side_are_different_and_a_third_is_ambiguous():
    assert respellings(["a", "A"], ["a", "b"]) == {}
    assert respellings(["AB "], ["ab", "AB"]) == {"AB ": "AB"}
    with pytest.raises(UserError, match='"Ab" could be any of "ab", "AB"'):
        respellings(["Ab"], ["ab", "AB"])
    with pytest.raises(UserError, match='any of "AB", "Ab" could be "ab"'):
        respellings(["Ab", "AB"], ["ab"])


def test_a_slip_within_one_folder_is_merged_and_a_difference_in_case_is_kept():
    manifest = manifest_of("folders", root=write_tree(*(f"train/{name}/1.png" for name in ("A", "a", "cup", "cup "))))
    assert manifest.part("data", "train").classes.tolist() == ["A", "a", "cup", "cup"]
    assert manifest.names_by_id() == {0: "A", 1: "a", 2: "cup"}
    assert mentions(manifest.notes, '"cup " is "cup"')
    assert mentions(manifest.notes, '"A" and "a"', "different classes")


def test_any_mix_of_spellings_keeps_neighbours_apart_or_is_refused():
    rng, spellings = np.random.default_rng(0), ["a b", "a_b", "A b", "A_b", "ab", "a b'", "a b_"]
    for _ in range(500):
        groups = [rng.choice(spellings, rng.integers(1, 4), replace=False).tolist() for _ in range(3)]
        with suppress(UserError):
            (manifest := Manifest("data", {}, {})).number_classes(groups)
            for group in groups:
                different = {re.sub("_(?=b)", " ", name) for name in group}
                assert len({manifest.class_ids[name] for name in group}) >= len(different), groups


@pytest.mark.parametrize(
    ("names", "settings", "ids"),
    [
        (["0", "1", "10", "2"], {}, [0, 1, 10, 2]),
        (["0", "1", "10", "2"], {"class_ids": "sorted"}, [0, 1, 2, 3]),
        (["1", "2", "3"], {}, [0, 1, 2]),
        (["001", "002", "010"], {}, [0, 1, 2]),
        (["1", "10", "2", "other"], {}, [0, 1, 2, 3]),
    ],
)
def test_numeric_folders_are_their_own_ids_and_keep_their_stored_order(names, settings, ids):
    manifest = manifest_of("folders", root=write_tree(*(f"train/{name}/1.png" for name in names)), **settings)
    assert [manifest.class_ids[name] for name in names] == ids
    assert manifest.classes_of(manifest.part("data", "train")) == names


@pytest.mark.parametrize("splits", [("Training", "Testing"), ("train_set", "Test Data"), ("TRAIN", "validation-set")])
@pytest.mark.parametrize("pattern", ["{s}/{c}", "day/{s}/{c}", "{s}/day/{c}"])
def test_splits_are_known_by_their_usual_names(splits, pattern):
    manifest = manifest_of(
        "folders", root=write_tree(*(f"{pattern}/1.png".format(s=s, c=c) for s in splits for c in "ab"))
    )
    assert sorted(split for _, split in manifest.parts) == ["test", "train"]
    assert all(splits[1] in name for name in manifest.part(manifest.domains()[0], "test").ids)
    assert mentions(manifest.choices, f'"{splits[0]}" is the train split')


def test_folders_that_differ_only_in_a_splits_name_are_splits():
    root = write_tree(*(f"seg_{split}/{name}/{n}.png" for split in ("train", "test") for name in "ab" for n in "12"))
    assert list(manifest_of("folders", root=root).parts) == [("data", "test"), ("data", "train")]
    write_tree("more_test/a/1.png")
    assert mentions(manifest_of("folders", root=root).notes, '"seg_test", "seg_train" may be splits')


def test_tables_have_splits_and_domains_in_other_spellings():
    import datasets

    def table(*domains):
        images = [picture(np.random.default_rng(row)) for row in range(len(domains))]
        return datasets.Dataset.from_dict({"image": images, "label": ["a"] * len(domains), "domain": domains})

    datasets.DatasetDict(training=table("day", "day "), testing=table("Day")).save_to_disk("saved")
    manifest = manifest_of("hub", path="saved")
    assert {key: len(part) for key, part in manifest.parts.items()} == {("day", "train"): 2, ("day", "test"): 1}


@pytest.mark.parametrize("place", ["training_data/{}.parquet", "all/{}/part-0.parquet"])
def test_parquet_files_with_numeric_class_labels_in_text_order(place):
    import datasets

    names = ["0", "1", "10", "2"]
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=names))
    for size, split in enumerate(("training", "testing"), 3):
        images = [picture(np.random.default_rng([size, row])) for row in range(size)]
        datasets.Dataset.from_dict({"image": images, "label": range(size)}, features).to_parquet(place.format(split))
    manifest = manifest_of("hub", path=place.partition("/")[0])
    assert [len(manifest.part("data", split)) for split in ("train", "test")] == [3, 4]
    assert manifest.class_ids == {name: int(name) for name in names}
    assert manifest.classes_of(manifest.part("data", "test")) == names


def test_a_label_may_end_in_a_quoted_word_and_a_list_of_paths_alone_is_passed_over():
    root = write_tree("1.png", "2.png")
    (root / "train.txt").write_text("1.png\tRosa 'Peace'\n2.png\tRosa 'Iceberg'\n")
    (root / "test_images.txt").write_text("1.png\n2.png\n")
    manifest = manifest_of("lists", root=root)
    assert set(manifest.class_ids) == {"Rosa 'Peace'", "Rosa 'Iceberg'"}
    assert mentions(manifest.notes, "not read: test_images.txt")


def test_a_domain_spelt_differently_in_its_splits_is_one_domain_under_either_name():
    root = write_tree(
        *(f"{folder}/{name}/1.png" for folder in ("train/Real_World", "test/real world") for name in "ab")
    )
    for wanted in (None, ["real world"], ["RealWorld"]):
        manifest = manifest_of("folders", root=root, domains=wanted)
        assert set(manifest.parts) == {("Real_World", "train"), ("Real_World", "test")}
        assert manifest.part("real world", "train") is manifest.parts["Real_World", "train"]
        assert mentions(manifest.notes, '"real world" is "Real_World"')


def test_two_whole_domains_that_differ_in_case_stay_apart():
    root = write_tree(*(f"{domain}/train/{name}/1.png" for domain in ("day", "Day") for name in "ab"))
    assert mentions(manifest_of("folders", root=root).notes, "different domains")
    assert manifest_of("folders", root=root, domains=["day"]).domains() == ["day"]


@pytest.mark.parametrize("name", ["night_test.txt.txt", "night-test.txt", "Night Testing.TXT", "night_test_list.txt"])
def test_a_misnamed_list_is_read_and_named(shapes, name):
    shutil.copytree(shapes, "data")
    Path("data/night_test.txt").rename(Path("data", name))
    manifest = manifest_of("lists", root="data")
    assert content(manifest) == content(manifest_of("lists", root=shapes))
    assert manifest.notes == [f"{name} is read as the test list of night"]


@pytest.mark.parametrize(
    ("name", "encoding"), [("night_test.csv", "utf-8"), ("night_tset.txt", "utf-16"), ("night_test", "utf-8")]
)
def test_a_list_that_is_passed_over_is_named(shapes, name, encoding):
    shutil.copytree(shapes, "data")
    Path("data", name).write_text(Path("data/night_test.txt").read_text(), encoding)
    Path("data/night_test.txt").unlink()
    Path("data/training.txt").write_text("Notes, which list nothing.")
    notes = manifest_of("lists", root="data").notes
    assert len(notes) == 2
    assert notes[0].endswith(f"not read: {name}")
    assert "no test split of night" in notes[1]


def with_a_renumbered_list(place):
    root = write_shapes(Path("tree"), domains=["day"], train=2, test=2)
    paths = {place.format(name=name, n=n): label for label, name in enumerate(("ring", "train")) for n in range(4)}
    write_tree(*paths)
    (root / "night_test.txt").write_text("".join(f"{path} {label}\n" for path, label in paths.items()))
    return manifest_of("lists", root=root)


def test_a_list_with_its_own_numbering_is_matched_by_class_folders_at_any_depth():
    manifest = with_a_renumbered_list("night/{name}/clip{n}/frames/1.png")
    assert manifest.part("night", "test").classes.tolist() == ["ring"] * 4 + ["train"] * 4


def test_a_list_that_may_have_its_own_numbering_and_has_no_folders_is_pointed_out():
    manifest = with_a_renumbered_list("night/{name}{n}.png")
    assert mentions(manifest.notes, "night_test.txt has only the labels 0 to 1", "own numbering")
