"""`seeds: auto`, and seeds that were trained elsewhere."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import anchorprobe
from anchorprobe.steps.probing import Probing
from tests.making import column, findings_of, mentions, results, write_checkpoint, write_config, write_shapes
from tests.planted import fixed, seeded

pytestmark = pytest.mark.usefixtures("blank_figures")

WOBBLE = np.array([1, -1] * 6)
ARMS = {
    "base": [0.5] * 12,
    "clear": 0.8 + 0.005 * WOBBLE,
    "late": 0.66 + 0.07 * WOBBLE,
    "never": 0.51 + 0.2 * WOBBLE,
}


def seeds_of(output="out"):
    found = {}
    for row in results(output):
        found.setdefault(row["model"], []).append(int(row["seed"]))
    return {model: sorted(set(seeds)) for model, seeds in found.items()}


def fail_at(monkeypatch, name):
    work = Probing.run
    monkeypatch.setattr(Probing, "run", lambda step: 1 / 0 if str(step.runs[0]) == name else work(step))


def counts(output="out"):
    return {model: len(seeds) for model, seeds in seeds_of(output).items()}


def test_each_arm_stops_when_it_is_decided_and_each_look_takes_a_third_of_the_risk(planted, cli):
    config = write_config(planted, models=seeded(planted, **ARMS), seeds="auto")
    assert "seeds: auto adds up to 28 runs" in cli("check", config).out
    assert "still undecided, so 9 runs with new seeds follow, of base, late, never" in cli("run", config).out
    assert counts() == {"base": 12, "clear": 5, "late": 8, "never": 12}
    rows = anchorprobe.results("out").comparisons.query("in_answer").set_index("model")
    assert rows["verdict"].to_dict() == {"clear": "better", "late": "better", "never": "undecided"}
    assert rows["seeds"].to_dict() == {"clear": 5, "late": 8, "never": 12}
    # Nine comparisons at one look have the risk of three at three looks.
    nine = {f"copy{n}": {"precomputed": "base-{seed}.npz"} for n in range(6)} | seeded(planted, **ARMS)
    by_hand = findings_of(
        write_config(planted, "hand.yaml", models=nine, seeds=[*range(8)], verdict={"baseline": "base"})
    )
    (late,) = (row for row in by_hand["comparisons"] if row["model"] == "late" and row["in_answer"])
    assert rows.loc["late", "corrected_half_width"] == pytest.approx(late["corrected_half_width"])
    assert "nothing was left to do" in cli("run", config).out
    assert "Nothing is left to do" in cli("check", config).out


def test_only_the_named_pairs_ask_for_seeds_and_fixed_weights_need_none(planted, cli):
    models = seeded(planted, **ARMS) | fixed(planted, frozen=0.5)
    cli("run", write_config(planted, models=models, seeds="auto", verdict={"pairs": [["never", "frozen"]]}))
    assert counts() == {"base": 5, "clear": 5, "late": 5, "never": 12, "frozen": 1}


def test_it_stops_where_more_seeds_could_not_decide(planted, cli):
    models = seeded(planted, a=[0.5] * 12, b=[0.5] * 12)
    for seed in range(12):  # As often right, but on other images.
        stored = dict(np.load(f"b-{seed}.npz"))
        stored["values"][9:] = np.roll(stored["values"][9:], 1, 1)
        stored["values"][9:309], stored["values"][309:] = stored["values"][9:309], np.roll(stored["values"][309:], 1, 1)
        np.savez(f"b-{seed}.npz", **stored)
    shown = cli("run", write_config(planted, models=models, seeds="auto")).out
    assert counts() == {"a": 5, "b": 5}
    assert "images in all (there are 600)" in shown


def test_it_goes_as_far_as_the_files_do_and_starts_at_the_first_seed(planted, cli):
    models = seeded(planted, base=[0.5] * 14, never=[0.3, 0.7] * 5 + [0.3])
    cli("run", write_config(planted, models=models, seeds="auto", first_seed=2))
    assert seeds_of() == {name: [*range(2, 10)] for name in models}


def test_a_failed_arm_keeps_no_other_from_its_seeds(planted, cli, monkeypatch):
    fail_at(monkeypatch, "never, seed 1")
    config = write_config(planted, models=seeded(planted, **ARMS), seeds="auto")
    assert "never, seed 1: " in cli("run", config, status=2).err
    assert counts() == {"base": 8, "clear": 5, "late": 8}


def test_a_stage_on_its_own_asks_for_the_next_round(planted, cli):
    config = write_config(planted, models=seeded(planted, **ARMS), seeds="auto")
    assert ["need more seeds" in cli("probe", config).out for _ in range(3)] == [True, True, False]
    cli("report", config)
    assert counts() == {"base": 12, "clear": 5, "late": 8, "never": 12}


def test_a_copy_of_a_seed_in_a_later_round_is_refused_too(planted, cli):
    config = write_config(planted, models=seeded(planted, **ARMS), seeds="auto")
    shutil.copy("never-0.npz", "never-8.npz")
    assert "seeds 0 and 8 are one model" in cli("run", config, status=2).err


@pytest.mark.parametrize("jobs", [1, 2])
def test_trainings_that_were_stopped_between_looks_end_as_unbroken_ones(cli, jobs):
    """Models that are hardly trained vary much from seed to seed."""
    models = {"a": {"pretrain": {"steps": 1}}, "b": {"pretrain": {"steps": 1, "backbone_args": {"embed_dim": 12}}}}
    evaluations = {"e": {"dataset": "shapes", "probe": {"kind": "none"}}}
    root = write_shapes(Path("data"), domains=["day"], train=4, test=100)
    config = write_config(root, models=models, evaluations=evaluations, seeds="auto", verdict={"margin": 0})
    cli("run", config, "--model=a")
    cli("run", config, "--model=b", "--seed=6")
    cli("run", config, f"--jobs={jobs}")
    assert counts()["a"] > 5
    cli("run", config, "output=unbroken", "checkpoint_dir=out/checkpoints", "--jobs=1")
    assert results(name="comparisons") == results("unbroken", "comparisons")
    assert "Cached features that these configs do not use" not in cli("cache", "prune", config).out


def test_each_seeds_weights_are_a_run_of_one_model(shapes, cli):
    for seed in (3, 4):
        write_checkpoint(f"net-{seed}", anchored=False, seed=seed)
    models = {"all": {"weights": "net-{seed}"}, "three": {"weights": "net-3"}, "four": {"weights": "net-4"}}
    cli("run", write_config(shapes, models=models, seeds=[3, 4]), "--jobs=2")
    losses = {(row["model"], row["seed"]): row["nll"] for row in results()}
    assert list(losses) == [("all", "3"), ("all", "4"), ("three", "0"), ("four", "0")]
    assert (losses["all", "3"], losses["all", "4"]) == (losses["three", "0"], losses["four", "0"])
    assert losses["all", "3"] != losses["all", "4"]
    assert set(column(results(name="comparisons"), "holds_for")) == {"new seeds"}
    assert "net-5" in cli("run", "study.yaml", "seeds=[3, 5]", status=2).err
    shutil.copytree("net-3", "net-5")
    assert "seeds 3 and 5 are one model" in cli("run", "study.yaml", "seeds=[3, 5]", status=2).err
    write_checkpoint("net-6", anchored=True)
    assert "seeds 3 and 6 differ in anchored" in cli("run", "study.yaml", "seeds=[3, 6]", status=2).err


def test_what_any_seed_from_elsewhere_has_seen_is_a_leak(shapes, cli):
    for seed, domain in enumerate(("day", "night")):
        recipe = {"steps": 1, "domains": [domain]}
        cli("pretrain", write_config(shapes, models={"m": {"pretrain": recipe}}, output=domain, evaluations={}))
        shutil.copytree(next(Path(domain).glob("checkpoints/*-seed0-*")), f"net-{seed}")
    evaluations = {"e": {"dataset": "shapes", "sources": ["day"], "probe": {"C": 1}}}
    found = findings_of(
        write_config(shapes, models={"m": {"weights": "net-{seed}"}}, seeds=[0, 1], evaluations=evaluations)
    )
    assert found["ranking"][0]["target_seen"] and mentions(found["warnings"], "the OOD target night")


def test_one_file_of_features_is_not_two_seeds_and_a_missing_one_is_named(planted, cli):
    config = write_config(planted, models=seeded(planted, a=[0.5]), seeds=[0, 1])
    assert "a-1.npz" in cli("run", config, status=2).err
    shutil.copy("a-0.npz", "a-1.npz")
    assert "seeds 0 and 1 are one model" in cli("run", config, status=2).err


def test_compare_takes_the_seeds_that_have_files(planted, cli):
    seeded(planted, a=[0.5] * 3, b=[0.8] * 4)
    Path("a-01.npz").touch()
    cli("compare", planted, "A=a-{seed}.npz", "B=b-{seed}.npz", "--output=out")
    assert seeds_of() == {"A": [0, 1, 2], "B": [0, 1, 2]}
    assert "c-{seed}.npz has none" in cli("compare", planted, "a-{seed}.npz", "c-{seed}.npz", status=2).err


def test_adding_seeds_by_hand_is_warned_of_for_good_and_fresh_seeds_are_not(planted):
    config = write_config(planted, models=seeded(planted, a=[0.5] * 17, b=[0.9] * 17))

    def is_warned(*overrides, at="3"):
        return mentions(anchorprobe.results(anchorprobe.run(config, overrides)).warnings, f"before, at {at} seeds")

    assert not is_warned("seeds=[0]") and not is_warned("seeds=[0, 1, 2]", at="1")
    assert is_warned("seeds=[0, 1, 2, 3]")
    assert is_warned("seeds=[0, 1, 2, 3]", "note=again")
    assert is_warned("seeds=auto", at="3 and 4")
    assert not is_warned("seeds=auto", "first_seed=5", at="")
    assert not anchorprobe.results("out").warnings


def test_a_failure_between_two_looks_does_not_hide_the_first(planted, cli, monkeypatch):
    config = write_config(planted, models=seeded(planted, a=[0.5] * 6, b=[0.9] * 6), seeds=[0, 1, 2])
    cli("run", config)
    with monkeypatch.context() as patch:
        fail_at(patch, "a, seed 4")
        assert "removed" not in cli("run", config, "seeds=[0, 1, 2, 3, 4, 5]", status=2).out
    assert "before, at 3 seeds" in cli("run", config, "seeds=[0, 1, 2, 3, 4, 5]").out
