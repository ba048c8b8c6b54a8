"""Whole configs, through all the stages."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.preprocessing import StandardScaler

import anchorprobe
from anchorprobe_core.backbones.build import Normalise, save_model
from pretrain.learner import Learner
from tests.making import (
    SWIN,
    VIT,
    manifest_of,
    picture,
    results,
    study_of,
    write_checkpoint,
    write_config,
    write_shapes,
)

FIXED = {"m": {"weights": "model"}}


def evaluate(cli, root, evaluation, **changes):
    if not Path("model").exists():
        write_checkpoint("model")
    evaluations = {"e": {"dataset": "shapes", "probe": {"C": 1.0}, **evaluation}}
    return cli("run", write_config(root, **{"models": FIXED, "evaluations": evaluations, **changes})).out


def features(domain, split, model="m", **more):
    return anchorprobe.features("study.yaml", model=model, dataset="shapes", domain=domain, split=split, **more)


def stored(row, column):
    return load_file(Path("out", row[column]))


@pytest.mark.parametrize("architecture", [VIT, SWIN], ids=["vit", "swinv2"])
def test_an_anchored_model_goes_through_each_stage_and_scores_as_scikit_learn_does(shapes, cli, architecture):
    config = write_config(shapes, models={"m": {"pretrain": {"anchoring": {}}}})
    given = json.loads(config.read_text())
    given["pretrain"] |= architecture
    config.write_text(json.dumps(given))
    assert "anchorprobe pretrain" in cli("extract", config, status=2).err
    cli("pretrain", config)
    assert "anchorprobe extract" in cli("probe", config, status=2).err
    for stage in ("extract", "probe", "report"):
        cli(stage, config)
    assert [row["setting"] for row in results()] == ["ID", "OOD", "OOD", "ID"]
    for row in results():
        train, test = features(row["source"], "train"), features(row["target"], "test")
        scale = StandardScaler().fit(train.values.astype(float)).transform
        oracle = LogisticRegression(tol=1e-10).fit(scale(train.values), train.labels)
        predicted = oracle.predict(scale(test.values))
        assert float(row["accuracy"]) == pytest.approx((predicted == test.labels).mean())
        assert float(row["balanced_accuracy"]) == pytest.approx(balanced_accuracy_score(test.labels, predicted))
        head = stored(row, "head")
        assert np.array_equal((test.values @ head["coef"].T + head["intercept"]).argmax(1), predicted)


def test_a_second_run_does_nothing(shapes, cli, forward_rows, monkeypatch):
    config = write_config(shapes, seeds=[0, 1])
    assert "Work left" in cli("check", config).out
    cli("run", config)
    before = {file: file.stat().st_mtime_ns for file in Path("out").rglob("*.*") if "hashes" not in file.parts}
    forward_rows.clear()
    monkeypatch.delattr(Learner, "step")
    assert "Verdict" in cli("run", config).out
    assert not forward_rows
    assert before == {file: file.stat().st_mtime_ns for file in before}
    assert "Nothing is left to do" in cli("check", config).out
    assert [(row["target"], row["target_seen"]) for row in results()[:2]] == [("day", "True"), ("night", "False")]


def test_jobs_of_an_array_add_up_to_the_whole(shapes, cli):
    config = write_config(shapes, seeds=[0, 1])
    cli("run", config, "--model", "masked", "--seed", 1)
    assert [path.name.rpartition("-")[0] for path in Path("out/checkpoints").glob("[!.]*")] == ["masked-uniform-seed1"]
    assert not Path("out/results.csv").exists()
    cli("run", config), cli("run", config, "output=whole")
    assert results() == results("whole")


def test_three_classes_and_two_shots_fit_on_six_rows_that_all_models_share(shapes, cli):
    write_checkpoint("other", seed=1)
    probe = {"shots": 2, "draws": 3, "kind": "knn"}
    evaluate(cli, shapes, {"sources": ["day"], "probe": probe}, models=FIXED | {"other": {"weights": "other"}})
    drawn = []
    for row in results()[::2]:
        values = features("day", "train", row["model"]).values.tolist()
        heads = sorted(Path("out", row["head"]).parent.glob("head-*"))
        drawn.append([tuple(map(values.index, load_file(head)["features"].tolist())) for head in heads])
    assert drawn[0] == drawn[1]
    assert len(set(drawn[0])) == 3

    evaluate(cli, shapes, {"sources": ["day"], "probe": {"shots": 2, "draws": 3, "tol": 1e-12}})
    row, train = results()[0], features("day", "train")
    X, y = (array[list(drawn[0][0])] for array in (train.values.astype(float), train.labels))
    scaler = StandardScaler().fit(X)
    oracle = LogisticRegression(C=float(row["C"]), tol=1e-12).fit(scaler.transform(X), y)
    assert (row["n_train"], y.tolist()) == ("6", [0, 0, 1, 1, 2, 2])
    np.testing.assert_allclose(stored(row, "head")["coef"] * scaler.scale_, oracle.coef_, atol=1e-3)


def test_shuffled_target_labels_leave_the_head_alone(cli):
    root, heads = write_shapes(Path("data")), []
    for _ in range(2):
        shutil.rmtree("out", ignore_errors=True)
        evaluate(cli, root, {"sources": ["day"], "probe": {}})
        heads.append((stored(results()[0], "head")["coef"].tolist(), results()[0]["accuracy"]))
        for file in root.glob("*_test.txt"):
            words = file.read_text().split()
            labels = np.random.default_rng(0).permutation(words[1::2])
            file.write_text("\n".join(map(" ".join, zip(words[::2], labels, strict=True))))
    assert heads[0][0] == heads[1][0]
    assert heads[0][1] != heads[1][1]


def test_a_class_missing_from_training_is_wrong_and_shifts_no_other(cli):
    root = write_shapes(Path("data"), domains=["day"], classes=["a", "b", "c", "d", "e", "f"])
    for split, kept in (("train", "015"), ("test", "0125")):  # Only these differ in colour.
        lines = (root / f"day_{split}.txt").read_text().splitlines()
        (root / f"day_{split}.txt").write_text(
            "\n".join(line.replace(" 5", " 3") for line in lines if line[-1] in kept)
        )
    shown = evaluate(cli, root, {})
    (row,) = results()
    assert [float(row[key]) for key in ("accuracy", "balanced_accuracy", "top5", "n_unknown_class")] == [0.75] * 3 + [6]
    assert {row["class"]: float(row["accuracy"]) for row in results(name="per_class")} == {
        "a": 1,
        "b": 1,
        "c": 0,
        "f": 1,
    }
    assert "day train has no image of 1 class(es): c" in shown


def test_one_seed_has_no_spread_and_three_banks_are_one_seed(shapes, cli):
    models = {"m": {"pretrain": {"anchoring": {}}, "sweep": {"features.references.seed": [0, 1, 2]}}}
    shown = evaluate(cli, shapes, {}, models=models)
    assert len(list(Path("out/checkpoints").glob("[!.]*"))) == 1
    assert {(row["seeds"], row["accuracy_sd"]) for row in results(name="summary")} == {("1", "")}
    assert {row["seeds"] for row in results(name="comparisons")} == {"1"}
    assert "n/a" in shown
    assert "covers test sampling only" in shown


def test_the_verdict_pairs_each_seed_with_fixed_weights(shapes, cli):
    evaluate(cli, shapes, {}, models=FIXED | {"trained": {"pretrain": {"steps": 1}}}, seeds=[3, 4])
    assert [(row["model"], row["seed"]) for row in results()[::4]] == [("m", "0"), ("trained", "3"), ("trained", "4")]
    fixed, trained = (
        np.mean([float(row["accuracy"]) for row in results() if (row["model"], row["setting"]) == (model, "OOD")])
        for model in ("m", "trained")
    )
    compared = {row["scope"]: row for row in results(name="comparisons")}
    assert float(compared["mean OOD"]["difference"]) == pytest.approx(trained - fixed)
    assert [compared[scope]["comparisons"] for scope in ("mean OOD", "cell")] == ["2", "4"]


def test_a_solver_that_stops_short_is_flagged(shapes, cli):
    evaluate(cli, shapes, {"probe": {"C": 100, "max_iter": 1}})
    assert {row["converged"] for row in results()} == {"False"}
    assert "has not converged" in Path("out/report.html").read_text()


def test_pooled_sources_and_leave_one_out(cli):
    root = write_shapes(Path("data"), domains=["a", "b", "c"])
    evaluate(cli, root, {"leave_one_out": True})
    held_out = [(row["source"], row["target"], row["n_train"]) for row in results() if row["setting"] == "OOD"]
    assert held_out == [("b + c", "a", "72"), ("a + c", "b", "72"), ("a + b", "c", "72")]
    last = results()[-3:]
    evaluate(cli, root, {"sources": [["a", "b"]]})
    assert results() == last


def test_no_probe_is_the_models_own_classifier_and_a_target_may_restrict_it(shapes, cli):
    card, net = write_checkpoint("model", anchored=False)
    for name in ("ring", "train"):
        shutil.copytree(shapes / "night/test" / name, f"subset/{name}")
    evaluation = {"sources": ["day"], "target_datasets": ["subset"], "restrict_classes": ["subset"]}
    changes = {"datasets": {"subset": {"kind": "folders", "root": "subset"}}}
    models = {"m": {"weights": "model", "classes_from": "shapes"}}
    evaluate(cli, shapes, evaluation | {"probe": {"kind": "none"}}, models=models, **changes)
    _, night, subset = results()
    images = manifest_of("lists", root=shapes).part("night", "test")
    logits = net(Normalise(card.preprocessing)(torch.from_numpy(card.preprocessing.pixels(images, range(18))))).detach()
    np.testing.assert_allclose(stored(night, "predictions")["confidence"][0], logits.softmax(1).amax(1), atol=1e-5)
    restricted = np.sort(stored(subset, "predictions")["confidence"][0])
    np.testing.assert_allclose(restricted, np.sort(logits[6:, 1:].softmax(1).amax(1)), atol=1e-5)


def test_anomalies_are_scored_against_the_sources_test_split(shapes, cli):
    Path("odd").mkdir()
    for index in range(9):
        picture(np.random.default_rng(index), index, 8 * index).save(f"odd/{index}.png")
    evaluation = {"sources": ["day"], "anomalies": ["odd"], "probe": {"kind": "anchored"}}
    evaluate(cli, shapes, evaluation, datasets={"odd": {"kind": "folders", "root": "odd"}})
    found = {row["score"]: float(row["auroc"]) for row in results(name="anomalies")}
    sides = features("day", "test"), anchorprobe.features("study.yaml", model="m", dataset="odd", split="test")
    head, is_odd = stored(results()[0], "head"), np.arange(27) >= 18
    logits = torch.tensor(np.concatenate([side.values for side in sides]) @ head["coef"].T + head["intercept"])
    assert found.keys() == {"energy", "max_softmax", "spread", "logit_spread"}
    assert found["energy"] == pytest.approx(roc_auc_score(is_odd, -logits.logsumexp(1)))
    assert found["max_softmax"] == pytest.approx(roc_auc_score(is_odd, -logits.softmax(1).amax(1)))
    assert found["spread"] == pytest.approx(roc_auc_score(is_odd, np.concatenate([side.spread for side in sides])))


def test_a_failed_arm_is_named_and_the_others_finish(shapes, cli):
    models = {"m": {"pretrain": {"optimizer": "sgd"}, "sweep": {"pretrain.learning_rate": [0.01, 1e30, 0.02]}}}
    error = cli("run", write_config(shapes, models=models), status=2).err
    assert error.startswith("error: m(learning_rate=1e+30), seed 0: the loss is not finite")
    assert {row["model"] for row in results()} == {"m(learning_rate=0.01)", "m(learning_rate=0.02)"}
    assert "These arms failed" in Path("out/report.html").read_text()


def test_check_counts_and_finds_leaks(cli):
    root = write_shapes(Path("data"))
    shutil.copy(root / "day/train/blob/test_00.png", root / "night/test/blob/test_05.png")
    shown = cli("check", write_config(root)).out
    assert ["day", "train", "36", "3", "12", "12", "0"] in [line.split() for line in shown.splitlines()]
    assert "leak: 1 test images of night are byte-identical to training images of day" in shown
    assert "leaves out 1 copies of test images" in shown
    assert "the OOD target day fed the pretraining" in shown
    assert not Path("out/checkpoints").exists()


def test_no_image_of_a_data_set_that_is_scored_whole_enters_pretraining(shapes):
    shutil.copytree(shapes / "day/train/blob", "odd/blob")
    changes = {"datasets": {"odd": {"kind": "folders", "root": "odd"}}}
    study = study_of(write_config(shapes, evaluations={"e": {"dataset": "shapes", "anomalies": ["odd"]}}, **changes))
    assert study.training(study.run("masked", 0)).classes == ["ring", "train"]


def test_a_damaged_checkpoint_is_not_evaluated(shapes, cli):
    cli("pretrain", config := write_config(shapes, models={"m": {"pretrain": {}}}))
    (file,) = Path("out").rglob("model.safetensors")
    file.write_bytes(file.read_bytes()[:-500] + bytes(500))
    assert "does not match its checksum" in cli("run", config, status=2).err


def test_an_overflow_fails_only_the_arm_that_stores_float16(shapes, cli):
    card, net = write_checkpoint("model")
    net.norm.weight.data *= 1e6
    save_model(Path("model"), card, net)
    models = {"m": {"weights": "model", "sweep": {"features.storage": ["float32", "float16"]}}}
    (line,) = cli("run", write_config(shapes, models=models), status=2).err.splitlines()
    assert line.startswith("error: m(storage=float16)")
    assert {row["model"] for row in results()} == {"m(storage=float32)"}


def test_a_finished_classifier_is_not_scored_as_id_on_a_domain_it_never_saw(shapes, cli):
    cli("pretrain", config := write_config(shapes, models={"m": {"pretrain": {}}}))
    unseen = "evaluations.shapes={dataset: shapes, sources: [night], probe: {kind: none}}"
    assert "so that is not ID" in cli("run", config, unseen, status=2).err


def test_unequal_image_sizes_and_tiny_test_sets_are_warned_of(shapes, cli):
    write_checkpoint("fixed", anchored=False)
    config = write_config(shapes, models={"trained": {"pretrain": {"image_size": 8}}, "fixed": {"weights": "fixed"}})
    for command in ("check", "run"):
        printed = cli(command, config).out
        assert "the models differ in image_size: 8 px for trained; 16 px for fixed" in printed
        assert "fewer than 100 test images: day (18), night (18)" in printed
    larger = write_shapes(Path("larger"), train=3, test=34)
    printed = cli("check", config, "models.fixed.image_size=8", f"datasets.shapes.root={larger}").out
    assert "image_size" not in printed
    assert "fewer than" not in printed
