"""`anchorprobe predict`, and what `.predict` takes."""

import contextlib
import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import anchorprobe
from anchorprobe.commands.export import export
from anchorprobe.commands.export_choice import chosen_probe
from anchorprobe.report.formats import as_csv
from tests.making import findings_on, study_of, write_checkpoint


@pytest.fixture(scope="module")
def exported(shapes, tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("predict")):
        write_checkpoint("model")
        findings_on(shapes, features={"batch_size": 4})
        export(chosen_probe(study_of("study.yaml"), None, None, None, None), folder / "exported", False)
    return folder / "exported"


@pytest.fixture(scope="module")
def predict(exported):
    predictor = anchorprobe.load(exported)
    return lambda given: np.array([list(one.probabilities.values()) for one in predictor.predict(given)])


def test_every_form_of_the_same_images_gives_the_same_answers(shapes, predict):
    files = sorted(shapes.glob("night/test/*/*"))
    images, expected = list(map(Image.open, files)), predict(files)
    arrays = np.stack(images)
    mixed = [files[0].parent, images[6], arrays[7], arrays[8:10], *map(str, files[10:])]
    names = pd.Series(list(map(str, files)))
    for given in (shapes / "night/test", iter(images), arrays, list(arrays), mixed, names, names.to_numpy(str)):
        np.testing.assert_allclose(predict(given), expected, atol=1e-5)
    for given in (images[0], arrays[0]):
        np.testing.assert_allclose(predict(given), expected[:1], atol=1e-5)
    assert np.abs(expected[0] - expected[1]).max() > 1e-4


@pytest.mark.parametrize("mode", ["L", "RGBA", "P", "turned"])
def test_an_image_in_memory_is_prepared_as_its_file_is(predict, mode):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 255, (20, 30, 4), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6 if mode == "turned" else 1
    image.convert("RGB" if mode == "turned" else mode).save("one.png", exif=exif)
    forms = [Image.open("one.png"), *([np.asarray(Image.open("one.png"))] if mode in ("L", "RGBA") else [])]
    for given in forms:
        np.testing.assert_allclose(predict(given), predict("one.png"), atol=1e-6)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((16, 16, 3)), "float64 has no agreed range"),
        (np.zeros((3, 16, 16), np.uint8), r"shape \[3, 16, 16\]"),
        (torch.zeros(2, 3, 16, 16), "got a Tensor"),
        (b"bytes", "got a bytes"),
        (".", "holds no images"),
        ("", "no path"),
        ("gone.png", "no file"),
    ],
)
def test_what_is_ambiguous_is_refused(predict, given, message):
    with pytest.raises(anchorprobe.UserError, match=message):
        predict(given)


def test_the_command_prints_only_a_table_and_a_broken_file_costs_only_its_own_row(shapes, exported, predict, cli):
    shutil.copytree(shapes / "night/test", "in")
    shutil.copy("in/blob/test_00.png", '=a,"b".png')
    Path("in/notes.txt").write_text("none")
    shown = cli("predict", exported, "in", '=a,"b".png')
    rows, files = list(csv.DictReader(shown.out.splitlines())), sorted(Path("in").glob("*/*"))
    assert [row["path"] for row in rows] == [*map(str, files), '\'=a,"b".png']
    expected = predict([*files, files[0]])
    assert [row["label"] for row in rows] == [("blob", "ring", "train")[best] for best in expected.argmax(1)]
    assert [float(row["confidence"]) for row in rows] == pytest.approx(expected.max(1), abs=1e-5)
    assert "notes.txt" in shown.err
    Path("in/blob/z.png").write_text("broken")
    failed = cli("predict", exported, "in", status=2)
    again = list(csv.DictReader(failed.out.splitlines()))
    assert list(again.pop(6).values()) == ["in/blob/z.png", "", "", "", ""]
    assert again == rows[:-1]
    assert "cannot read image in/blob/z.png" in failed.err


def test_a_class_that_is_a_plain_number_is_written_as_it_is():
    names = ["-1", "+1", "-0.5", "-1+2", "-A1", "-1\n=1"]
    rows = csv.DictReader(io.StringIO(as_csv([{"label": name} for name in names])))
    assert [row["label"] for row in rows] == [*names[:3], *(f"'{name}" for name in names[3:])]
