"""What users have stored keeps opening. The fixtures are studies that a release wrote: never regenerate them."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import anchorprobe
from anchoring import Anchored
from anchorprobe.study.models.factories import stored_answers
from anchorprobe.study.report_files import stored_report
from anchorprobe_core.backbones.seen import Seen
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.data.pixels.store import PixelCache, StoredPixels
from anchorprobe_core.storage import formats
from probe.heads import load_head
from tests.making import ROOT, findings_of, follow_advice, read_config, results, study_of

pytestmark = pytest.mark.usefixtures("blank_figures")


@pytest.fixture(autouse=True)
def stored_study(in_scratch_folder, request):
    """Without refits and costs, which no release stored, and which would hide any work that is done again."""
    shutil.copytree(ROOT / "tests/fixtures" / getattr(request, "param", "v1"), ".", dirs_exist_ok=True)
    for config in Path().glob("*.yaml"):
        config.write_text(json.dumps(read_config(config) | {"verdict": {"refits": 0}, "report": {"costs": False}}))


MEASURED = "evaluations.own={dataset: data, probe: {kind: none}, landscape: {points: 3}, inference_time: true}"


def stored_in(*names):
    return pytest.mark.parametrize("stored_study", names, indirect=True)


def as_first_released():
    """The overrides that ask for what the first release did by default, and got wrong."""
    if Path("exported").exists():
        return ["evaluations.anchored.probe.normalize=standardize"]
    return ["datasets.data.class_ids=sorted"]


def stored_work():
    """When each checkpoint, bank, shard, head and prediction was written."""
    files = (
        file
        for folder in ("checkpoints", "banks", "cache/features", "probes")
        for file in Path("out", folder).rglob("*.*")
    )
    return {file: file.stat().st_mtime_ns for file in files if file.is_file()}


def findings():
    document = json.loads(Path("out/results.json").read_text())
    tables = ("cells", "summary", "comparisons", "anomalies", "per_class", "reliability")
    return {name: document[name] for name in tables}


def assert_same(found, expected):
    """To rounding. What is found may have further keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_same(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert type(found) is type(expected)
        assert found == (pytest.approx(expected, abs=1e-12) if isinstance(expected, float) else expected)


@stored_in("v1", "v1-imported")
def test_a_stored_study_has_the_same_numbers_and_nothing_is_redone(cli, forward_rows):
    work, expected, columns = stored_work(), findings(), list(results()[0])
    cli("run", "study.yaml", *as_first_released())
    assert not forward_rows
    assert stored_work() == work
    assert Path("out/report.html").exists()
    for row in (row for table in ("comparisons", "summary", "anomalies") for row in expected[table]):
        for name in ("comparisons", "half_width", "corrected_half_width", "verdict"):  # They are of today's rule.
            row.pop(name, None)
    assert_same(findings(), expected)
    assert list(results()[0])[: len(columns)] == columns


@stored_in("v1", "v2")
def test_results_of_version_1_open_with_their_own_verdicts():
    found, document = anchorprobe.results("out"), json.loads(Path("out/results.json").read_text())
    assert document["version"] == 1
    assert found.comparisons.get("verdict").tolist() == [row["verdict"] for row in document["comparisons"]]
    assert found.cells["accuracy"].tolist() == [row["accuracy"] for row in document["cells"]]
    assert found.predictions()["correct"].any() and found.ranking.empty and found.pairs.empty
    assert "Results in out" in repr(found) and found._repr_html_() is None


def test_a_stored_study_gains_refits_costs_and_a_ranking_and_keeps_its_scores(cli):
    work, before = stored_work(), [row["accuracy"] for row in results()]
    shown = cli("run", "study.yaml", *as_first_released(), "verdict.refits=10", "report.costs=true").out
    assert work.items() < stored_work().items()
    assert {file.name.partition("-")[0] for file in stored_work().keys() - work.keys()} == {"refits"}
    assert [row["accuracy"] for row in results()] == before
    assert anchorprobe.results("out").ranking["flops"].notna().all() and "since the last report" in shown


def test_results_of_version_2_and_stored_refits_and_costs_open(cli, forward_rows):
    shutil.copytree(ROOT / "tests/fixtures/v2-results", "out", dirs_exist_ok=True)
    work, stored = stored_work(), anchorprobe.results("out")
    assert "GFLOPs" in stored._repr_html_()
    cli("run", "study.yaml", *as_first_released(), "verdict.refits=10", "report.costs=true")
    assert (stored_work(), forward_rows) == (work, [])
    columns = ["model", "score", "flops", "images_per_second"]
    assert anchorprobe.results("out").ranking[columns].equals(stored.ranking[columns])


def test_heads_and_predictions_of_every_task_open(cli):
    shutil.copytree(ROOT / "tests/fixtures/v3-tasks", ".", dirs_exist_ok=True)
    stored, files = anchorprobe.results("tasks"), sorted(Path("tasks/probes").rglob("*.*"))
    heads = [load_head(Path("tasks", name)) for name in stored.cells["head"]]
    assert [head.task for head in heads] == ["multilabel", "regression", "classes"]
    assert list(stored.probabilities(evaluation="tags")) == ["a", "b"]
    errors = stored.predictions(evaluation="size").eval("abs(value - truth)")
    assert errors.mean() == pytest.approx(stored.cells["mae"][1])
    cli("run", "tasks.yaml")
    assert sorted(Path("tasks/probes").rglob("*.*")) == files and not Path("tasks/cache/features").exists()
    for name in ("cells", "subgroups"):
        np.testing.assert_allclose(*(getattr(one, name)["score"] for one in (stored, anchorprobe.results("tasks"))))


def test_zero_shot_and_attentive_heads_and_their_tokens_open(cli, forward_rows):
    shutil.copytree(ROOT / "tests/fixtures/v3-heads", ".", dirs_exist_ok=True)
    expected = json.loads(Path("nll.json").read_text())
    found = findings_of("heads.yaml")["cells"]
    assert {row["head"]: row["nll"] for row in found} == pytest.approx(expected, abs=1e-4)
    assert forward_rows == []


def test_a_finished_study_of_uneven_classes_keeps_accuracy_and_says_so(cli):
    min(Path("data/train").glob("*/*")).unlink()
    shown = cli("run", "study.yaml").out
    assert results()[0]["metric"] == "accuracy" and "so accuracy says little" in shown
    cli("run", "study.yaml", "evaluations.knn.metric=auto")
    assert [row["metric"] for row in results()] == ["accuracy", "auroc"]


@stored_in("v1", "v1-imported")
def test_only_the_work_that_was_wrong_is_done_again_and_check_says_why(cli):
    """In `v1` that is a linear head on six images. In `v1-imported` it is what took twelve folders in text order."""
    work, before, shown = stored_work(), findings()["cells"], cli("check", "study.yaml").out
    now = findings_of("study.yaml")["cells"]
    changed = {(a["evaluation"], a["model"]) for a, b in zip(before, now, strict=True) if a["head"] != b["head"]}
    assert work.items() < stored_work().items()
    new = {file.parts[1] for file in stored_work().keys() - work.keys()}
    (why,) = (line for line in shown.splitlines() if line.startswith("redone: "))
    if Path("exported").exists():
        assert (changed, new) == ({("anchored", "masked")}, {"probes"})
        assert "masked, seed 0 on data in anchored is made again" in why and "normalize: standardize" in why
    else:
        assert changed == {("own", "plain"), ("own", "anchored"), ("own", "warm"), ("few", "warm")}
        assert "warm, seed 0 is trained again" in why and "in text order" in why
    assert "redone" not in cli("check", "study.yaml").out


def test_sealed_files_and_the_record_of_seen_pictures_open(forward_rows):
    shutil.copytree(ROOT / "tests/fixtures/v1-sealed", "out", dirs_exist_ok=True)
    work, expected = stored_work(), stored_report(Path("out"))["cells"]
    assert_same(findings_of("study.yaml")["cells"], expected)
    assert (stored_work(), forward_rows) == (work, [])
    (feed,) = Seen.of(Path("out/model.safetensors")).feeds
    digests = (hashlib.sha256(file.read_bytes()).digest() for file in Path("data/train").glob("*/*"))
    assert feed.pictures.tolist() == sorted(int.from_bytes(digest[:8]) for digest in digests)
    assert feed.taught_classifier


def test_stored_pixels_and_timings_open(monkeypatch):
    """Another version of Pillow would look in another folder, so this one is opened by its name."""
    shutil.copytree(ROOT / "tests/fixtures/v1-speed", "out", dirs_exist_ok=True)
    (store,), study = PixelCache(Path("out/cache")).stores(), study_of("study.yaml")
    images, preprocessing = (
        study.data.manifest("data").part("data", "test"),
        Preprocessing(**store.header()["geometry"]),
    )
    expected = preprocessing.pixels(images, range(len(images)))
    monkeypatch.delattr(Preprocessing, "pixels")
    assert np.array_equal(StoredPixels(store, images, preprocessing)(range(len(images))), expected)
    rows = findings_of("study.yaml", *as_first_released())["timings"]
    assert [(row["seconds"], row["images"]) for row in rows if row["stage"] == "probe"] == [(7.556693477999943, 10)]


def test_a_stored_landscape_and_inference_time_are_not_measured_again(forward_rows):
    shutil.copytree(ROOT / "tests/fixtures/v1-measured", "out", dirs_exist_ok=True)
    found = stored_report(anchorprobe.run("study.yaml", [MEASURED]))
    assert not forward_rows
    assert [row["accuracy"] for row in found["landscapes"]] == [[[0.5] * 3] * 3]
    assert [row["milliseconds"] for row in found["inference"]] == [pytest.approx(2.198042 / 4)]


@stored_in("v1-imported")
def test_imports_banks_splits_and_draws_are_made_again_under_the_stored_names(cli):
    work, scores = stored_work(), [float(row["brier"]) for row in results()]
    for folder in ("banks", "cache", "probes", *(path.relative_to("out") for path in Path("out").glob("*/imported-*"))):
        shutil.rmtree(Path("out", folder))
    assert "pretrained" not in cli("run", "study.yaml", *as_first_released()).out
    assert {file for file in stored_work() if "shard" not in file.name} == {f for f in work if "shard" not in f.name}
    assert [float(row["brier"]) for row in results()] == pytest.approx(scores, abs=1e-3)


@stored_in("v1-imported")
def test_a_pickled_anchored_model_opens():
    with torch.serialization.safe_globals([Anchored, torch.nn.Linear]):
        model = torch.load("pickled.pt", weights_only=True)
    x, reference = torch.randn(2, 5, 2)
    assert torch.equal(model(x, reference), model.module(torch.cat([reference, x - reference], -1)))


def test_per_image_results_of_version_2_give_the_same_numbers(cli, forward_rows):
    shutil.copytree(ROOT / "tests/fixtures/predictions-v2", "out/probes", dirs_exist_ok=True)
    work, expected = stored_work(), [float(row["brier"]) for row in results()]
    cli("run", "study.yaml", *as_first_released())
    assert (stored_work(), forward_rows) == (work, [])
    assert [float(row["brier"]) for row in results()] == pytest.approx(expected, abs=1e-6)


def test_stored_weights_still_give_the_stored_features_and_scores(cli):
    where = {"model": "masked", "dataset": "data", "split": "test", "evaluation": "anchored"}
    before, scores = anchorprobe.features("study.yaml", **where), [float(row["brier"]) for row in results()]
    shutil.rmtree("out/cache/features")
    for file in Path("out/probes").glob("*/target-*"):
        file.unlink()
    cli("run", "study.yaml", *as_first_released())
    np.testing.assert_allclose(anchorprobe.features("study.yaml", **where).values, before.values, atol=1e-4)
    assert [float(row["brier"]) for row in results()] == pytest.approx(scores, abs=1e-3)


def test_a_stored_training_state_resumes(cli):
    assert "resumed at step 2" in cli("pretrain", "study.yaml", "seeds=[1]").out


def test_a_stored_export_predicts():
    predictions = anchorprobe.load("exported").predict(sorted(Path("data/test").glob("*/*")))
    assert [one.confidence for one in predictions] == pytest.approx(
        json.loads(Path("confidence.json").read_text()), abs=1e-3
    )


@stored_in("v2")
def test_a_stored_study_of_other_libraries_is_not_redone_and_its_weights_give_the_same_scores(cli, forward_rows):
    """transformers 5.17 wrote it. Its factory is named by bytecode, and needs the one step that the message gives."""
    work, expected = stored_work(), {row["model"]: float(row["brier"]) for row in results()}
    message = cli("run", "study.yaml", status=2).err
    assert re.search(r"for own: out/checkpoints/imported-\w+, masked-uniform-seed0-\w+ came from another", message)
    assert stored_work() == work
    follow_advice(cli, message)
    cli("run", "study.yaml")
    assert ({file: time for file, time in stored_work().items() if "factories" not in file.parts}) == work
    assert not forward_rows
    for folder in ("cache/features", "probes"):
        shutil.rmtree(Path("out", folder))
    assert "pretrained" not in cli("run", "study.yaml").out
    assert {row["model"]: float(row["brier"]) for row in results()} == pytest.approx(expected, abs=1e-3)


def test_heads_of_version_2_and_the_records_of_defaults_and_of_a_factory_open(forward_rows):
    shutil.rmtree("out/probes")
    shutil.copytree(ROOT / "tests/fixtures/v1-kinds", "out", dirs_exist_ok=True)
    work, expected = stored_work(), findings()["cells"]
    found = findings_of("study.yaml")
    assert (work.items() < stored_work().items(), forward_rows) == (True, [])
    assert {file.name.partition("-")[0] for file in stored_work().keys() - work.keys()} == {"target"}
    assert found["cells"][1]["brier"] == pytest.approx(expected[1]["brier"], abs=1e-6)
    assert [settings["kind"] for settings in found["provenance"]["heads"].values()] == ["anchored", "knn"]
    assert study_of("study.yaml").beginning == ({"probe.normalize": "auto"}, False, False)
    assert [len(name) for pair in stored_answers(Path("out/checkpoints")).items() for name in pair] == [32, 32]


@stored_in("v2")
@pytest.mark.parametrize(("model", "factory"), [("clip", None), ("own", "net.py:Net")])
def test_stored_exports_of_other_libraries_predict(model, factory):
    predictions = anchorprobe.load(f"exported-{model}", factory=factory).predict(sorted(Path("data/test").glob("*/*")))
    expected = json.loads(Path("confidence.json").read_text())[model]
    assert [one.confidence for one in predictions] == pytest.approx(expected, abs=1e-3)


@stored_in("v2-mended")
def test_imports_that_were_wrong_are_made_again_and_the_others_stay(cli):
    """Its DINOv2 was resampled as timm does it, and its bare ViT was given a mean of 0.5."""
    work, before = stored_work(), {cell["model"]: cell["nll"] for cell in findings()["cells"]}
    shown = cli("check", "study.yaml").out
    assert re.findall(r"redone: \S+ for (\w+) is imported again", shown) == ["average", "stated", "clip"]
    assert "bare: it keeps the mean [0.5, 0.5, 0.5]" in shown and 'models.follow stays "timm"' in shown

    def scores(*overrides):
        return {cell["model"]: cell["nll"] for cell in findings_of("study.yaml", *overrides)["cells"]}

    now = scores()
    assert [name for name in now if now[name] == before[name]] == ["bare", "dinov2"]
    assert work.items() < stored_work().items()
    assert "redone" not in cli("check", "study.yaml").out
    assert scores("models.average.part=state_dict_ema")["average"] == before["average"]
    told = [f"models.{name}.{key}=[0.5, 0.5, 0.5]" for name in ("bare", "average") for key in ("mean", "std")]
    fresh = scores("output=fresh", *told)
    assert [name for name in now if now[name] != pytest.approx(fresh[name], abs=1e-4)] == ["dinov2"]
    assert "nothing tells the mean" in cli("run", "study.yaml", "output=new", status=2).err


@stored_in("v2-mended")
def test_work_on_12_bits_is_done_again_unless_the_config_keeps_the_old_range(cli, forward_rows):
    before = stored_report(Path("deep-out"))["cells"][0]["head"]
    assert findings_of("deep.yaml", "datasets.deep.pixel_range=[0, 65535]")["cells"][0]["head"] == before
    assert not forward_rows
    shown = cli("run", "deep.yaml").out
    assert 'redone: all work on "deep"' in shown and "trained, seed 0 is trained again" in shown
    assert results("deep-out")[0]["head"] != before and Path("deep-out", before).exists()
    assert "redone" not in cli("run", "deep.yaml", "seeds=[0, 1]").out


@stored_in("v2-mended")
def test_an_export_with_a_pixel_range_predicts():
    stored = ROOT / "tests/fixtures/v3"
    found = [one.confidence for one in anchorprobe.load(stored / "exported").predict("deep/test")]
    assert found == pytest.approx(json.loads((stored / "confidence.json").read_text()), abs=1e-3)


@pytest.mark.parametrize("kind", formats.VERSIONS)
def test_a_newer_format_is_refused_by_name(cli, monkeypatch, kind):
    shutil.copytree(ROOT / "tests/fixtures/v1-speed", "out", dirs_exist_ok=True)
    shutil.copytree(ROOT / "tests/fixtures/v1-measured", "out", dirs_exist_ok=True)
    for name in ("defaults.json", "checkpoints/factories"):
        (shutil.copy if "." in name else shutil.copytree)(ROOT / "tests/fixtures/v1-kinds" / name, Path("out", name))
    shutil.copy(ROOT / "tests/fixtures/v1-precision/precision.json", "out")
    monkeypatch.setitem(formats.VERSIONS, kind, 0)
    with pytest.raises(anchorprobe.UserError, match=f"{kind} format version 1, and this release reads up to version 0"):
        Seen.of(ROOT / "tests/fixtures/v1-sealed/model.safetensors")
        PixelCache(Path("out/cache")).stores()[0].hashes()
        stored_answers(Path("out/checkpoints"))
        anchorprobe.load("exported")
        anchorprobe.run("study.yaml")
        anchorprobe.run("study.yaml", [MEASURED])
        anchorprobe.run("study.yaml", ["seeds=[1]"])


def test_the_record_of_a_precision_opens():
    shutil.copy(ROOT / "tests/fixtures/v1-precision/precision.json", "out")
    assert study_of("study.yaml", "features.precision=auto").precision == "bf16"
