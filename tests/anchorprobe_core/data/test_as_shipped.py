"""Public datasets, in small, as their downloads unpack."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from anchorprobe.study.given_data import GivenData
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.errors import UserError
from tests.layouts import advised, parquet, put, samples
from tests.making import manifest_of, mentions

ROWS = samples(each=4, splits=["train"])
EXPECTED = {row.pixels.tobytes(): row.name for row in ROWS}


def write(pattern):
    for row in ROWS:
        put("data/" + pattern.format(**row._asdict(), part=row.number % 2 + 1), row.png)


def write_masks(pattern):
    for row in ROWS:
        mask = np.zeros((32, 32), np.uint8)
        mask[row.number : 20, 4:20] = 255
        (file := Path("data", pattern.format(**row._asdict()))).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(mask).save(file, quality=90)


def write_table(header, line, name="labels.csv"):
    put(f"data/{name}", "\n".join([header, *(line.format(**row._asdict()) for row in ROWS)]))
    return {"kind": "table", "path": f"data/{name}"}


def read(**settings):
    """The class of each picture."""
    images = Images.join(list(manifest_of(**settings).parts.values()))
    return {images.open(row).tobytes(): images.classes[row] for row in range(len(images))}


def as_compare_reads(place="data"):
    return read(**GivenData.of(place).keys)


@pytest.mark.parametrize(
    ("pictures", "masks"),
    [
        ("{name}/images/{number}.png", "{name}/masks/{number}.png"),
        ("images/{name}/{number}.png", "ground_truth/{name}/{number}_mask.png"),
        ("{name}/{number}.png", "{name}/{number}_mask.png"),
        ("{name}/a ({number}).png", "{name}/a ({number})_mask_1.jpg"),
        ("{name}/a{number}.png", "{name}/a{number}mask.png"),
        ("{name}/img_{number}.png", "{name}/mask_{number}.png"),
        ("{name}/{number}.png", "Lung Masks/{number}.jpg"),
    ],
)
def test_masks_are_left_out(pictures, masks):
    write(pictures), write_masks(masks)
    assert as_compare_reads() == EXPECTED
    assert mentions(manifest_of("folders", root="data").choices, "12 files are masks")


def test_masks_are_read_where_a_pattern_names_them():
    write("{name}/images/{number}.png"), write_masks("{name}/masks/{number}.png")
    assert read(kind="folders", root="data", pattern="{class}/masks").keys().isdisjoint(EXPECTED)


@pytest.mark.parametrize("names", [("mask/{}", "no_mask/{}"), ("mask/{}", "face/{}"), ("on/{}_mask", "off/{}")])
def test_people_in_masks_are_a_class(names):
    for row in ROWS:
        put(f"data/{names[row.number % 2].format(row.number // 2)}.png", row.png)
    assert as_compare_reads().keys() == EXPECTED.keys()


def test_download_folders_are_no_classes_and_their_table_is_found():
    write("HAM_images_part_{part}/ISIC_{number}.jpg")
    with pytest.raises(UserError, match="look like parts of a download"):
        as_compare_reads()
    assert len(set(read(kind="folders", root="data", layout="class").values())) == 2
    write_table("image_id,dx,site", "ISIC_{number},{name},x", "HAM.csv")
    for refused in (as_compare_reads, lambda: read(kind="folders", root="data")):
        with pytest.raises(UserError) as error:
            refused()
        assert (
            read(**{"kind": "table", "path": "data/HAM.csv"} | advised(error.value)[0] | {"label_column": "dx"})
            == EXPECTED
        )
    write_table("image_id,label", "ISIC_{number},{name}", "HAM.csv")
    assert as_compare_reads() == EXPECTED


def test_a_table_of_other_things_leaves_class_folders_as_the_classes():
    write("{name}/x{number}.png"), write_table("id,width", "x{number},32")
    assert as_compare_reads() == EXPECTED


@pytest.mark.parametrize("test", ["test", "Test/images", "test1", "test/unknown"])
def test_an_unlabelled_test_folder_is_left_out(test):
    write("train/{name}/{number}.png"), put(f"data/{test}/0.png", samples(each=5)[-1].png)
    assert as_compare_reads() == EXPECTED


def test_no_advice_makes_the_splits_the_classes():
    write("train/{name}/{number}.png"), put("data/val/0.png", samples(each=5)[-1].png)
    with pytest.raises(UserError, match="for the classes ant, bee, cow") as error:
        as_compare_reads()
    found = [read(kind="folders", root="data", **advice) for advice in advised(error.value)]
    assert found[0] == EXPECTED
    assert not {name for one in found for name in one.values()} & {"train", "val"}


@pytest.mark.parametrize(
    "path",
    [
        "a b{number}.png",
        "a b{number}",
        "A B{number}.PNG",
        "/srv/upload/images/a b{number}.png",
        "C:\\Users\\me\\a b{number}.png",
        "https://host.example/images/a%20b{number}.png?signature=1",
        "/data/local-files/?d=images/a%20b{number}.png",
    ],
)
def test_files_that_are_unique_below_the_root_are_found(path):
    write("images_00{part}/images/a b{number}.png"), write_masks("masks/a b{number}.png")
    assert read(**write_table("image,label", f"{path},{{name}}")) == EXPECTED
    put("data/train.txt", "".join(f"{path.format(number=row.number)} {row.name}\n" for row in ROWS))
    assert read(kind="lists", root="data") == EXPECTED


def test_a_file_is_never_taken_for_its_namesake():
    for row in ROWS:
        put(f"data/deep/down/{row.name}/{row.number % 4}.png", row.png)
    lines = ["path,label", *(f"/srv/{row.name}/{row.number % 4}.png,{row.name}" for row in ROWS)]
    put("data/labels.csv", "\n".join(lines))
    assert read(kind="table", path="data/labels.csv") == EXPECTED
    put("data/deep/down/fox/9.png", ROWS[0].png), put("data/labels.csv", "\n".join([*lines, "/srv/ant/9.png,ant"]))
    with pytest.raises(UserError, match=r"missing.*/srv/ant/9.png \(row 14\)"):
        read(kind="table", path="data/labels.csv")
    put("data/labels.csv", "path,label\n1.png,ant\n2.png,bee")
    with pytest.raises(UserError, match=r'"1.png" could be any of deep/down/ant/1.png'):
        read(kind="table", path="data/labels.csv")


def one_hot(rows, marks=("0.0", "1.0"), gap=","):
    lines = [["image", "ant", "bee", "cow", "UNK"]]
    lines += [[f"{row.number}.png", *(marks[row.label == place] for place in range(4))] for row in rows]
    return "\n".join(gap.join(line) for line in lines)


def test_a_column_for_each_class_gives_the_labels():
    write("input/{number}.png"), put("data/truth.csv", one_hot(ROWS))
    assert as_compare_reads() == EXPECTED
    put("data/truth.csv", one_hot(ROWS).replace("3.png,1.0,0.0", "3.png,1.0,1.0"))
    with pytest.raises(UserError, match="row 4 has several labels, which 1 of"):
        as_compare_reads()


def test_such_columns_beside_another_that_could_be_the_label_are_asked_about():
    write("{number}.png")
    frame = pd.DataFrame({"image": [f"{row.number}.png" for row in ROWS], "dx": [row.name for row in ROWS]})
    frame.assign(male=frame.index % 2, female=1 - frame.index % 2).to_csv("data/t.csv", index=False)
    with pytest.raises(UserError, match=r"one of dx \(3 values\), male .* give a list"):
        as_compare_reads()
    assert set(read(kind="table", path="data/t.csv", label_column=["male", "female"]).values()) == {"male", "female"}


def test_roboflows_classes_files_give_the_splits_and_the_labels():
    for split, own in (("train", ROWS[::2]), ("valid", ROWS[1::2])):
        put(f"data/{split}/_classes.csv", one_hot(own, "01", ", "))
        for row in own:
            put(f"data/{split}/{row.number}.png", row.png)
    assert as_compare_reads() == EXPECTED
    assert len(manifest_of(**GivenData.of("data").keys).part("data", "test")) == 6


@pytest.mark.parametrize(("column", "marks"), [("is_training_img", "10"), ("is_valid", ["False", "True"])])
def test_a_column_that_flags_one_split_gives_both(column, marks):
    write("{number}.png")
    put(
        "data/t.csv",
        f"path,label,{column}\n" + "".join(f"{r.number}.png,{r.name},{marks[r.number > 9]}\n" for r in ROWS),
    )
    parts = manifest_of("table", path="data/t.csv").parts
    assert {split: len(images) for (_, split), images in parts.items()} == {"train": 9, "test": 3}


def test_a_hub_column_called_labels_is_the_label():
    Path("data").mkdir()
    columns = {"image": [{"bytes": row.png, "path": None} for row in ROWS], "labels": [row.name for row in ROWS]}
    pd.DataFrame(columns).to_parquet("data/train.parquet")
    assert as_compare_reads() == EXPECTED


@pytest.mark.parametrize("line", ["7 {number}.png {name} site", "7 {number}.png {name}", "{number}.png 3 {label}"])
def test_a_list_with_more_fields_is_refused_for_that(line):
    write("{number}.png"), put("data/train.txt", "\n".join(line.format(**row._asdict()) for row in ROWS))
    with pytest.raises(UserError, match=r"line 1: .* has [34] fields"):
        as_compare_reads()


def test_a_subject_column_is_found_in_any_spelling():
    write("{number}.png")
    for name, column in (("train", "patient_id"), ("test", "Patient.ID")):
        write_table(f"path,label,{column}", "{number}.png,{name},p{label}", f"{name}.csv")
    parts = manifest_of("table", path="data", group_column="patient_id").parts
    assert [len(images.distinct_groups) for images in parts.values()] == [3, 3]


@pytest.mark.parametrize(
    "path",
    [
        "{name}/patient{part}{label}/{number}.png",
        "{name}/person{part}{label}_{number}.png",
        "train/{name}/patient{part}{label}/{number}.png",
    ],
)
def test_subjects_in_paths_stay_together(path):
    write(path)
    assert as_compare_reads() == EXPECTED
    groups = [
        len(Images.join(manifest_of("folders", root="data", find_subjects=finds).grouped).distinct_groups)
        for finds in (True, False)
    ]
    assert groups == [6, 12]


@pytest.mark.parametrize(
    "path",
    [
        "person{label}/{number}.png",
        "{name}/case{number}.png",
        "{name}/phone case {part}{label} ({number}).png",
        "subject{label}/{part}/{number}.png",
    ],
)
def test_a_subject_that_is_the_class_the_domain_one_file_or_a_thing_is_no_group(path):
    write(path)
    assert manifest_of("folders", root="data").subjects is None


def test_a_slip_in_a_domains_name_is_no_shift():
    write("{number}.png")
    sites = ["Site A", "site a", "Site B"]
    put("data/t.csv", "path,label,domain\n" + "".join(f"{r.number}.png,{r.name},{sites[r.number % 3]}\n" for r in ROWS))
    assert sorted(map(str.title, manifest_of("table", path="data/t.csv").domains())) == ["Site A", "Site B"]


def test_a_hub_split_that_may_be_the_test_split_is_asked_about():
    rows = samples(splits=["train", "holdout"])
    with pytest.raises(UserError, match="may be its train or test split") as error:
        manifest_of(**(settings := parquet(rows)))
    assert len(manifest_of(**settings, **advised(error.value, "test")[0]).part("data", "test")) == 15


def test_cats_and_dogs_are_not_scored_as_train_against_test():
    write("train/{name}.{number}.jpg"), put("data/test1/0.jpg", samples(each=5)[-1].png)
    put("data/sampleSubmission.csv", "id,label\n0.jpg,0\n1.jpg,0")
    with pytest.raises(UserError, match="could be splits or classes") as error:
        as_compare_reads()
    assert read(kind="folders", root="data", **advised(error.value)[0]) == EXPECTED


def test_archives_that_unpack_into_folders_of_their_own_names_are_splits():
    for row in ROWS:
        split = ("seg_train", "seg_test")[row.number % 2]
        put(f"data/{split}/{split}/{row.name}/{row.number}.jpg", row.png)
    put("data/seg_pred/seg_pred/0.jpg", samples(each=5)[-1].png)
    assert as_compare_reads() == EXPECTED
    assert list(manifest_of("folders", root="data").parts) == [("data", "test"), ("data", "train")]


def test_a_class_of_flat_pictures_that_is_called_label_stays():
    for row in ROWS:
        put(f"data/{row.name}/{row.number % 4}.png", row.png)
    write_masks("label/{label}.png")
    assert set(as_compare_reads().values()) == {"ant", "bee", "cow", "label"}


@pytest.mark.parametrize("columns", ["diagnosis,predicted_label", "tumour,blurry"])
def test_columns_that_only_resemble_a_label_are_asked_about(columns):
    write("{number}.png")
    cells = [f"{row.number}.png,{row.label == 0:d},{row.number == 7:d}" for row in ROWS]
    put("data/t.csv", "\n".join([f"path,{columns}", *cells]))
    with pytest.raises(UserError, match="`label_column: <column>`"):
        as_compare_reads()


@pytest.mark.parametrize("tests", [3, 6])
def test_each_split_finds_its_namesakes_in_its_own_folder(tests):
    places = [("test", n) for n in range(tests)] + [("train", n) for n in range(12 - tests)]
    for row, (split, number) in zip(ROWS, places, strict=True):
        put(f"data/{split}/{number}.png", row.png)
    lines = [f"{number}.png,{row.name},{split}" for row, (split, number) in zip(ROWS, places, strict=True)]
    put("data/t.csv", "\n".join(["file,label,split", *lines]))
    assert read(kind="table", path="data/t.csv") == EXPECTED
    put("data/t.csv", "file,label\nval/0.png,ant\nval/1.png,bee")
    with pytest.raises(UserError, match="2 images are missing"):
        read(kind="table", path="data/t.csv")


def test_a_small_last_part_of_a_download_is_found(monkeypatch):
    for row in ROWS:
        put(f"data/part_{1 + (row.number == 12)}/{row.number}.png", row.png)
    monkeypatch.setattr("anchorprobe_core.data.sources.table_paths.sample_of", lambda paths: list(paths[:4]))
    assert read(**write_table(",id,label", "{number},{number},{name}"), path_column="id") == EXPECTED
