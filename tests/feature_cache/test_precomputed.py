"""Features from a file, as an arm."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from anchorprobe import UserError, features
from tests import layouts
from tests.making import (
    FIXED,
    cached_features,
    findings_of,
    findings_on,
    floor,
    mentions,
    write_checkpoint,
    write_config,
    write_shapes,
)

pytestmark = pytest.mark.usefixtures("blank_figures")

THEIRS = {"theirs": {"precomputed": "theirs.npz"}}
SCORES = ("target", "accuracy", "nll", "C")


@pytest.fixture
def table(shapes):
    """The ids and features of the fixed model, shuffled."""
    write_checkpoint("model", anchored=False)
    write_config(shapes, models=FIXED)
    parts = [cached_features(domain, split) for domain in ("day", "night") for split in ("train", "test")]
    order = np.random.default_rng(0).permutation(108)
    return tuple(np.concatenate([getattr(part, name) for part in parts])[order] for name in ("ids", "values"))


def scores(findings, model):
    return [[cell[name] for name in SCORES] for cell in findings["cells"] if cell["model"] == model]


@pytest.mark.parametrize(
    "probe", [{"C": "auto"}, {"shots": 2, "draws": 2}, {"kind": "knn"}, {"kind": "anchored"}], ids=str
)
def test_a_models_own_features_score_as_the_model_does(shapes, table, probe):
    np.savez("theirs.npz", ids=table[0], values=table[1])
    findings = findings_on(shapes, {"probe": probe}, models=FIXED | THEIRS)
    assert scores(findings, "theirs") == scores(findings, "m")
    assert {row["difference"] for row in findings["comparisons"]} == {0}
    assert mentions(findings["choices"], "theirs: its features are 72 rows of theirs.npz; 36 are not used")


def test_what_cache_export_writes_comes_back_in(shapes, table, cli):
    for domain, split in (("day", "train"), ("day", "test"), ("night", "test")):
        where = (f"--domain={domain}", f"--split={split}", f"--to=files/{domain}-{split}.npz")
        cli("cache", "export", "study.yaml", "--model=m", "--dataset=shapes", *where)
    findings = findings_on(shapes, models=FIXED | {"theirs": {"precomputed": "files"}})
    assert scores(findings, "theirs") == scores(findings, "m")
    np.testing.assert_array_equal(*(cached_features("night", "test", model).values for model in ("theirs", "m")))
    assert "has no model" in cli("export", "study.yaml", "--model=theirs", "--to=x", status=2).err


@pytest.mark.parametrize(
    "spelt",
    [
        np.char.encode,
        lambda ids: "./" + ids,
        lambda ids: "/data/shapes/" + ids,
        lambda ids: "C:\\" + np.char.replace(ids, "/", "\\"),
    ],
    ids=["bytes", "dot", "absolute", "windows"],
)
def test_ids_as_scripts_write_them_are_joined(shapes, table, spelt):
    np.savez_compressed("theirs.npz", ids=spelt(table[0]), values=table[1].astype(">f8"))
    findings = findings_on(shapes, models=FIXED | THEIRS)
    assert scores(findings, "theirs") == scores(findings, "m")


NAME = "night/test/ring/test_03.png"


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (lambda ids, values: (ids[ids != NAME], values[ids != NAME]), f"lacks 1 of 72 images in use: {NAME}"),
        (lambda ids, values: ([*ids, f"./{NAME}"], [*values, values[0]]), f"several rows for 1 id: {NAME}"),
        (
            lambda ids, values: (ids, np.where((ids == NAME)[:, None], np.nan, values)),
            f"not finite for 1 image: {NAME}",
        ),
        (lambda ids, values: (ids, np.where((ids == NAME)[:, None], 1e300, values.astype(float))), f"1 image: {NAME}"),
        (lambda ids, values: (np.arange(108), values), "its ids look like 0"),
        (lambda ids, values: (ids, values[1:]), "expected numbers [108, D]"),
        (lambda ids, values: (ids.astype(object), values), "save np.array(ids, dtype=str)"),
    ],
)
def test_a_faulty_row_is_named_before_any_work(shapes, table, cli, arrays, message):
    ids, values = arrays(*table)
    np.savez("theirs.npz", ids=ids, values=values)
    evaluations = {"e": {"dataset": "shapes", "sources": ["day"]}}
    config = write_config(shapes, models={"first": {"pretrain": {}}} | THEIRS, evaluations=evaluations)
    for command in ("check", "run"):
        assert message in cli(command, config, status=2).err
    assert not list(Path("out").glob("checkpoints/*seed*"))


def test_a_file_of_another_kind_is_refused(shapes, table):
    np.savez("theirs.npz", paths=table[0], features=table[1])
    with pytest.raises(UserError, match="needs the arrays ids and values, but has paths, features"):
        findings_on(shapes, models=THEIRS)
    Path("theirs.npz").write_text("id,value")
    with pytest.raises(UserError, match="not a sound npz file"):
        findings_on(shapes, models=THEIRS)


def test_a_changed_file_is_probed_again(shapes, table):
    np.savez("theirs.npz", ids=table[0], values=table[1])
    before = scores(findings_on(shapes, models=THEIRS), "theirs")
    np.savez("theirs.npz", ids=table[0], values=table[1][::-1])
    assert scores(findings_on(shapes, models=THEIRS), "theirs")[0][1] < before[0][1]


def test_renamed_pictures_take_the_features_of_their_new_names(shapes, table):
    np.savez("theirs.npz", ids=table[0], values=table[1])
    root, few = Path(shutil.copytree(shapes, "data")), {"probe": {"shots": 1, "draws": 1}}
    findings_on(root, few, models=THEIRS)
    listed = (root / "day_train.txt").read_text()
    for first in root.glob("day/train/*/test_0[0-5].png"):  # The same pictures in the same order, under other ids.
        second = first.with_name(f"test_{int(first.stem[-2:]) + 6:02d}.png")
        contents = first.read_bytes(), second.read_bytes()
        second.write_bytes(contents[0]), first.write_bytes(contents[1])
        a, b = (file.relative_to(root).as_posix() for file in (first, second))
        listed = listed.replace(a, "?").replace(b, a).replace("?", b)
    (root / "day_train.txt").write_text(listed)
    assert scores(findings_on(root, few, models=THEIRS), "theirs") == scores(
        findings_on(root, few, models=THEIRS, output="clean"), "theirs"
    )


def test_one_id_never_serves_two_pictures(shapes, table):
    np.savez("theirs.npz", ids=table[0], values=table[1])
    np.savez("other.npz", ids=table[0], values=table[1][::-1])
    datasets = {"other": {"kind": "lists", "root": str(write_shapes(Path("other"), train=3))}}
    study = {"evaluation": {"target_datasets": ["other"]}, "datasets": datasets}
    with pytest.raises(UserError, match="stands for two images"):
        findings_on(shapes, **study, models=THEIRS)
    with pytest.raises(UserError, match="stands for two images"):
        features("study.yaml", model="theirs", dataset="other", domain="night", split="test")
    unused = {"other": datasets["other"] | {"domains": ["night"]}}  # The clean night is not scored.
    with pytest.raises(UserError, match="stands for two images"):
        findings_on(shapes, {"target_datasets": ["other"], "targets": ["day"]}, datasets=unused, models=THEIRS)
    apart = {"theirs": {"precomputed": {"shapes": "theirs.npz", "other": "other.npz"}}}
    accuracies = {row[0]: row[1] for row in scores(findings_on(shapes, **study, models=apart), "theirs")}
    assert accuracies["other/day"] < accuracies["day"] == 1


def test_corrupted_images_do_not_get_the_clean_ones_features(shapes, table):
    np.savez("theirs.npz", ids=table[0], values=table[1])
    datasets = {"shapes": {"corruptions": {"names": ["noise"], "severities": [3]}}}
    with pytest.raises(UserError, match="need a file of their own"):
        findings_on(shapes, {"targets": ["night+synthetic_noise_3"]}, datasets=datasets, models=THEIRS)


def test_each_domain_reads_its_own_files_and_a_misspelt_one_is_refused(shapes, table):
    ids, values = table
    for name in "abcd":
        rows = slice(0, 0) if name in "ab" else slice(None)
        np.savez(f"{name}.npz", ids=ids[rows], values=values[rows] if name == "c" else values[::-1][rows])
    files = {"shapes": ["a.npz", "b.npz", "c.npz"], "shapes/night": ["a.npz", "b.npz", "d.npz"]}
    findings = findings_on(shapes, models=FIXED | {"theirs": {"precomputed": files}})
    (day, night), (own_day, own_night) = scores(findings, "theirs"), scores(findings, "m")
    assert day == own_day
    assert night[2] != own_night[2]
    with pytest.raises(UserError, match=r'no domain "nigth".*did you mean "night"'):
        findings_on(shapes, models={"theirs": {"precomputed": {"shapes": "c.npz", "shapes/nigth": "d.npz"}}})


@pytest.mark.parametrize("kept", ["content_hashes", "labels"])
def test_shuffling_the_datas_rows_gives_the_same_scores_or_is_refused(cli, kept):
    rows = layouts.samples(each=12)
    data = layouts.parquet(rows)
    evaluations = {"e": {"dataset": "d", "probe": {"C": 1.0}}}
    config = {"output": "out", "datasets": {"d": data}, "models": {"m": floor(2)}, "evaluations": evaluations}
    Path("study.yaml").write_text(json.dumps(config))
    expected = scores(findings_of("study.yaml"), "m")
    for split in ("train", "test"):
        cli("cache", "export", "study.yaml", "--model=m", "--dataset=d", f"--split={split}", f"--to=f/{split}.npz")
        with np.load(f"f/{split}.npz") as saved:
            arrays = {name: saved[name] for name in ("ids", "values", kept)}
        np.savez(f"f/{split}.npz", **arrays)
    Path("study.yaml").write_text(json.dumps(config | {"models": {"m": {"precomputed": "f"}}}))
    assert scores(findings_of("study.yaml"), "m") == expected
    layouts.parquet([rows[row] for row in np.random.default_rng(0).permutation(len(rows))])
    if kept == "labels":
        assert "rows have probably been put in another order" in cli("run", "study.yaml", status=2).err
    else:
        assert scores(findings_of("study.yaml"), "m") == [pytest.approx(row) for row in expected]


def test_labels_in_another_numbering_agree_and_those_of_other_images_do_not(shapes, table):
    labels = np.array([len(name.split("/")[2]) * 7 + ("ring" in name) for name in table[0]])
    for given, is_doubted in ((labels, False), (labels > 30, False), (labels[::-1], True)):
        np.savez("theirs.npz", ids=table[0], values=table[1], labels=given)
        assert mentions(findings_on(shapes, models=THEIRS)["warnings"], "theirs.npz disagree") == is_doubted


def test_measurements_in_mixed_units_score_as_they_do_in_like_ones(shapes, table):
    found = []
    for units, probe in ((1, {"normalize": "standardize"}), (np.logspace(-3, 3, 16), {})):
        np.savez("theirs.npz", ids=table[0], values=table[1] * units)
        found.append(findings_on(shapes, {"probe": {"C": 1.0, **probe}}, models=THEIRS))
    assert [cell["nll"] for cell in found[1]["cells"]] == pytest.approx([c["nll"] for c in found[0]["cells"]], abs=1e-3)
    assert mentions(found[1]["choices"], "in mixed units")
