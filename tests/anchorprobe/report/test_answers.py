"""What the report and the terminal lead with."""

import re
from pathlib import Path

import pytest

import anchorprobe
from anchorprobe.report.answers import answers, caveats
from anchorprobe.report.standings import leading, roughly, standing_table
from anchorprobe.report.units import Unit
from tests.making import findings_of, results, write_checkpoint, write_config, write_faint
from tests.planted import fixed, seeded

pytestmark = pytest.mark.usefixtures("blank_figures")

NUMBER = r"[\d.,]+"


def assert_answer(found, pattern):
    (answer,) = answers(found)
    assert re.fullmatch(NUMBER.join(map(re.escape, f"In distribution, {pattern}".split("#"))), answer), answer


@pytest.mark.parametrize(
    ("shares", "answer"),
    [
        ({"a": 0.8}, "a scores 80.0 ± #%."),
        ({"a": 0.6, "b": 0.8}, "b is best, at 80.0%. a is worse, by 20.0 ± # points."),
        (
            {"a": 0.63, "b": 0.8, "c": 0.74, "d": 0.7, "e": 0.7},
            "b is best, at 80.0%. Four models are worse, by 6 to 17 points.",
        ),
        ({"a": 0.8, "b": 0.8}, "a and b tie for best, at 80.0%: they are the same within 1 point."),
        (
            {"a": 0.79, "b": 0.8, "c": 0.5},
            "there is no clear winner: b leads at 80.0%, but a may be as good. Deciding it would take about # "
            "test images in all (there are 600), if the gap holds. c is worse, by 30.0 ± # points.",
        ),
    ],
)
def test_a_ranking_names_the_winner_or_the_tie(planted, shares, answer):
    assert_answer(findings_of(write_config(planted, models=fixed(planted, **shares))), answer)


STEADY, SHAKY = [0.5, 0.5, 0.5], [0.5, 0.6, 0.7]


@pytest.mark.parametrize(
    ("shares", "pairs", "answer"),
    [
        ({"b": [0.7] * 3}, [], "b is better than a by 20.0 ± # points (70.0% against 50.0%)."),
        ({"b": STEADY}, [], "b and a are the same within 1 point (50.0% against 50.0%)."),
        (
            {"b": SHAKY},
            [],
            "b against a is undecided, at +10.0 ± # points (60.0% against 50.0%). Deciding it would take about 7 "
            "seeds in all (there are 3), if the gap holds.",
        ),
        ({"b": [0.4] * 3, "c": [0.2] * 3}, [], "a is best, at 50.0%. b and c are worse, by 10 to 30 points."),
        (
            {"b": [0.6] * 3, "c": [0.8] * 3, "d": SHAKY},
            [],
            "c is better than a by 30.0 ± # points (80.0% against 50.0%). b is also better, by 10.0 ± # points. d is "
            "undecided. Deciding it would take about # seeds in all (there are 3), if the gap holds.",
        ),
        (
            {"b": [0.6] * 3, "c": [0.8] * 3},
            [["b", "c"], ["b", "a"]],
            "b is better than a by 10.0 ± # points (60.0% against 50.0%). b is worse than c by 20.0 ± # points (60.0% "
            "against 80.0%).",
        ),
        (
            {"b": [0.7] * 3, "c": [0.3] * 3, "d": [0.2] * 3, "e": STEADY},
            [["a", "b"], ["c", "a"], ["d", "a"], ["e", "a"]],
            "against a, c and d are worse, e is undecided; against b, a is worse.",
        ),
    ],
)
def test_with_seeds_the_answer_is_against_the_baseline_or_of_the_named_pairs(planted, shares, pairs, answer):
    config = write_config(
        planted, models=seeded(planted, a=STEADY, **shares), seeds=[0, 1, 2], verdict={"pairs": pairs}
    )
    assert_answer(anchorprobe.results(anchorprobe.run(config))._document, answer)


def test_the_table_is_sorted_shows_each_seed_and_chance_and_has_no_empty_column(planted):
    found = findings_of(write_config(planted, models=seeded(planted, a=STEADY, b=[1, 1, 0.99]), seeds=[0, 1, 2]))
    table = standing_table(found, *leading(found))
    assert table.header == ["model", "accuracy", "vs a", "verdict", "each seed"]
    assert [(row[0], row[-1]) for row in table.rows] == [
        ("b", "100.0, 100.0, 99.0"),
        ("a", "50.0, 50.0, 50.0"),
        ("chance", ""),
    ]
    assert table.rows[0][1].startswith("99.7 +0.3/−") and table.rows[2][1] == "33.3"
    assert [(row["low"] < row["accuracy"], row["high"]) for row in found["summary"][2:]] == [(True, 1)] * 2


@pytest.mark.parametrize(("value", "text"), [(0.5, "50.0 ± 2.0"), (1, "100.0 +0.0/−2.0"), (0.01, "1.0 +2.0/−1.0")])
def test_an_interval_is_cut_off_at_0_and_100(value, text):
    assert Unit().with_bounds(value, 0.02) == text


def test_costs_have_two_digits():
    assert list(map(roughly, [0.00123, 4, 10, 21.6, 100, 8640])) == ["0.0012", "4", "10", "22", "100", "8,600"]


def test_an_evaluation_with_another_winner_is_named(planted):
    models = fixed(planted, a=0.9, b=0.7) | {"c": {"weights": "pixels", "image_size": 1}}
    evaluations = {"one": {"dataset": "shapes"}, "two": {"dataset": "shapes", "probe": {"C": 1}}}
    found = findings_of(write_config(planted, models=models, evaluations=evaluations))
    assert answers(found)[0].startswith("Over the 2 evaluations, ") and answers(found)[2].startswith("On two, in dist")
    for row in found["ranking"][:3]:
        row["model"] = {"c": "b", "b": "c"}.get(row["model"], row["model"])
    assert re.match(r"On one, c is better than b, by 30\.0 ± ", caveats(found)[0])


def test_five_models_on_three_data_sets_take_forty_lines_and_no_order_changes_their_ranking(cli):
    models = [f"net{seed}" for seed in range(5)]
    for seed, name in enumerate(models):
        write_checkpoint(name, anchored=False, seed=seed)
    one, two, three = (write_faint(f"{seed}/set", ("day", "night")[: seed + 1], each=6, seed=seed) for seed in range(3))
    shown = cli("compare", one, *models, "--data", two, "--data", three, "--jobs=1", brief=True).out
    assert len(shown.splitlines()) <= 40
    assert "Over the 3 evaluations" in shown and "GFLOPs" in shown and "probed" not in shown
    output = Path("runs/0-set+1-set+2-set")
    before = anchorprobe.results(output).ranking.sort_values("evaluation", kind="stable", ignore_index=True)
    again = anchorprobe.compare([three, one, two], models[::-1], quiet=True)
    assert again.output == output
    assert again.ranking.sort_values("evaluation", kind="stable", ignore_index=True).equals(before)
    page = (output / "report.html").read_text()
    assert page.index('class="answer') < page.index("<table") < page.index("<img") < page.index("What could change")
    assert "<details open" not in page and page.count("<table", 0, page.index("<h2>Details")) == 1
    assert "top-5" not in page and "sd over seeds" not in page
    assert "given twice" in cli("compare", one, "pixels", "--data", one, status=2).err


def test_a_rerun_says_what_changed(planted, cli):
    config = write_config(planted, models=fixed(planted, a=0.8, b=0.6))
    assert "since the last" not in cli("run", config, brief=True).out
    write_config(planted, models=fixed(planted, a=0.8, b=0.9, c=0.5), verdict={"margin": 2})
    changes = [
        "models added: c",
        "settings changed: verdict.margin",
        "scores moved: b from 60.0 to 90.0% (ID)",
        "verdicts changed: a against b from better to worse",
    ]
    assert f"since the last report: {'; '.join(changes)}\n" in cli("run", config, brief=True).out
    cli("report", config)
    assert all(f"<li>{change}</li>" in Path("out/report.html").read_text() for change in changes)
    assert "no earlier mean or verdict has changed" in cli("run", config, "note=new").out
    assert results(name="ranking")[0]["model"] == "b"


def test_check_shows_folds_and_not_the_splits_that_they_pool(shapes, cli):
    config = write_config(
        shapes, models={"p": {"weights": "pixels"}}, evaluations={"e": {"dataset": "shapes", "folds": 3}}
    )
    pooled, split = r"\nday +3 folds +54 ", r"\nday +train +36 "
    shown = cli("check", config).out
    assert re.search(pooled, shown) and not re.search(split, shown)
    shown = cli("check", config, "evaluations.other={dataset: shapes}").out
    assert re.search(pooled, shown) and re.search(split, shown)


def test_a_floor_that_beats_the_baseline_is_in_the_answer(planted):
    models = fixed(planted, a=0.5, b=0.4, c=0.3) | {"floor": {"weights": "pixels", "image_size": 1}}
    (answer,) = answers(findings_of(write_config(planted, models=models, verdict={"baseline": "a"})))
    assert answer.startswith("In distribution, floor is better than a by ")


def test_a_rerun_says_when_the_winner_becomes_a_tie(planted, cli):
    cli("run", config := write_config(planted, models=fixed(planted, low=0.3, x=0.8, y=0.77)))
    assert "verdicts changed: y against x from worse to same" in cli("run", config, "verdict.margin=8").out
