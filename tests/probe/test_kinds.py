"""A kind of head is one file."""

import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid

import anchorprobe
import probe.kinds
from probe.method import Method
from tests.making import ROOT, cached_features, findings_on, floor, stored, study_of, write_config, write_faint

CENTROID = '''
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat

from probe.heads import Head
from probe.method import Examples, Method


@dataclass(frozen=True)
class Centroids(Head):
    centres: np.ndarray
    sharpness: float

    def logits(self, X: np.ndarray) -> np.ndarray:
        return -self.sharpness * np.square(X[..., None, :] - self.centres).sum(-1)


class NearestCentroid(Method):
    """The class whose mean feature is nearest."""

    called = "a nearest-centroid classifier"
    head = Centroids

    sharpness: PositiveFloat = 1.0
    """The factor from squared distances to logits."""

    def fit(self, examples: Examples) -> Centroids:
        X, labels = examples.features["mean"], examples.labels
        centres = np.stack([X[labels == label].mean(0) for label in range(len(examples.classes))])
        return Centroids(examples.classes, centres, self.sharpness)


KIND = NearestCentroid
'''
FOLDERS = {"shapes": {"kind": "folders"}}


@pytest.fixture
def toy_kind(monkeypatch):
    Path("kinds").mkdir()
    Path("kinds/centroid.py").write_text(CENTROID)
    monkeypatch.setattr(probe.kinds, "__path__", [*probe.kinds.__path__, str(Path("kinds").resolve())])
    yield
    sys.modules.pop("probe.kinds.centroid", None)


def test_the_manual_shows_this_file():
    assert CENTROID in (ROOT / "docs/contributing/extending.md").read_text()


def test_a_new_file_gets_intervals_a_verdict_the_report_and_an_export(cli, toy_kind, blank_figures):
    models = {"a": floor(1), "b": floor(4) | {"probe": {"kind": "centroid", "sharpness": 2}}}
    evaluations = {"e": {"dataset": "shapes", "sources": ["day"], "probe": {"C": 1}}}
    config = write_config(write_faint("data"), datasets=FOLDERS, models=models, evaluations=evaluations)
    assert "Verdict" in cli("run", config).out
    found, train = anchorprobe.results("out"), cached_features("day", "train", "b")
    oracle = NearestCentroid().fit(train.values, train.labels)
    for cell in found.cells.query("model == 'b'").itertuples():
        test = cached_features(cell.target, "test", "b")
        assert (cell.probe, cell.n_train) == ("centroid", 36)
        assert cell.accuracy == pytest.approx(oracle.score(test.values, test.labels))
    assert (found.summary["half_width"] > 0).all()
    assert found.comparisons.set_index("scope")["corrected_half_width"]["mean OOD"] > 0
    assert len(found.comparisons["verdict"].dropna()) == 5
    assert "for b, of a nearest-centroid classifier" in Path("out/report.html").read_text()
    assert "Nothing is left" in cli("check", config).out
    assert "heads: 1" in cli("check", config, "models.b.probe.sharpness=3").out
    assert 'did you mean "sharpness"' in cli("check", config, "models.b.probe.sharpnes=3", status=2).err
    cli("export", config, "--model=b", "--to=exported")
    labels = [one.label for one in anchorprobe.load("exported").predict(sorted(Path("data/day/train").glob("*/*")))]
    order = np.argsort(train.ids)
    assert labels == [train.classes[label] for label in oracle.predict(train.values[order])]


def test_a_new_kind_leaves_the_keys_of_the_others(toy_kind):
    assert Method.of({"C": 1}).for_metric("auroc").key() == {"C": 1, "normalize": "auto"}
    assert Method.of({"kind": "centroid"}).key() == {"kind": "centroid", "sharpness": 1}


@pytest.mark.parametrize(
    ("given", "key"),
    [
        ({"kind": "knn", "normalize": "auto"}, {"kind": "knn"}),
        ({"kind": "knn", "C": 1, "solver": "sklearn"}, {"kind": "knn", "C": 1, "solver": "sklearn"}),
        ({"kind": "none", "normalize": "standardize", "neighbours": 3}, {"kind": "none", "neighbours": 3}),
        ({"kind": "anchored", "mask_probability": 0.1, "neighbours": 3}, {"normalize": "auto", "neighbours": 3}),
    ],
)
def test_the_keys_of_another_kind_are_allowed_and_name_a_head_as_released(given, key):
    assert Method.of(given).without_views().for_metric("accuracy").key() == key


def test_they_are_still_checked(shapes):
    with pytest.raises(anchorprobe.UserError, match=r"evaluations.shapes.probe.C: expected \"auto\" or a positive"):
        study_of(write_config(shapes), "evaluations.shapes.probe={kind: knn, C: -1}")


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_the_configs_class_weight_is_scikit_learns(class_weight):
    root = write_faint("data")
    for file in sorted(root.glob("day/train/ant/*"))[3:]:
        file.unlink()
    settings = {"C": 1, "normalize": "none", "tol": 1e-12, "class_weight": class_weight}
    found = findings_on(root, {"probe": settings}, datasets=FOLDERS, models={"m": floor(1)})
    train, head = cached_features("day", "train"), stored(found["cells"][0], "head")
    oracle = LogisticRegression(class_weight=class_weight, tol=1e-12).fit(train.values.astype(float), train.labels)
    np.testing.assert_allclose(head["coef"], oracle.coef_, atol=1e-4)
    np.testing.assert_allclose(head["intercept"], oracle.intercept_, atol=1e-4)
