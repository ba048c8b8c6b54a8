"""The explanations, against the per-image predictions."""

import base64
import io
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import anchorprobe
from tests.making import floor, write_faint

PLACE = ["source", "target", "id"]


@pytest.fixture(params=[("pairs(shots=1)", "masked"), ("held", "small(image_size=1)")], ids=["repeats", "once"])
def arm(study, request):
    """Its explanation, and its OOD predictions beside the baseline's."""
    evaluation, model = request.param
    (found,) = [row for row in study.document["explanations"] if (row["evaluation"], row["model"]) == request.param]
    scored = study.results.predictions(evaluation=evaluation).query("setting == 'OOD'")
    own, base = scored[scored["model"] == model], scored[scored["model"] == "base"]
    return found, own.merge(base, on=[*PLACE, "draw", "label"], suffixes=("", "_base"))


def test_the_classes_are_those_that_move_most(arm):
    found, both = arm
    by_class = both.groupby("label")[["correct", "correct_base"]].mean()
    change = (by_class["correct"] - by_class["correct_base"]).round(9)
    assert [row["class"] for row in found["gains"]] == list(change[change > 0].sort_values(ascending=False).index)
    assert [row["class"] for row in found["losses"]] == list(change[change < 0].sort_values().index)
    assert found["gains"] + found["losses"]
    for row in found["gains"] + found["losses"]:
        assert [row["accuracy"], row["baseline_accuracy"]] == pytest.approx(list(by_class.loc[row["class"]]))
        assert row["n"] == len(both[both["label"] == row["class"]].drop_duplicates(PLACE))


def test_the_confusions_are_the_commonest(arm):
    found, both = arm
    counts = both[~both["correct"]].value_counts(["label", "prediction"])
    assert [counts[row["label"], row["prediction"]] for row in found["confusions"]] == list(counts[:5])
    for row in found["confusions"]:
        shares = (
            both.loc[both["label"] == row["label"], ["prediction", "prediction_base"]] == row["prediction"]
        ).mean()
        assert [row["share"], row["baseline_share"]] == pytest.approx(list(shares))


def test_what_is_fixed_and_broken_adds_up_to_the_difference(arm):
    found, both = arm
    assert found["n"] == len(both.drop_duplicates(PLACE))
    assert found["n_fixed"] == pytest.approx((both["correct"] & ~both["correct_base"]).mean() * found["n"])
    gap = both["correct"].mean() - both["correct_base"].mean()
    assert found["n_fixed"] - found["n_broken"] == pytest.approx(gap * found["n"])


@pytest.mark.parametrize(("kind", "right", "wrong"), [("fixed", "", "_base"), ("broken", "_base", "")])
def test_a_gallery_holds_images_of_its_kind_each_once(arm, kind, right, wrong):
    found, both = arm
    shares = both.groupby(PLACE)[[f"correct{right}", f"correct{wrong}"]].mean()
    turned = shares[(shares.iloc[:, 0] > 0.5) & (shares.iloc[:, 1] < 0.5)].index
    shown = found["galleries"][kind]
    assert len({row["id"] for row in shown}) == len(shown) == min(6, len(turned.unique("id"))) > 0
    assert len({row["label"] for row in shown}) == len({name.split("/")[2] for name in turned.unique("id")})
    for row in shown:
        assert tuple(row[key] for key in PLACE) in turned
        guesses = {"": row["prediction"], "_base": row["baseline_prediction"]}
        assert guesses[right] == row["label"] == row["id"].split("/")[2] != guesses[wrong]


def test_the_largest_spreads_are_shown_for_an_anchored_model_alone(arm):
    found, both = arm
    spreads = both.groupby("id")["spread"].mean().dropna().nlargest(6)
    assert [row["id"] for row in found["galleries"]["spread"]] == list(spreads.index)
    assert bool(len(spreads)) == (found["model"] == "masked")


def test_a_thumbnail_is_the_image_that_it_is_named_after(study):
    page = (study.output / "examples.html").read_text().split(">shifted</h2>")[0]
    shown = re.findall(r'<img src="data:image/webp;base64,([^"]+)" alt="([^"]+)"', page)
    assert len(shown) > 50
    for content, name in shown:
        assert np.array_equal(
            Image.open(io.BytesIO(base64.b64decode(content))), Image.open(study.folder / "data" / name)
        )


def test_the_report_links_to_the_examples_and_holds_no_picture_of_the_data(study):
    page, examples = ((study.output / f"{name}.html").read_text() for name in ("report", "examples"))
    assert set(re.findall(r"data:image/(\w+)", page)) == {"svg"}
    assert re.findall(r'href="examples.html#(.*?)"', page) == re.findall(r'<h2 id="(.*?)"', examples) != []


def test_one_key_takes_the_thumbnails_out_of_the_output(cli, blank_figures):
    anchorprobe.compare(write_faint("data"), {"a": floor(1), "b": floor(8)}, shots=1, output="out")
    assert "image/webp" in Path("out/examples.html").read_text()
    cli("run", "out/compare.yaml", "report.thumbnails=false")
    assert "Images that it fixes" in Path("out/examples.html").read_text()
    assert not [file for file in Path("out").rglob("*.html") if b"image/webp" in file.read_bytes()]


def test_the_page_opens_with_the_answer_and_says_what_qualifies_it(study):
    opening = (study.output / "report.html").read_text().split("<h2>Details")[0]
    assert re.findall(r'"answer several">On (.*?), out of distribution', opening) == list(study.document["evaluations"])
    assert "used in the model&#39;s pretraining" in opening and "used in the model's pretraining" in repr(study.results)
