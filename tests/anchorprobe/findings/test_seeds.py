"""What counts as a seed."""

from pathlib import Path

import numpy as np
import pytest

from tests.making import (
    FIXED,
    evaluate,
    results,
)

pytestmark = pytest.mark.usefixtures("blank_figures")


def test_one_seed_has_no_spread_and_three_banks_are_one_seed(shapes, cli):
    models = {"m": {"pretrain": {"anchoring": {}}, "sweep": {"features.references.seed": [0, 1, 2]}}}
    shown = evaluate(cli, shapes, {}, models=models)
    assert len(list(Path("out/checkpoints").glob("[!.]*"))) == 1
    assert {(row["seeds"], row["accuracy_sd"]) for row in results(name="summary")} == {("1", "")}
    assert {row["seeds"] for row in results(name="comparisons")} == {"1"}
    assert "sd over seeds" not in shown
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
    assert [compared[scope]["comparisons"] for scope in ("mean OOD", "cell")] == ["1", "4"]
