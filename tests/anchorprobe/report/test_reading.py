"""`anchorprobe.results`."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import anchorprobe
from tests.making import ROOT, floor, write_faint

CELL = ["evaluation", "model", "seed", "source", "target"]


def assert_reproduced(results):
    cells, scored = results.cells.set_index(CELL), results.predictions()
    by_cell = scored.groupby(CELL, sort=False)["correct"]
    assert list(by_cell.mean().index) == list(cells.index)
    assert list(by_cell.mean()) == pytest.approx(list(cells["accuracy"]))
    assert list(by_cell.size()) == list(cells["n"] * cells["draws"])
    assert (scored["correct"] == (scored["label"] == scored["prediction"])).all()


@pytest.mark.parametrize(("name", "file"), [("cells", "results"), ("summary",) * 2, ("comparisons",) * 2])
def test_a_frame_is_its_csv_file(study, name, file):
    expected = pd.read_csv(study.output / f"{file}.csv")
    pd.testing.assert_frame_equal(getattr(study.results, name), expected, check_dtype=False, check_column_type=False)


def test_predictions_reproduce_every_cell(study):
    assert_reproduced(study.results)


def test_a_label_is_the_images_class_even_if_the_head_lacks_it(study):
    scored = study.predictions.query("evaluation != 'shifted'")
    assert list(scored["label"]) == [name.split("/")[2] for name in scored["id"]]
    assert set(scored.query("source == 'dusk'")["prediction"]) == {"ant", "bee"}


def test_predictions_can_be_narrowed(study):
    found = study.results.predictions(model="masked", seed=0, target="night")
    expected = study.predictions.query("model == 'masked' and seed == 0 and target == 'night'")
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True), check_dtype=False)
    with pytest.raises(anchorprobe.UserError, match='did you mean "masked"'):
        study.results.predictions(model="maskd")


@pytest.mark.parametrize("fixture", ["v1", "v1-imported", "v2"])
def test_the_results_of_earlier_releases_open(fixture):
    results = anchorprobe.results(ROOT / "tests/fixtures" / fixture / "out")
    assert_reproduced(results)
    assert len(results.summary)
    assert fixture in repr(results)
    assert results._repr_html_() is None


def test_an_earlier_report_opens_without_data_or_models(study, blank_figures):
    first = anchorprobe.compare(write_faint("data"), {"a": floor(4)}, output="out")
    assert list(first.comparisons) == list(study.results.comparisons)
    anchorprobe.compare("data", {"b": floor(2)}, output="out")
    for folder in ("data", "out/cache", "out/checkpoints"):
        shutil.rmtree(folder)
    (earlier,) = Path("out/earlier").glob("*/results.json")
    pd.testing.assert_frame_equal(anchorprobe.results(earlier.parent).predictions(), first.predictions())
    shutil.rmtree("out/probes")
    with pytest.raises(anchorprobe.UserError, match="is gone; run `anchorprobe run`"):
        first.predictions()
    with pytest.raises(anchorprobe.UserError, match="holds no report"):
        anchorprobe.results(".")
