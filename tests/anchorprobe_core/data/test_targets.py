"""Several labels and quantities, in the forms that people give them."""

import csv
import io
import json
import tarfile
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

from anchorprobe import UserError
from tests.making import manifest_of, mentions, picture

COUNT = 60
NAMES = ["edema", "hernia", "mass"]
FLAGS = (np.random.default_rng(0).random((COUNT, 3)) < [0.5, 0.2, 0.4]).astype(int)
FLAGS[FLAGS.sum(1) == 0, 0] = 1
SETS = [[name for name, has in zip(NAMES, row, strict=True) if has] for row in FLAGS]
PRICES = np.round(np.random.default_rng(0).uniform(-50, 3000, COUNT), 2)
nan = np.nan


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("targets"), np.random.default_rng(0)
    for number in range(COUNT):
        picture(rng).save(folder / f"{number:02d}.png")
    return folder


@pytest.fixture
def read(pictures):
    def table(columns, **settings):
        with open("t.csv", "w", newline="") as file:
            rows = zip((f"{number:02d}.png" for number in range(COUNT)), *columns.values(), strict=True)
            csv.writer(file).writerows([["path", *columns], *rows])
        return manifest_of("table", path="t.csv", root=pictures, find_copies=False, **settings)

    return table


def values_of(manifest):
    images = manifest.whole("data")
    order = np.argsort([int(name.rpartition("/")[2].removesuffix(".png")) for name in images.ids])
    return manifest.task, list(manifest.class_ids), images.values(list(manifest.class_ids))[order]


def assert_read(manifest, task, names, values):
    assert values_of(manifest)[:2] == (task, names)
    np.testing.assert_array_equal(values_of(manifest)[2], np.reshape(values, (len(values), -1)))


def cycled(values):
    return [values[row % len(values)] for row in range(COUNT)]


WRITTEN = {
    "bars": "|".join,
    "bars with spaces": " | ".join,
    "semicolons": "; ".join,
    "commas": ",".join,
    "python": repr,
    "json": json.dumps,
    "numpy": lambda own: str(np.array(own)),
    "unquoted": lambda own: f"[{', '.join(own)}]",
    "a tuple": lambda own: repr(tuple(own)),
    "repeated and reversed": lambda own: "|".join(own[::-1] + own[:1]),
}


@pytest.mark.parametrize("how", WRITTEN)
def test_labels_in_one_cell_are_read_however_they_are_joined(read, how):
    assert_read(read({"label": map(WRITTEN[how], SETS)}), "multilabel", NAMES, FLAGS)


@pytest.mark.parametrize(
    ("cells", "settings"), [(" ".join, {"label_separator": " "}), ("+".join, {"label_separator": "+"})]
)
def test_any_separator_can_be_named(read, cells, settings):
    assert_read(read({"label": map(cells, SETS)}, **settings), "multilabel", NAMES, FLAGS)


def test_ids_between_spaces_are_labels_that_a_file_can_name(read):
    Path("names.txt").write_text("\n".join(NAMES))
    cells = [" ".join(map(str, np.flatnonzero(row))) for row in FLAGS]
    assert_read(read({"label": cells}, task="multilabel", label_names="names.txt"), "multilabel", NAMES, FLAGS)


@pytest.mark.parametrize(
    "marks", [("0", "1"), ("0.0", "1.0"), ("FALSE", "TRUE"), ("no", "Yes"), ("", "1"), ("-1", "1")]
)
def test_a_column_for_each_label_is_read_however_absence_is_marked(read, marks):
    columns = {name: np.array(marks)[own] for name, own in zip(NAMES, FLAGS.T, strict=True)}
    assert_read(read(columns), "multilabel", NAMES, FLAGS)


def test_a_list_beside_its_own_columns_is_the_label(read):
    columns = {"Genre": map(repr, SETS), **dict(zip(NAMES, FLAGS.T, strict=True))}
    assert_read(read(columns), "multilabel", NAMES, FLAGS)


def test_a_blank_or_uncertain_label_is_unknown_for_that_label_alone_unless_relabel_says(read):
    cells, expected = FLAGS.astype(object), FLAGS.astype(float)
    cells[0, 0], cells[1, 1], cells[2, 2], cells[3] = "", "-1.0", "NaN", ""
    expected[0, 0] = expected[1, 1] = expected[2, 2] = nan
    columns = dict(zip(NAMES, cells.T, strict=True))
    assert_read(manifest := read(columns), "multilabel", NAMES, np.delete(expected, 3, 0))
    assert mentions(manifest.notes, "1 image", "left out") and mentions(manifest.choices, "for that column alone")
    expected[0, 0], expected[1, 1], expected[3] = 0, 1, 0
    assert_read(read(columns, relabel={"": 0, -1: 1}), "multilabel", NAMES, expected)


def test_relabel_joins_and_drops_labels_and_a_slip_is_one_label(read):
    cells = ["|".join(own) for own in SETS]
    cells[0] = cells[0].upper()
    found = read({"label": cells}, relabel={"hernia": "mass", "edema": None})
    assert_read(found, "multilabel", ["mass"], FLAGS[:, 1:].max(1))


def test_a_blank_cell_has_no_labels_unless_relabel_leaves_it_out(read):
    cells = ["", *map("|".join, SETS[1:])]
    assert_read(found := read({"label": cells}), "multilabel", NAMES, FLAGS * (np.arange(COUNT) > 0)[:, None])
    assert mentions(found.notes, "has none of the labels")
    assert_read(read({"label": cells}, relabel={"": None}), "multilabel", NAMES, FLAGS[1:])


@pytest.mark.parametrize("form", ["class labels", "texts", "multi-hot", "paths in parquet", "shards"])
def test_a_sequence_is_several_labels(pictures, form):
    files, settings, names = sorted(pictures.iterdir()), {"kind": "hub", "path": "data"}, NAMES
    Path("data").mkdir()
    if form == "shards":
        with tarfile.open("data/all-0.tar", "w") as tar:
            for file, own in zip(files, SETS, strict=True):
                tar.add(file, file.name)
                info, content = tarfile.TarInfo(f"{file.stem}.json"), json.dumps({"labels": own}).encode()
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))
    elif form == "paths in parquet":
        pd.DataFrame({"path": [file.name for file in files], "labels": SETS}).to_parquet("t.parquet")
        settings = {"kind": "table", "path": "t.parquet", "root": pictures}
    else:
        kind = {"class labels": datasets.ClassLabel(names=NAMES), "texts": datasets.Value("string")}
        kinds = {"image": datasets.Image(), "labels": datasets.Sequence(kind.get(form, datasets.Value("int64")))}
        labels = {"class labels": list(map(np.flatnonzero, FLAGS)), "texts": SETS}.get(form, FLAGS.tolist())
        columns = {"image": [{"bytes": file.read_bytes()} for file in files], "labels": labels}
        datasets.Dataset.from_dict(columns, datasets.Features(kinds)).save_to_disk("data")
        names = [f"labels_{place}" for place in range(3)] if form == "multi-hot" else NAMES
    assert_read(manifest_of(**settings, find_copies=False), "multilabel", names, FLAGS)


@pytest.mark.parametrize(
    "cells",
    [
        ["tench, Tinca tinca", "maillot", "maillot, tank suit", "crane, bird"],
        ["Apple, healthy", "Apple, scab", "Corn, healthy", "Corn, scab", "Pear, scab", "Pear, healthy"],
        ["mild", "very mild", "severe", "very severe"],
        ["[0, 10]", "[10, 20]", "[20, 30]"],
    ],
)
def test_names_with_commas_or_spaces_stay_classes(read, cells):
    assert (found := read({"label": cycled(cells)})).task == "classes" and found.class_ids.keys() == set(cells)


def test_lists_of_one_label_are_classes(read):
    assert list(read({"label": cycled(["['ant']", "['bee']"])}).class_ids) == ["ant", "bee"]


@pytest.mark.parametrize(
    "written",
    [
        repr,
        "{:.6e}".format,
        "${:,.2f}".format,
        lambda price: f"{'-' * (price < 0)}${abs(price):.2f}",
        lambda price: f"{price:.2f}".replace(".", ","),
        lambda price: f"{price:,.2f} €".translate(str.maketrans(",.", ".,")),
    ],
)
def test_quantities_are_read_as_a_spreadsheet_formats_them(read, written):
    assert_read(read({"price": map(written, PRICES.tolist())}, label_column="price"), "regression", ["price"], PRICES)


def test_several_quantities_may_have_gaps(read):
    found = read({"a": ["n/a", *PRICES[1:]], "b": [*PRICES[:-1], -999]}, label_column=["a", "b"], relabel={-999: None})
    assert_read(found, "regression", ["a", "b"], np.transpose([[nan, *PRICES[1:]], [*PRICES[:-1], nan]]))


AGES = np.random.default_rng(0).integers(18, 50, COUNT)


@pytest.mark.parametrize(
    ("name", "cells"),
    [("age", AGES), ("age", range(COUNT)), ("label", 1000 * PRICES.astype(int)), ("grade", cycled([0, 0.5, 1, 2]))],
)
def test_numbers_that_could_be_either_are_asked_about(read, name, cells):
    with pytest.raises(UserError, match="`task: regression` or `task: classes`"):
        read({name: cells}, label_column=name)
    assert_read(read({name: cells}, label_column=name, task="regression"), "regression", [name], list(cells))
    assert len(read({name: cells}, label_column=name, task="classes").class_ids) == len(set(cells))


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("label", range(COUNT)),
        ("label", cycled(range(100, 700, 20))),
        ("label", cycled(["0.0", "1.0", "2.0"])),
        ("category_id", AGES),
        ("level", cycled(range(5))),
        ("age", cycled([0, 1])),
    ],
)
def test_ids_stay_classes(read, name, cells):
    found = read({name: cells}, label_column=name)
    assert (found.task, len(found.class_ids)) == ("classes", len(set(cells)))


@pytest.mark.parametrize(
    ("cells", "settings", "message"),
    [
        ([*PRICES[:7], "<5", *PRICES[8:]], {}, 'row 9: "label" is "<5", and not a number'),
        ([f"{1 + row},250" for row in range(COUNT)], {"task": "regression"}, "decimals or thousands"),
        (cycled(["€1.205", "€12.501"]), {"task": "regression"}, "decimals or thousands"),
        (cycled(["1.200", "850", "12.501"]), {"task": "regression"}, "decimals or thousands"),
        (cycled(["$5", "€6"]), {"task": "regression"}, "one currency"),
        (cycled(["cat|indoor", "dog|outdoor"]), {}, "`task: multilabel` or `task: classes`"),
        (cycled(["1", "2", "3", "1,2", "2,3"]), {}, "a number or two labels"),
        (list(map(repr, SETS)), {"task": "classes"}, "has several labels"),
        (cycled(["ant", "bee"]), {"task": "regression"}, '"ant", and not a number'),
        (["|".join(map(str, range(40 * row, 40 * row + 41))) for row in range(COUNT)], {}, "at most 2,000"),
    ],
)
def test_what_is_unclear_is_named(read, cells, settings, message):
    with pytest.raises(UserError, match=message):
        read({"label": cells}, **settings)


@pytest.mark.parametrize("cells", [["1.200", "850.000", "0"], ["1.234", "850", "12.501"]])
def test_three_decimals_are_decimals(read, cells):
    assert_read(
        read({"label": cycled(cells)}, task="regression"), "regression", ["label"], cycled([*map(float, cells)])
    )


@pytest.mark.parametrize("blank", ["NA", "nan"])
def test_a_programs_word_for_a_blank_is_no_label(read, blank):
    expected = FLAGS * (np.arange(COUNT) > 2)[:, None]
    assert_read(read({"label": [blank] * 3 + list(map("|".join, SETS[3:]))}), "multilabel", NAMES, expected)


def test_a_subject_with_a_price_of_its_own_is_still_a_subject(read):
    houses = np.arange(COUNT) // 4
    found = read({"house": houses, "price": PRICES[houses]}, label_column="price")
    train, test = ({int(name[:2]) // 4 for name in found.part("data", split).ids} for split in ("train", "test"))
    assert found.subjects == "house" and test and train.isdisjoint(test)


def test_a_made_split_shares_out_a_rare_label_whatever_the_order_of_the_rows(read, pictures):
    cells = ["common|rare" if row < 5 else "common" if row % 2 else "other" for row in range(COUNT)]
    tests = [read({"label": cells}, seed=seed).part("data", "test") for seed in range(4)]
    assert [test.targets["rare"].sum() for test in tests] == [1] * 4
    header, *rows = Path("t.csv").read_text().splitlines()
    Path("t.csv").write_text("\n".join([header, *reversed(rows)]))
    again = manifest_of("table", path="t.csv", root=pictures, find_copies=False, seed=3)
    assert set(again.part("data", "test").ids) == set(tests[3].ids)
