"""Who is compared with whom, and the ranks that follow."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import anchorprobe
from anchorprobe.config.experiment import load_experiment
from anchorprobe.findings import ranking
from anchorprobe.study.leaks import Leaks
from tests.making import column, findings_of, floor, write_config
from tests.planted import IMAGES, first_right, fixed, seeded, write_answers, write_data

SHARES = {"c": 0.6, "a": 0.9, "d": 0.595, "b": 0.75}


def ranks(found, evaluation="shapes"):
    rows = (row for row in found["ranking"] if row["evaluation"] == evaluation)
    return [(row["model"], row["best_rank"], row["worst_rank"]) for row in rows]


def asked(found):
    rows = (row for row in found["comparisons"] if row["in_answer"])
    return {(row["model"], row["baseline"]): row["comparisons"] for row in rows}


def test_fixed_weights_are_ranked_by_every_pair_in_any_order(planted):
    models = fixed(planted, **SHARES)
    first = findings_of(write_config(planted, models=models))
    assert ranks(first) == [("a", 1, 1), ("b", 2, 2), ("c", 3, 4), ("d", 3, 4)]
    assert column(first["ranking"], "score") == pytest.approx(sorted(SHARES.values(), reverse=True))
    assert column(first["pairs"], "comparisons") == [6] * 6
    for order in list(permutations(models))[5::6]:
        found = findings_of(write_config(planted, models={name: models[name] for name in order}))
        assert (found["ranking"], found["pairs"]) == (first["ranking"], first["pairs"])
        widths = {frozenset((row["model"], row["baseline"])): row["corrected_half_width"] for row in found["pairs"]}
        for row in found["comparisons"]:
            assert row["corrected_half_width"] == pytest.approx(widths[frozenset((row["model"], row["baseline"]))])


def test_equal_scores_are_ordered_by_name(planted):
    found = findings_of(write_config(planted, models=fixed(planted, z=0.8, y=0.8)))
    assert ranks(found) == [("y", 1, 2), ("z", 1, 2)]
    assert column(found["pairs"], "verdict") == ["same"]


def test_over_all_evaluations_each_weighs_the_same_whatever_its_size(planted):
    small, shares = write_data("small", 300), {"a": (0.9, 0.5), "b": (0.7, 0.9)}
    for file in small.rglob("*.png"):
        file.write_bytes(file.read_bytes() + b"another file")
    models = {
        name: {
            "precomputed": {
                "shapes": write_answers(f"{name}.npz", planted, first_right(large))["precomputed"],
                "small": write_answers(f"small-{name}.npz", small, first_right(little, 300))["precomputed"],
            }
        }
        for name, (large, little) in shares.items()
    }
    datasets, evaluations = (
        {"small": {"kind": "lists", "root": "small"}},
        {n: {"dataset": n} for n in ("shapes", "small")},
    )
    found = findings_of(write_config(planted, models=models, datasets=datasets, evaluations=evaluations))
    assert [(row["evaluation"], row["model"]) for row in found["ranking"][:3]] == [
        (None, "b"),
        (None, "a"),
        ("shapes", "a"),
    ]
    assert column(found["ranking"][:2], "score") == pytest.approx([0.8, 0.7])
    errors = [np.sqrt(gap * (1 - gap) / count) / 2 for gap, count in ((0.2, IMAGES), (0.4, 300))]
    assert found["pairs"][0]["half_width"] == pytest.approx(1.96 * np.hypot(*errors), rel=0.03)
    assert ranks(found, None) == [("b", 1, 1), ("a", 2, 2)]


def test_among_many_models_the_best_ones_pairs_are_tested_and_ranks_only_widen(planted, monkeypatch):
    monkeypatch.setattr(ranking, "MOST_PAIRS", 3)
    found = findings_of(write_config(planted, models=fixed(planted, **SHARES)))
    assert ranks(found) == [("a", 1, 1), ("b", 2, 4), ("c", 2, 4), ("d", 2, 4)]
    assert column(found["pairs"], "comparisons") == [6] * 3


def test_a_floor_does_not_widen_the_answers_intervals(planted):
    for extra in ({}, {"verdict": {"baseline": "c"}}):
        models = fixed(planted, **SHARES)
        without, beside = (
            findings_of(write_config(planted, models=own, **extra)) for own in (models, models | {"p": floor(2)})
        )
        assert beside["comparisons"][:6] == without["comparisons"]
        assert asked(beside) == dict.fromkeys([("a", "c"), ("d", "c"), ("b", "c")], 3 if extra else 6)
        assert beside["comparisons"][6]["verdict"]


def test_a_floor_is_the_answer_where_it_is_the_only_rival(planted):
    for extra in ({}, {"verdict": {"baseline": "a"}}):
        found = findings_of(write_config(planted, models=fixed(planted, a=0.5) | {"p": floor(2)}, **extra))
        assert asked(found) == {("p", "a"): 1}


def test_named_pairs_are_the_whole_family_and_the_baseline_keeps_its_rows(planted):
    verdict = {"baseline": "b", "pairs": [["a", "c"], ["b", "d"]], "margin": 3}
    found = findings_of(write_config(planted, models=fixed(planted, **SHARES), verdict=verdict))
    assert asked(found) == {("a", "c"): 2, ("b", "d"): 2}
    assert {(row["model"], row["baseline"]): row["difference"] for row in found["comparisons"]} == pytest.approx(
        {("c", "b"): -0.15, ("a", "b"): 0.15, ("a", "c"): 0.3, ("b", "d"): 0.155}
    )
    assert found["pairs"][-1]["verdict"] == "same"
    assert set(column(found["explanations"], "baseline")) == {"b", None}


def test_the_means_in_distribution_do_not_widen_those_out_of_it(shapes):
    models = {name: {"pretrain": {"steps": 1}, "probe": {"C": C}} for name, C in (("a", 1), ("b", 2), ("c", 3))}
    found = findings_of(write_config(shapes, models=models | {"p": floor(2)}))
    families = {(row["model"], row["scope"]): row["comparisons"] for row in found["comparisons"]}
    assert [families[key] for key in [("b", "mean OOD"), ("b", "mean ID"), ("p", "mean OOD"), ("b", "cell")]] == [
        2,
        4,
        4,
        12,
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("verdict.baseline=stanard", 'verdict.baseline: no model "stanard"; did you mean "standard"'),
        ("verdict.pairs=[[masked, masked]]", "compared with itself"),
        ("verdict.pairs=[[masked, standard], [standard, masked]]", "compared twice"),
        ("verdict.pairs=[masked, standard]", "verdict.pairs"),
        ("verdict.pairs=[[swept, standard]]", r'swept is a sweep; name one of "swept\(image_size=2\)"'),
        ("verdict.margin=-1", "verdict.margin"),
        ("verdict.refits=1", "one refit has no spread"),
        ("margin=2", 'did you mean "verdict.margin"'),
        ("seeds=5", 'expected "auto" or a list'),
        ("seeds=[0, x]", "seeds.1: input should be a valid integer"),
        ("models.other={weights: net-{seed}}", "put quotes around a name with"),
        ("first_seed=3", "first_seed is for seeds: auto"),
    ],
)
def test_a_faulty_question_is_refused_by_name(change, message):
    config = write_config("data")
    with pytest.raises(anchorprobe.UserError, match=message):
        load_experiment(config, ["models.swept={weights: pixels, sweep: {image_size: [2, 4]}}", change])


def test_the_files_and_the_frames_agree(planted, blank_figures):
    results = anchorprobe.results(anchorprobe.run(write_config(planted, models=seeded(planted, a=[0.5], b=[0.7]))))
    for name in ("ranking", "pairs", "comparisons"):
        pd.testing.assert_frame_equal(
            getattr(results, name), pd.read_csv(Path("out", f"{name}.csv")), check_dtype=False, check_column_type=False
        )


def test_a_model_does_not_lead_by_having_seen_the_hard_images(planted, monkeypatch):
    def images_seen(self, arm, evaluation, source, images):
        return (images.ids.argsort().argsort() >= 500) & (arm.name == "a")

    monkeypatch.setattr(Leaks, "images_seen", images_seen)
    found = findings_of(write_config(planted, models=fixed(planted, a=0.7, b=0.8)))
    assert column(found["ranking"], "score") == pytest.approx([0.8, 0.84])
    assert ranks(found) == [("b", 1, 1), ("a", 2, 2)] and column(found["pairs"], "verdict") == ["worse"]
