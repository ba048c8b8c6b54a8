"""Whole studies of several labels, quantities, rare classes and subgroups, against scikit-learn."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn import metrics as oracle
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier

import anchorprobe
from anchorprobe.report import canvas
from tests.making import findings_of, mentions, picture, results, stored, write_checkpoint, write_config

pytestmark = pytest.mark.usefixtures("blank_figures")
RENDER = canvas.render
COUNT, TRAIN = 480, 200
LABELS = ["a", "b", "c"]
EXACT = {"C": 0.5, "normalize": "none", "tol": 1e-12}


def truth():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(COUNT, 4))
    table = pd.DataFrame((hidden[:, :3] > [0, 0.5, 1]).astype(int), columns=LABELS)
    table = table.assign(path=[f"{row:03d}.png" for row in range(COUNT)], price=5e4 * hidden[:, 0], area=hidden[:, 1])
    table["sick"] = np.where(hidden[:, 3] > 0.85, "ill", "well")
    table["grade"] = np.array(["low", "mid", "top"])[np.digitize(hidden[:, 3], [0.6, 1.2])]
    table["even"] = np.array(["x", "y", "z"])[hidden[:, :3].argmax(1)]
    table["sex"], table["site"] = rng.choice(["F", "M"], COUNT), rng.choice(["north", "south"], COUNT)
    table["split"] = np.where(np.arange(COUNT) < TRAIN, "train", "test")
    noise = np.where(table["site"] == "south", 1.5, 0.5)[:, None] * rng.normal(size=(2, COUNT, 4))
    return table, {"good": hidden + 0.6 * noise[0], "poor": hidden + 2 * noise[1]}


TABLE, FEATURES = truth()
X = FEATURES["good"].astype(np.float32).astype(float)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("tasks"), np.random.default_rng(0)
    for name in TABLE["path"]:
        picture(rng, side=8).save(folder / name)
    for name, values in FEATURES.items():
        np.savez(folder / f"{name}.npz", ids=TABLE["path"].to_numpy(str), values=values)
    return folder


@pytest.fixture
def study(root):
    def write(label, table=TABLE, data=(), models=None, more=(), **evaluation):
        table.to_csv("t.csv", index=False)
        given = {"kind": "table", "path": "t.csv", "label_column": label, "find_copies": False, **dict(data)}
        models = models or {name: {"precomputed": str(root / f"{name}.npz")} for name in FEATURES}
        evaluations = {"e": {"dataset": "shapes", "probe": EXACT, **evaluation}}
        return write_config(root, datasets={"shapes": given}, models=models, evaluations=evaluations, **dict(more))

    return write


def ran(config, *overrides):
    return anchorprobe.results(anchorprobe.run(config, overrides, quiet=True))


def assert_has(cell, **expected):
    assert {name: cell[name] for name in expected} == pytest.approx(expected, abs=2e-5)


def test_several_labels_score_as_scikit_learns_one_against_rest(study):
    found, Y = ran(study(LABELS)), TABLE[LABELS].to_numpy()
    shares = (
        OneVsRestClassifier(LogisticRegression(C=0.5, tol=1e-10)).fit(X[:TRAIN], Y[:TRAIN]).predict_proba(X[TRAIN:])
    )
    mean_ap, cell = oracle.average_precision_score(Y[TRAIN:], shares), found.cells.iloc[0]
    assert_has(cell, score=mean_ap, average_precision=mean_ap, auroc=oracle.roc_auc_score(Y[TRAIN:], shares))
    assert_has(cell, macro_f1=oracle.f1_score(Y[TRAIN:], shares > 0.5, average="macro"), chance=Y[TRAIN:].mean())
    assert_has(cell, accuracy=oracle.accuracy_score(Y[TRAIN:], shares > 0.5))
    assert cell["metric"] == "average_precision" and np.isnan(cell["balanced_accuracy"])
    assert "exact match" in Path("out/tables/e.metrics.md").read_text()
    own = found.probabilities(model="good")
    np.testing.assert_allclose(own[LABELS], shares, atol=1e-4)
    assert own.index.get_level_values("id").tolist() == TABLE["path"][TRAIN:].tolist()
    long = found.predictions(model="good").query("label == 'c'")
    np.testing.assert_allclose(long[["truth", "value"]], np.c_[Y[TRAIN:, 2], shares[:, 2]], atol=1e-4)
    by_label = found.per_label.query("model == 'good'")
    assert by_label["auroc"].tolist() == pytest.approx(oracle.roc_auc_score(Y[TRAIN:], shares, average=None), abs=1e-4)
    assert by_label["positives"].tolist() == Y[TRAIN:].sum(0).tolist()
    curves = json.loads(Path("out/results.json").read_text())["curves"][0]
    assert (np.mean(curves["roc"]), np.mean(curves["precision"])) == pytest.approx((cell["auroc"], mean_ap), abs=0.01)
    assert f"good is best, at mAP {100 * mean_ap:.1f}%" in repr(found)


def test_the_exact_match_goes_by_the_labels_that_are_known(study):
    found = ran(study(LABELS, TABLE.assign(a=TABLE["a"].mask(np.arange(COUNT) % 3 == 0))))
    answers = found.predictions(model="good").dropna(subset="truth")
    is_right = ((answers["value"] > 0.5) == answers["truth"]).groupby(answers["id"]).all()
    assert len(answers) < 3 * len(is_right)
    assert_has(found.cells.iloc[0], accuracy=is_right.mean())


def test_quantities_score_as_scikit_learns_ridge(study):
    table = TABLE.assign(area=TABLE["area"].mask(np.arange(COUNT) % 5 == 0))
    cell, expected = ran(study(["price", "area"], table)).cells.iloc[0], []
    for name in ("price", "area"):
        train, test = (table[name].notna() & (table["split"] == split) for split in ("train", "test"))
        pair = table[name][test], Ridge(alpha=2).fit(X[train], table[name][train]).predict(X[test])
        expected.append([oracle.r2_score(*pair), oracle.mean_absolute_error(*pair), spearmanr(*pair)[0]])
    assert cell[["r2", "mae", "rank_correlation"]].tolist() == pytest.approx(np.mean(expected, 0))
    assert (cell["metric"], cell["score"], cell["chance"]) == ("r2", cell["r2"], 0)


def test_a_lower_mae_is_better_and_a_point_is_a_hundredth_of_the_training_deviation(study):
    found = ran(config := study("price", metric="mae"), "verdict.baseline=poor")
    assert found.ranking[["model", "worst_rank"]].to_numpy().tolist() == [["good", 1], ["poor", 2]]
    row, point = found.comparisons.iloc[0], TABLE["price"][:TRAIN].std(ddof=0) / 100
    assert row["difference"] < 0 and row["verdict"] == "better" and row["point"] == pytest.approx(point)
    assert f"good is better than poor by {-row['difference']:,.0f} ± " in repr(found)
    reach = (abs(row["difference"]) + row["corrected_half_width"]) / point
    for margin, verdict in ((reach * 1.01, "same"), (reach * 0.99, "better")):
        assert (
            findings_of(config, "verdict.baseline=poor", f"verdict.margin={margin}")["comparisons"][0]["verdict"]
            == verdict
        )
    assert "**" in next(line for line in Path("out/tables/e.paper.md").read_text().splitlines() if "good" in line)


@pytest.mark.parametrize(
    ("label", "default"), [("sick", "auroc"), ("grade", "balanced_accuracy"), ("even", "accuracy")]
)
def test_each_metric_of_classes_is_scikit_learns_and_the_default_suits_the_classes(study, label, default):
    y = TABLE[label].to_numpy(str)
    model = LogisticRegression(C=0.5, tol=1e-10).fit(X[:TRAIN], y[:TRAIN])
    guesses, shares, flags = model.predict(X[TRAIN:]), model.predict_proba(X[TRAIN:]), y[TRAIN:, None] == model.classes_
    kept = slice(1 if label == "sick" else None)  # The rarer of two classes is the positive one.
    expected = {
        "accuracy": oracle.accuracy_score(y[TRAIN:], guesses),
        "balanced_accuracy": oracle.balanced_accuracy_score(y[TRAIN:], guesses),
        "macro_f1": oracle.f1_score(y[TRAIN:], guesses, average="macro"),
        "auroc": oracle.roc_auc_score(flags[:, kept], shares[:, kept]),
        "average_precision": oracle.average_precision_score(flags[:, kept], shares[:, kept]),
    }
    found = ran(config := study(label))
    assert found.cells["metric"][0] == default
    np.testing.assert_allclose(found.probabilities(model="good")[model.classes_], shares, atol=1e-5)
    heads = set(Path("out/probes").iterdir())
    for metric, score in expected.items():
        document = findings_of(config, f"evaluations.e.metric={metric}")
        for table in ("cells", "summary", "ranking"):
            assert document[table][0]["score"] == pytest.approx(score, abs=1e-6)
        assert document["cells"][0]["accuracy"] == pytest.approx(expected["accuracy"])
    assert set(Path("out/probes").iterdir()) == heads  # With a fixed C, the metric has no say in a head.


def test_the_positive_class_can_be_named(study):
    shares = [
        findings_of(study("sick", metric="average_precision", **own))["cells"][0]["chance"]
        for own in ({}, {"positive": "Well"})
    ]
    assert shares == pytest.approx([(TABLE["sick"][TRAIN:] == name).mean() for name in ("ill", "well")])


def test_test_labels_have_no_say_in_the_metric_or_the_head(study):
    rng = np.random.default_rng(0)
    for label in ("sick", LABELS, "price"):
        before = findings_of(study(label, probe={"shots": 20}))["cells"][0]
        changed = TABLE.copy()
        changed.loc[TRAIN:, "sick"] = rng.choice(["ill", "well"], COUNT - TRAIN)
        changed.loc[TRAIN:, [*LABELS, "price"]] = rng.integers(2, size=(COUNT - TRAIN, 4))
        after = findings_of(study(label, changed, probe={"shots": 20}))["cells"][0]
        np.testing.assert_array_equal(stored(after, "head")["coef"], stored(before, "head")["coef"])
        assert after["metric"] == before["metric"] and after["score"] != before["score"]


def test_a_corrected_training_value_is_fitted_again(study):
    changed = TABLE.assign(price=np.append(1e6, TABLE["price"][1:]))
    before, after = (findings_of(study("price", table))["cells"][0] for table in (TABLE, changed))
    assert after["head"] != before["head"] and after["score"] < before["score"] - 0.01


def test_the_metric_chooses_c(study):
    found = [findings_of(study("grade", metric=metric, probe={})) for metric in ("accuracy", "auroc")]
    assert [next(iter(one["provenance"]["heads"].values()))["select_by"] for one in found] == ["accuracy", "auroc"]


@pytest.mark.parametrize("label", [LABELS, "price", "sick"], ids=["labels", "quantity", "classes"])
def test_folds_shots_refits_and_neighbours_serve_every_task(study, label):
    ways = {
        "folds": {"folds": 3, "probe": {}},
        "shots": {"probe": {"shots": 40, "draws": 3}},
        "knn": {"probe": {"kind": "knn"}},
    }
    overrides = [f"evaluations.{name}={json.dumps({'dataset': 'shapes', **own})}" for name, own in ways.items()]
    widths = []
    for refits in (0, 4):
        found = ran(study(label), *overrides, f"verdict.refits={refits}")
        ranks = found.ranking.dropna(subset="evaluation").set_index(["model", "evaluation"])
        assert (ranks["score"]["good"] > ranks["score"]["poor"]).all() and (ranks["low"] > ranks["chance"])[
            "good"
        ].all()
        widths.append(ranks["half_width"]["poor"])
    assert (widths[1] > widths[0])[["e", "shots", "knn"]].all()
    assert found.cells.query("evaluation == 'folds'")["n"].tolist() == [COUNT, COUNT]


@pytest.mark.parametrize("task", ["classes", "multilabel", "regression"])
def test_folds_do_not_put_noise_below_chance_where_a_few_patients_hold_the_positives(study, task):
    """A strong penalty leaves little but the intercept, which is lowest for the fold with the most positives."""
    patients = np.arange(COUNT) // 24
    table = TABLE.assign(patient_id=patients, has=(patients < 5).astype(int))
    metric, name, chance = ("r2", "rank_correlation", 0) if task == "regression" else ("auroc", "auroc", 0.5)
    found = ran(study("has", table, {"task": task}, folds=4, metric=metric, probe={"C": 1e-5}))
    cell, answers = found.cells.iloc[0], found.predictions(model="good")
    values = answers["value"] if task != "classes" else found.probabilities(model="good")["1"].to_numpy()
    answers = answers.assign(has=table.set_index("path")["has"][answers["id"]].to_numpy(), value=values)
    folds = [own for _, own in answers.groupby("fold") if own["has"].nunique() > 1]
    if task == "regression":
        scores, weights = [spearmanr(own["has"], own["value"])[0] for own in folds], list(map(len, folds))
    else:
        scores = [oracle.roc_auc_score(own["has"], own["value"]) for own in folds]
        weights = [own["has"].value_counts().prod() for own in folds]
        assert (found.ranking.set_index("model")["score"]["good"], found.per_label[name][0]) == pytest.approx(
            (cell[name], cell[name])
        )
        assert "1.41 times as wide" in Path("out/report.html").read_text()
        assert "Each fold is scored on its own" in Path("out/tables/e.paper.md").read_text()
        curve = json.loads(Path("out/results.json").read_text())["curves"][0]["roc"]
        assert np.mean(curve) == pytest.approx(cell[name], abs=0.01)
    assert cell[name] == pytest.approx(np.average(scores, weights=weights), abs=1e-3)
    assert oracle.roc_auc_score(answers["has"], answers["value"]) < 0.42 and abs(cell[name] - chance) < 0.07


def test_a_drop_is_over_the_quantities_that_both_domains_have(study):
    table = TABLE.rename(columns={"site": "domain"})
    table["price"] = table["price"].mask(table["domain"] == "south")
    found = ran(study(["price", "area"], table, sources=["north"], metric="mae"))
    errors = found.per_label.query("model == 'good' and label == 'area'").set_index("target")["mae"]
    drops = found.cells.query("model == 'good'").set_index("target")["drop"]
    assert np.isnan(drops["north"]) and drops["south"] == pytest.approx(errors["south"] - errors["north"])
    assert '"price" outweighs others' in Path("out/report.html").read_text().replace("&#34;", '"')


def test_subjects_widen_the_interval_and_leaked_ones_are_left_out_of_the_verdict(study):
    def auroc_on(found, rows):
        return oracle.roc_auc_score(
            TABLE["sick"][rows] == "ill", found.probabilities(model="good")["ill"][rows[TRAIN:]]
        )

    patients = np.where(np.arange(COUNT) % 4, np.arange(COUNT), np.arange(COUNT) % TRAIN)
    found = ran(study("sick", TABLE.assign(patient_id=patients)))
    assert found.ranking["score"][0] == pytest.approx(auroc_on(found, patients >= TRAIN))
    assert_has(
        found.cells.iloc[0], score=auroc_on(found, np.arange(COUNT) >= TRAIN), score_unseen=found.ranking["score"][0]
    )
    alike = TABLE.assign(
        patient_id=TABLE.groupby("split")["price"].rank().floordiv(10) + 100 * (TABLE["split"] == "test")
    )
    alone, grouped = (findings_of(study("price", table, metric="mae"))["summary"][2] for table in (TABLE, alike))
    assert grouped["n_groups"] == 29 and grouped["half_width"] > 1.5 * alone["half_width"]


def test_each_subgroup_and_the_worst_are_scored(study, cli):
    table = TABLE.assign(sex=np.where(np.arange(COUNT) % 50, TABLE["sex"], TABLE["sex"].str.lower()))
    table.loc[COUNT - 1, "sex"] = ""
    shown = cli("run", study("sick", table, subgroups=["Sex", "site"]), brief=True).out
    found = anchorprobe.results("out")
    tests = TABLE[TRAIN:].assign(share=found.probabilities(model="good")["ill"].to_numpy())[:-1]
    expected = {
        f"Sex = {sex}, site = {site}": oracle.roc_auc_score(own["sick"] == "ill", own["share"])
        for (sex, site), own in tests.groupby(["sex", "site"])
    }
    rows, name = found.subgroups.query("model == 'good'").set_index("subgroup"), min(expected, key=expected.get)
    assert rows["score"].to_dict() == pytest.approx(expected | {"worst": expected[name]})
    assert rows["which"]["worst"] == name and rows["low"]["worst"] < rows["score"]["worst"] < rows["high"]["worst"]
    assert "worst subgroup" in shown and f"good does worst where {name}" in shown
    assert len(results(name="subgroups")) == 10 and Path("out/tables/e.subgroups.tex").exists()


@pytest.mark.parametrize("column", ["sick", "label"])
def test_with_the_label_among_the_columns_subgroups_have_accuracies_as_in_waterbirds(study, column):
    found = ran(study("sick", subgroups=[column, "site"]))
    own = found.predictions(model="good").assign(site=TABLE["site"][TRAIN:].to_numpy())
    expected = own.groupby(["label", "site"])["correct"].mean().tolist()
    rows = found.subgroups.query("model == 'good'")
    assert rows["score"].tolist() == pytest.approx([*expected, min(expected)])
    assert set(rows["metric"]) == {"accuracy"} and set(found.cells["metric"]) == {"auroc"}


def test_the_worst_mae_is_the_highest(study):
    *each, worst = findings_of(study("price", metric="mae", subgroups="site"))["subgroups"][:3]
    assert (worst["which"], worst["score"]) == ("site = south", max(row["score"] for row in each))


def test_what_is_undefined_is_empty_and_explained(study):
    is_test = TABLE["split"] == "test"
    found = ran(
        study("sick", TABLE.assign(sick=TABLE["sick"].mask(is_test & (TABLE["sex"] == "F"), "well")), subgroups="sex")
    )
    assert found.subgroups["score"].isna().tolist() == [True, False, False] * 2
    assert mentions(found.warnings, "AUROC is undefined", '"sex = F"')
    found = ran(study(LABELS, TABLE.assign(c=TABLE["c"].mask(is_test, 0))))
    by_label = found.per_label.query("model == 'good'")["average_precision"]
    assert by_label.isna().tolist() == [False, False, True] and found.cells["score"][0] == pytest.approx(
        by_label.mean()
    )
    assert mentions(found.warnings, "leaves out c in")
    found = ran(study(LABELS, TABLE.assign(c=(np.arange(COUNT) == 3).astype(int)), folds=3))
    assert np.isnan(found.per_label["auroc"][2]) and mentions(found.warnings, "in each fold", "all lie in one fold")


def test_a_report_is_drawn_for_each_task_and_where_a_domain_or_all_has_no_score(study, root, monkeypatch):
    monkeypatch.setattr(canvas, "render", RENDER)
    table = TABLE.rename(columns={"site": "domain"})
    table.loc[(table["split"] == "test") & (table["domain"] == "south"), "sick"] = "well"
    datasets = {"labels": LABELS, "prices": ["price", "area"]}
    more = [
        f"datasets.{name}={{kind: table, path: t.csv, root: {root}, label_column: {own}}}"
        for name, own in datasets.items()
    ]
    more += [f"evaluations.{name}={{dataset: {name}, sources: [north]}}" for name in datasets]
    found = ran(study("sick", table, sources=["north"]), *more)
    assert found.summary.query("evaluation == 'e'").groupby("scope")["score"].count().to_dict() == {
        "cell": 2,
        "mean ID": 2,
        "mean OOD": 0,
    }
    assert "On e, out of distribution, there is no verdict, since AUROC is undefined here" in repr(found)
    assert "cannot be averaged: AUROC for e, mAP for labels, R² for prices" in repr(found)
    assert found.ranking["evaluation"].notna().all()
    drawn = {file.name for file in Path("out/figures").iterdir()}
    assert {"labels.roc.pdf", "prices.predicted.pdf"} <= drawn and "prices.reliability.pdf" not in drawn
    assert (
        "OOD mAP" in Path("out/tables/overview.md").read_text() and "By quantity" in Path("out/report.html").read_text()
    )


def test_many_classes_keep_their_probabilities_only_when_asked(study):
    config = study("class", TABLE.assign(**{"class": np.arange(COUNT) % 40}))
    with pytest.raises(anchorprobe.UserError, match="probabilities: true"):
        ran(config).probabilities()
    heads = {file: file.stat().st_mtime_ns for file in Path("out/probes").rglob("head-*")}
    found = ran(config, "evaluations.e.probabilities=true")
    shares = found.probabilities()
    assert (
        shares.shape == (2 * (COUNT - TRAIN), 40)
        and shares.idxmax(axis=1).tolist() == found.predictions()["prediction"].tolist()
    )
    assert heads == {file: file.stat().st_mtime_ns for file in Path("out/probes").rglob("head-*")}


@pytest.mark.parametrize("label", [LABELS, ["price", "area"]], ids=["labels", "quantities"])
def test_an_export_predicts_what_was_scored(study, root, cli, label):
    write_checkpoint("model")
    config = study(label, TABLE[TRAIN - 40 : TRAIN + 5], models={"m": {"weights": "model"}})
    assert ("highest" if "price" in label else 'labels of "shapes"') in cli("check", config).out
    expected = ran(config).predictions()["value"].to_numpy().reshape(5, -1)
    cli("export", config, "--model", "m", "--to", "exported")
    files = [root / name for name in TABLE["path"][TRAIN : TRAIN + 5]]
    found = anchorprobe.load("exported").predict(files)
    np.testing.assert_allclose([list((one.values or one.probabilities).values()) for one in found], expected, 1e-3)
    rows = list(csv.DictReader(io.StringIO(cli("predict", "exported", *files).out)))
    prefix = "predicted" if "price" in label else "p"
    np.testing.assert_allclose([[float(row[f"{prefix}_{name}"]) for name in label] for row in rows], expected, 1e-3)
    if prefix == "p":
        assert [row["label"] for row in rows] == ["|".join(np.array(LABELS)[own > 0.5]) for own in expected]
    features = anchorprobe.features(config, model="m", dataset="shapes", split="test")
    np.testing.assert_allclose(features.labels, TABLE[label][TRAIN : TRAIN + 5])


def test_compare_takes_a_metric(root, cli):
    TABLE[["path", "sick", "split"]].rename(columns={"sick": "label"}).to_csv("t.csv", index=False)
    cli("compare", "t.csv", root / "good.npz", "--metric", "macro_f1", "--data-key", f"root={root}", "--output", "out")
    assert results()[0]["metric"] == "macro_f1" and results()[0]["score"] == results()[0]["macro_f1"]


@pytest.mark.parametrize(
    ("label", "given", "message"),
    [
        ("price", {"metric": "auroc"}, "the task is regression, which has r2, mae, and no auroc"),
        ("sick", {"metric": "mae"}, "and no mae"),
        (LABELS, {"probe": {"kind": "anchored"}}, "use linear or knn"),
        (LABELS, {"anomalies": ["shapes"]}, "anomalies is for one class an image"),
        ("price", {"probe": {"class_weight": "balanced"}}, "class_weight needs classes"),
        ("sick", {"subgroups": ["sites"]}, 'no column "sites" in dataset "shapes"; did you mean "site"'),
        ("sick", {"subgroups": ["price"]}, "at most 200 are scored"),
        ("even", {"positive": "x"}, "it is for two classes"),
        (LABELS, {"models": {"m": {"pretrain": {"domains": None}}}}, "pretraining needs one class for each image"),
    ],
)
def test_what_a_task_cannot_do_is_refused_with_the_reason(study, cli, label, given, message):
    assert message in cli("check", study(label, **given), status=2).err
