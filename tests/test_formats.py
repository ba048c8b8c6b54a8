"""What users have stored keeps opening. `fixtures/v1` is a frozen study, and must never be regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pydantic_core import to_jsonable_python

import anchorprobe
from anchoring.files import formats
from anchoring.files.settings import Settings
from anchorprobe import cells
from tests.making import ROOT, results


@pytest.fixture(autouse=True)
def stored_study(in_scratch_folder):
    shutil.copytree(ROOT / "tests/fixtures/v1", ".", dirs_exist_ok=True)


def defaults(parent=Settings):
    """Every key of every group of settings, as `Group.key`, with its default."""
    found = {}
    for group in parent.__subclasses__():
        for key, field in group.model_fields.items():
            default = {} if isinstance(field.default, Settings) and not field.default.identity() else field.default
            found[f"{group.__name__}.{key}"] = "required" if field.is_required() else to_jsonable_python(default)
        found |= defaults(group)
    return found


def test_released_settings_keep_their_names_and_defaults():
    """Stored keys leave defaults out, so a changed default would pass old work off as new."""
    assert defaults() == json.loads(Path("defaults.json").read_text())


def test_a_stored_study_is_found_whole(cli, forward_rows, monkeypatch):
    before = results()
    monkeypatch.delattr(cells.Probe, "complete")
    shown = cli("run", "study.yaml").out
    assert "pretrained" not in shown
    assert not forward_rows
    assert [row["head"] for row in results()] == [row["head"] for row in before]
    assert [row["accuracy"] for row in results()] == [row["accuracy"] for row in before]


def test_stored_weights_still_give_the_stored_features_and_scores(cli):
    where = {"model": "masked", "dataset": "data", "split": "test", "evaluation": "anchored"}
    before, scores = anchorprobe.features("study.yaml", **where), [float(row["brier"]) for row in results()]
    shutil.rmtree("out/cache/features")
    for file in Path("out/probes").glob("*/target-*"):
        file.unlink()
    cli("run", "study.yaml")
    np.testing.assert_allclose(anchorprobe.features("study.yaml", **where).values, before.values, atol=1e-4)
    assert [float(row["brier"]) for row in results()] == pytest.approx(scores, abs=1e-3)


def test_a_stored_training_state_resumes(cli):
    assert "resumed at step 2" in cli("pretrain", "study.yaml", "seeds=[1]").out


def test_a_stored_export_predicts():
    predictions = anchorprobe.load("exported").predict(sorted(Path("data/test").glob("*/*")))
    assert [one.confidence for one in predictions] == pytest.approx(
        json.loads(Path("confidence.json").read_text()), abs=1e-3
    )


@pytest.mark.parametrize("kind", formats.VERSIONS)
def test_a_newer_format_is_refused_by_name(cli, monkeypatch, kind):
    monkeypatch.setitem(formats.VERSIONS, kind, 0)
    with pytest.raises(anchorprobe.UserError, match=f"{kind} format version 1, and this release reads up to version 0"):
        anchorprobe.load("exported")
        anchorprobe.run("study.yaml")
        anchorprobe.run("study.yaml", ["seeds=[1]"])
