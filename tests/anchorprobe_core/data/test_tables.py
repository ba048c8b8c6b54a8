import re
from pathlib import Path

import pandas as pd
import pytest
from pydantic import ValidationError

from anchorprobe_core.data.sources import sheets
from anchorprobe_core.errors import UserError
from tests import layouts
from tests.layouts import advised, put, samples
from tests.making import content, manifest_of, mentions, write_tree

TABLE = Path("data/labels.csv")


@pytest.fixture
def clean():
    """The content of the table, whose text is then changed."""
    return content(manifest_of(**layouts.table(samples(each=2))))


def read(text, **settings):
    put(TABLE, text)
    return manifest_of("table", path=TABLE, **settings)


def each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "mess",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r").rstrip(),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: text.replace("/", "\\"),
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: "Our pictures,,\n,,\n" + text + ",,\n\n,,\n",
        lambda text: "Pictures; as of May, in our lab\n\n" + text.replace("\n", "\n\n"),
        lambda text: text.replace("path,label,split", '"File Name",Class,SET'),
        lambda text: text.replace(",train\n", ",Training\n", 1).replace(",test\n", ",TEST\n", 2),
        lambda text: text.replace(",train\ntest", ",train\npath,label,split\ntest"),
        lambda text: re.sub(r"(train|test)\n", r"\1,\n", text),
        each_line(lambda line: '"' + line.replace(",", '", "') + '"'),
        each_line(lambda line: f",{line},,"),
        each_line(lambda line: ",".join(reversed(line.split(",")))),
        each_line(lambda line: f'{line},"a note; with, ""all"" sorts\nof things"'),
    ],
)
def test_a_table_as_a_spreadsheet_saves_it_reads_as_the_clean_one(clean, mess, monkeypatch):
    monkeypatch.setattr(sheets, "_CHUNK", 5)
    assert content(read(mess(TABLE.read_text()))) == clean


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_every_encoding_that_excel_saves_gives_the_same_names(encoding):
    write_tree("é.png", "b.png")
    put("tree/test.txt", 'é.png "café €"\r\nb.png œuf\r\n'.encode(encoding))
    table = read("path,label,split\r\né.png,café €,test\r\nb.png,œuf,test\r\n".encode(encoding), root="tree")
    for manifest in (table, manifest_of("lists", root="tree")):
        assert manifest.part("data", "test").classes.tolist() == ["café €", "œuf"]


def test_labels_stay_text():
    labels = ["007", "1.0", "1e3", "NA", "None", "TRUE", "null", "2026-01-02", "hot, dog"]
    write_tree(*(f"{n}.png" for n in range(len(labels))))
    text = "path,label,split\n" + "".join(f'{n}.png,"{label}",test\n' for n, label in enumerate(labels))
    assert read(text, root="tree").part("data", "test").classes.tolist() == labels


def test_numbers_are_their_own_ids_and_in_parquet_lose_their_point():
    write_tree("1.png", "2.png", "3.png")
    columns = {"path": ["1.png", "2.png", "3.png"], "label": [10, 2, None], "is_train": [True, True, False]}
    pd.DataFrame(columns).to_parquet("tree/t.parquet")
    manifest = manifest_of(
        "table", path="tree/t.parquet", split_column="is_train", splits={True: "train", False: "test"}
    )
    assert manifest.class_ids == {"2": 2, "10": 10}
    assert mentions(manifest.notes, "1 images of data test have no labels")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("train/ant/001.png,,train", "row 9 has no label"),
        (",ant,train", "row 9 has no path"),
        ("train/ant/001.png,ant,", "row 9 has no split"),
        ("train/ant/001.png,ant,trian", 'row 9: "trian" must be train, val or test'),
        ("train/ant/404.png,ant,train", r"404\.png \(row 9\)"),
        ("train/ant/001.png,bee,train", 'rows 3 and 9 give train/ant/001.png the labels "ant" and "bee"'),
        ("train/ant/001.png,hot, dog,train", "row 9 has more cells than the header"),
        ('a.png,"ant,train\nb.png,bee",train', "row 9: its label runs over several lines"),
        ('train/ant/001.png,"ant,train', "cannot read data/labels.csv: EOF inside string"),
    ],
)
def test_an_error_names_the_row_that_a_spreadsheet_shows(clean, row, message, monkeypatch):
    monkeypatch.setattr(sheets, "_CHUNK", 4)
    monkeypatch.setattr(sheets, "SAMPLE", 4)
    lines = ["A title", *TABLE.read_text().splitlines()]
    lines[6:8] = ["", lines[6], row]
    with pytest.raises(UserError, match=message):
        read("\n".join(lines))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"PK\3\4\0\0", "is not text"),
        ("path,label\na.png,\nb.png,", 'its label column "label" is empty'),
        ("path,site\na.png,x\nb.png,x", "none of its columns can be the label"),
        ("a.png,cat\nb.png,dog", "has no header"),
        ("", "has no header"),
        ("path,label\n", "lists no images"),
        ("path,label,label\na.png,b,c", 'two columns are named "label"'),
        ("x,label\n1,2", "none of the columns x, label looks like paths"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_columns_may_have_any_names_and_what_is_guessed_is_said():
    write_tree("a.png", "b.png")
    text = "Bild,Tier,Ort,Teil,label\na.png,cat,zoo,train,x\nb.png,dog,farm,test,y"
    manifest = read(text, root="tree", label_column="Tier", domain_column="ort")
    assert {key: images.classes.tolist() for key, images in manifest.parts.items()} == {
        ("zoo", "train"): ["cat"],
        ("farm", "test"): ["dog"],
    }
    assert manifest.choices == ['path_column is "Bild", split_column is "Teil"', "these columns are not used: label"]


def test_a_class_called_train_is_no_split():
    write_tree("a.png", "b.png")
    assert read("file,class\na.png,train\nb.png,train", root="tree").class_ids == {"train": 0}


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ("path,sex,breed,site\n{0},f,cat,x\n{1},m,cat,x\n{2},f,dog,x", ["breed"]),
        ("path,site,breed,age\n{0},x,cat,1\n{1},x,cat,2\n{2},x,dog,3", ["breed"]),
        ("path,category,class\n{0},pet,cat\n{1},pet,cat\n{2},pet,dog", ["class"]),
        ("left,right,label\n{1},{0},cat\n{2},{1},cat\n{0},{2},dog", ["right"]),
        ("path,label,subset\n{0},cat,train\n{1},cat,dev\n{2},dog,test", []),
        ("path,label,subset\n{0},cat,train\n{1},cat,val\n{2},dog,holdout", ["test"]),
        ("path,label,split\n{0},cat,1\n{1},cat,1\n{2},dog,0", ["test", "train"]),
        ("path,label,split\n{0},cat,0\n{1},cat,1\n{2},dog,2", ["train", "val", "test"]),
        ("path,label,split\n{0},cat,train\n{1},cat,id val\n{2},dog,test", []),
        ("path,label\n{0},cat\n{1},\n{2},dog", []),
    ],
)
def test_advice_is_right_as_it_stands_or_has_blanks_that_must_be_filled_in(text, answers):
    write_tree("0.png", "1.png", "2.png")
    text = text.format("0.png", "1.png", "2.png")
    with pytest.raises(UserError) as error:
        read(text, root="tree")
    (advice,) = advised(error.value, *answers)
    found = {
        (split, *row)
        for (_, split), own in read(text, root="tree", **advice).parts.items()
        for row in zip(own.ids, own.classes, strict=True)
    }
    assert {("0.png", "cat"), ("2.png", "dog")} <= {row[1:] for row in found}
    if "split" in text or "subset" in text:
        assert {("train", "0.png", "cat"), ("test", "2.png", "dog")} <= found
    if answers:
        with pytest.raises((UserError, ValidationError)):
            read(text, root="tree", **advised(error.value)[0])


def test_the_tables_of_a_folder_give_its_splits_and_find_their_images():
    root = write_tree(*(f"{split}_images/{n}.png" for split in ("train", "test") for n in range(2)))
    for name in ("train", "test", "sample_submission"):
        put(root / f"{name}.csv", "file,label,origin\n0.png,cat,train\n1.png,dog,val")
    manifest = manifest_of("table", path=root)
    assert manifest.part("data", "test").ids.tolist() == ["test_images/0.png", "test_images/1.png"]
    assert mentions(manifest.choices, 'start from "tree/train_images"')
    assert manifest.notes == ["these tables are not read: sample_submission.csv"]
    put(root / "sample_submission.csv", "file,label\n0.png,cat\n1.png,dog")
    with pytest.raises(UserError) as error:
        manifest_of("table", path=root / "sample_submission.csv")
    assert manifest_of(
        "table", path=root / "sample_submission.csv", **advised(error.value, "tree/test_images")[0]
    ).class_ids


def test_the_folders_above_metadata_files_are_domains_and_splits():
    places = [(domain, split) for domain in ("art_painting", "photo") for split in ("test", "train")]
    root = write_tree(*(f"{domain}/{split}/0.png" for domain, split in places))
    for domain, split in places:
        put(root / domain / split / "metadata.csv", "file_name,label\n0.png,cat")
    found = manifest_of("table", path=root).parts
    assert {key: images.ids.tolist() for key, images in found.items()} == {p: ["/".join(p) + "/0.png"] for p in places}
