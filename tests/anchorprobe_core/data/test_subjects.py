"""Which column, or which part of a name, says whose picture it is."""

import json
from collections import defaultdict
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

from anchorprobe_core.data.manifest import Images
from anchorprobe_core.errors import UserError
from tests.layouts import write_tar
from tests.making import manifest_of, mentions, write_tree

ROWS = np.arange(48)
FILES = [f"c{n // 4 % 2}/P{n // 4}_L{n // 2}_{n}.png" for n in ROWS]
LABELS = [file[:2] for file in FILES]


@pytest.fixture(autouse=True)
def tree(in_scratch_folder):
    write_tree(*FILES)


def table(settings=(), **columns):
    pd.DataFrame({"path": FILES, "label": LABELS, **columns}).to_csv("tree/labels.csv", index=False)
    return manifest_of("table", path="tree/labels.csv", **dict(settings))


def groups_of(manifest):
    """As sets of rows."""
    images, found = Images.join(list(manifest.parts.values())), defaultdict(set)
    for name, group in zip(images.ids, images.groups, strict=True):
        found[group].add(int(name.rpartition("_")[2].partition(".")[0]))
    return sorted(map(sorted, found.values()))


def every(count):
    return ROWS.reshape(-1, count).tolist()


NAMES = ["patient", "PatientID", "Lesion Id", "video_name", "StudyInstanceUID", "id_case", "patient_nbr", "patients"]


@pytest.mark.parametrize("name", [*NAMES, "case_submitter_id", "video_file", "pat_id", "pid", "subj", "MRN"])
def test_a_column_that_names_a_subject_is_used_and_said(name):
    manifest = table(**{name: ROWS // 4, "age": ROWS // 8})
    assert groups_of(manifest) == every(4)
    assert mentions(manifest.choices, f'group_column is "{name}"', "12 subjects")
    assert "these columns are not used: age" in manifest.choices
    assert groups_of(table({"group_column": None}, **{name: ROWS // 4})) == every(1)


@pytest.mark.parametrize(
    "columns",
    [
        {"patient_age": ROWS // 4},
        {"patient_id": ROWS},
        {"patient": ROWS % 2},
        {"sequence": np.array(["T1", "T2", "FLAIR"])[ROWS % 3]},
        {"lesion_id": LABELS},
    ],
)
def test_a_column_that_names_something_else_is_not(columns):
    assert groups_of(table(**columns)) == every(1)


def test_of_several_the_one_that_holds_the_others_is_taken_or_else_the_user_is_asked():
    assert groups_of(table(lesion_id=ROWS // 2, patient_id=ROWS // 4)) == every(4)
    with pytest.raises(UserError, match=r"any of slide, patient.*`group_column: <column>`"):
        table(slide=ROWS // 3, patient=ROWS // 4)
    assert groups_of(table({"group_column": "Slide"}, slide=ROWS // 3, patient=ROWS // 4)) == every(3)


def test_a_subject_is_one_however_it_is_typed_and_a_gap_is_no_subject():
    patients = [("{}", " {} ", "{}.0", "{:04}")[n % 4].format(n // 4) for n in ROWS[:40]]
    patients += ["", "NA", "unknown", "-1"] * 2
    manifest = table(patient=patients)
    assert groups_of(manifest) == every(4)[:10] + every(1)[40:]
    assert mentions(manifest.notes, '8 images have no "patient"')
    assert groups_of(table(patient=patients, lesion_id=ROWS // 2)) == every(4)[:10] + every(2)[20:]


def test_a_subject_that_is_named_only_on_its_first_row_is_refused():
    merged = np.where(ROWS % 2, "", ROWS.astype(str))
    for settings in ({}, {"group_column": "patient"}):
        with pytest.raises(UserError, match=r'"patient" is blank in 24 of 48 rows .* merged'):
            table(settings, patient=merged)
    assert groups_of(table({"group_column": None}, patient=merged)) == every(1)
    assert groups_of(table(patient=np.where(ROWS % 8 == 7, "", ROWS.astype(str)))) == every(1)


@pytest.mark.parametrize("spelling", ["PatientID", "Patient.ID", "patient (id)"])
def test_the_tables_of_two_splits_may_spell_the_column_differently(spelling):
    frame = pd.DataFrame({"path": FILES, "label": LABELS, "patient_id": ROWS // 4})
    frame[ROWS % 4 > 0].to_csv("tree/train.csv", index=False)
    frame[::4].rename(columns={"patient_id": spelling}).to_csv("tree/test.csv", index=False)
    manifest = manifest_of("table", path="tree")
    assert groups_of(manifest) == every(4) and not mentions(manifest.choices, "not used")


def sample(row, **texts):
    """Its members in a shard."""
    members = {"png": Path("tree", FILES[row]).read_bytes(), **texts}
    return {f"x_{row}.{field}": content for field, content in members.items()}


def test_a_subject_may_be_a_member_of_a_shard():
    members = {}
    for row in ROWS.tolist():
        members |= sample(row, cls=LABELS[row], patient_id=str(row // 4))
    write_tar("train-0.tar", members.items())
    assert groups_of(manifest_of("hub", path="train-0.tar")) == every(4)


def test_any_column_may_be_named_and_a_slip_is_refused():
    assert groups_of(table({"group_column": "farm"}, farm=ROWS // 6)) == every(6)
    assert groups_of(table({"group_column": "farm", "domain_column": "farm"}, farm=ROWS // 8)) == every(8)
    with pytest.raises(UserError, match=r'group_column: no column "fram".*farm'):
        table({"group_column": "fram"}, farm=ROWS // 6)


@pytest.mark.parametrize("settings", [{}, {"group_column": "patient_id"}])
def test_hub_data_and_shards_have_subjects_across_their_splits(settings):
    splits = {"train": ROWS[ROWS % 4 > 0], "test": ROWS[::4]}
    tables = {}
    for split, rows in splits.items():
        paths = [FILES[row] for row in rows]
        columns = {"image_path": paths, "label": [LABELS[row] for row in rows], "patient_id": rows // 4}
        pictures = [{"bytes": Path("tree", path).read_bytes(), "path": None} for path in paths]
        tables[split] = datasets.Dataset.from_dict(columns | {"image": pictures})
        members = {}
        for row in rows.tolist():
            members |= sample(row, json=json.dumps({"label": LABELS[row], "patient_id": row // 4}))
        write_tar(f"shards/{split}-0.tar", members.items())
    datasets.DatasetDict(tables).save_to_disk("saved")
    for path in ("saved", "shards"):
        assert groups_of(manifest_of("hub", path=path, **settings)) == every(4)
        assert groups_of(manifest_of("hub", path=path, group_column=None)) == every(1)


@pytest.mark.parametrize(("pattern", "size"), [("{class}/{group}_*.png", 4), ("{class}/*_L{group}_*.png", 2)])
def test_a_pattern_names_the_subject(pattern, size):
    manifest = manifest_of("folders", root="tree", pattern=pattern)
    assert groups_of(manifest) == every(size)
    assert mentions(manifest.choices, 'the subject of "c0/P0_L0_0.png" is')


def test_too_few_subjects_for_a_split_are_an_error_where_it_is_needed():
    manifest = table({"group_column": "site"}, site=ROWS // 24)
    with pytest.raises(UserError, match=r"48 images .* are in 2 groups .* too few to hold out 20%"):
        manifest.part("data", "test")
    assert len(manifest.whole("data")) == 48
