"""Labels as people type and export them, in every kind of source."""

import string

import pytest

from anchorprobe_core.errors import UserError
from tests import layouts
from tests.layouts import advised, by_split, put, samples
from tests.making import manifest_of, mentions


def lists(rows):
    for split, own in by_split(rows).items():
        put(f"data/{split}.txt", "".join(f"{row.number}.png\t{row.name}\n" for row in own))
    for row in rows:
        put(f"data/{row.number}.png", row.png)
    return {"kind": "lists", "root": "data"}


def table(rows):
    lists(rows)
    put("data/all.tsv", "path\tlabel\tsplit\n" + "".join(f"{r.number}.png\t{r.name}\t{r.split}\n" for r in rows))
    return {"kind": "table", "path": "data/all.tsv"}


def shards(rows):
    for split, own in by_split(rows).items():
        members = [(f"{r.number}.{kind}", x) for r in own for kind, x in (("png", r.png), ("cls", r.name))]
        layouts.write_tar(f"data/{split}-0.tar", members)
    return {"kind": "hub", "path": "data"}


def parquet(rows):
    """Numbers are stored as numbers."""
    are_numbers = all(row.name.lstrip("-").isdigit() for row in rows)
    return layouts.parquet([row._replace(name=int(row.name)) for row in rows] if are_numbers else rows)


EVERY_KIND = pytest.mark.parametrize("write", [table, lists, shards, parquet, layouts.folders])


def labelled(names, write=table, tests=None):
    rows = [row._replace(name=name) for row, name in zip(samples(names, 1, ["train"]), names, strict=True)]
    others = samples(tests or (), 1, ["test"])
    return write(rows + [row._replace(number=row.number + len(rows)) for row in others])


def sizes(settings, split="train", **more):
    manifest = manifest_of(**settings, **more)
    found = {name: len(rows) for name, rows in manifest.part("data", split).rows_by_class().items()}
    assert found.keys() <= manifest.class_ids.keys()
    return found


@EVERY_KIND
def test_slips_of_spelling_are_one_class_under_the_usual_name(write):
    names = ["ant"] * 3 + ["Ant", "ANT", "hot-dog"] + ["Hot dog"] * 2
    assert sizes(labelled(names, write)) == {"ant": 5, "Hot dog": 3}


@pytest.mark.parametrize("write", [table, shards, parquet])
def test_a_number_is_one_class_however_it_is_written(write):
    settings = labelled(["1", "1.0", "1.000e+00", "01", "2,0", "2", "10"], write, tests=["1.0", "2"])
    assert sizes(settings) == {"1": 4, "2": 2, "10": 1}
    assert manifest_of(**settings).class_ids == {"1": 1, "2": 2, "10": 10}


@pytest.mark.parametrize(
    "names",
    [
        ["Cardigan", "cardigan", "tench"],
        ["a", "A", "b", "B"],
        ["R", "R'", "L"],
        [*string.ascii_letters, *"e" * 9],
        ["\\sigma", "\\Sigma", "\\pi"],
        ["1.1", "1.10", "NA"],
    ],
    ids=lambda names: names[1],
)
def test_classes_that_only_look_alike_stay_apart(names):
    assert sizes(labelled(names)).keys() == set(names)


@pytest.mark.parametrize(
    "names",
    [["M", "m", "F"], ["CN", "cn", "AD"], ["a"] * 9 + ["A", "b"], ["Turkey", "turkey", "hen", "duck"] * 3],
    ids=str,
)
def test_where_that_is_unclear_it_asks(names):
    settings = labelled(names)
    with pytest.raises(UserError, match="one class or several") as error:
        manifest_of(**settings)
    with pytest.raises(UserError, match="in place of <class>"):
        manifest_of(**settings, **advised(error.value)[0])
    pair = advised(error.value)[0]["relabel"].keys()
    assert sizes(settings, **advised(error.value, "x", "x")[0]).keys() == set(names) - pair | {"x"}
    assert sizes(settings, **advised(error.value, *pair)[0]).keys() == set(names)


@EVERY_KIND
def test_minus_one_beside_one_is_a_class(write):
    settings = labelled(["-1", "1", "-1"], write, tests=["-1"])
    assert (sizes(settings), sizes(settings, "test")) == ({"-1": 2, "1": 1}, {"-1": 1})
    assert manifest_of(**settings).class_ids == {"-1": 0, "1": 1}


@EVERY_KIND
def test_minus_one_beside_zero_and_one_is_asked_about(write):
    settings = labelled(["-1", "0", "1", "1"], write)
    with pytest.raises(UserError, match="the label is -1 for 1 image") as error:
        manifest_of(**settings)
    left_out, kept = advised(error.value)
    assert (sizes(settings, **left_out), sizes(settings, **kept)) == ({"0": 1, "1": 2}, {"-1": 1, "0": 1, "1": 2})
    assert sizes(settings, relabel={-1: 1}) == {"0": 1, "1": 3}


def test_chexperts_blanks_and_doubts_are_the_users_to_settle():
    settings, told = labelled(["1.0", "0.0", "-1.0", "", "1.0"]), {}
    for _ in range(2):
        with pytest.raises(UserError) as error:
            manifest_of(**settings, **told)
        told = advised(error.value)[0]
    assert sizes(settings, **told) == {"0.0": 1, "1.0": 2}
    assert sizes(settings, relabel={"": 0, -1: 1}) == {"0.0": 2, "1.0": 3}


@EVERY_KIND
def test_a_test_split_of_nothing_but_minus_one_has_no_labels(write):
    manifest = manifest_of(**labelled(["0", "1"], write, tests=["-1", "-1"]))
    assert (list(manifest.parts), manifest.class_ids) == ([("data", "train")], {"0": 0, "1": 1})


@pytest.mark.parametrize(("names", "gap"), [(["cat", "dog"], "#N/A"), (["cat", "dog"], "NaN"), (["0", "1"], "NA")])
def test_what_a_spreadsheet_writes_for_no_value_is_no_class(names, gap):
    settings = labelled([*names, gap])
    assert sizes(settings) == dict.fromkeys(names, 1)
    assert mentions(manifest_of(**settings).notes, gap, "left out")
    assert gap in sizes(settings, relabel={gap: gap})


def test_relabel_joins_and_drops_classes_and_refuses_a_slip():
    settings = labelled(["ant", "bee", "cow"], layouts.folders)
    assert sizes(settings, relabel={"Ant": "insect", "bee": "insect", "cow": None}) == {"insect": 2}
    with pytest.raises(UserError, match='no label "cwo"; did you mean "cow"'):
        manifest_of(**settings, relabel={"cwo": None})


@pytest.mark.parametrize("name", ["cat|dog", "['cat', 'dog']"])
def test_several_labels_in_a_cell_are_no_class(name):
    with pytest.raises(UserError, match="several labels"):
        manifest_of(**labelled(["cat", "dog", name]))


def test_numbers_with_leading_zeros_can_be_kept_apart_and_a_folder_is_never_a_gap():
    settings = labelled(["0", "00", "7", "None"], layouts.folders)
    assert sizes(settings) == {"0": 2, "7": 1, "None": 1}
    assert sizes(settings, relabel={"00": "00"}).keys() == {"0", "00", "7", "None"}
