"""Parameters, FLOPs and speed, against counts by hand."""

import json
from pathlib import Path

import pytest
from torch import nn

import anchorprobe
from anchorprobe.steps import costing
from tests.making import floor, write_checkpoint, write_config

pytestmark = pytest.mark.usefixtures("blank_figures")

TOKENS, WIDTH = 17, 16
BLOCK = 2 * (12 * TOKENS * WIDTH**2 + 2 * TOKENS**2 * WIDTH)
"""Its linear layers, and the two products of its attention."""


def ranking_of(shapes, models):
    output = anchorprobe.run(write_config(shapes, models=models, report={"costs": True}))
    return anchorprobe.results(output).ranking.set_index("model")


def test_a_vits_attention_and_each_reference_count_and_its_classifier_does_not(shapes):
    _, net = write_checkpoint("plain", anchored=False)
    write_checkpoint("anchored")
    models = {"plain": {"weights": "plain"}, "three": {"weights": "anchored", "features": {"references": {"count": 3}}}}
    found, stem = ranking_of(shapes, models | {"floor": floor(2)}), 2 * 16 * 48 * WIDTH
    assert found.loc["plain", "flops"] == stem + 2 * BLOCK
    assert found.loc["three", "flops"] == 3 * (2 * stem + 2 * BLOCK)
    assert found.loc["plain", "parameters"] == sum(p.numel() for p in net.parameters()) - 3 * (WIDTH + 1)
    assert found.loc[["plain", "three"], "images_per_second"].min() > 0
    assert found.loc["floor", ["flops", "parameters", "images_per_second"]].isna().all()
    assert Path("out/figures/cost.pdf").exists()


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(16, 2, 64, batch_first=True)

    def forward(self, x):
        return self.layer(x.flatten(1, 2)).mean(1)


def test_torchs_own_transformer_is_counted_too():
    from tests.making import write_faint

    found = anchorprobe.compare(write_faint("data", ["day"]), {"own": Encoder().requires_grad_(False)}, image_size=16)
    assert found.ranking["flops"].tolist() == [2 * (12 * 48 * 16**2 + 2 * 48**2 * 16)]


def test_it_is_measured_once_but_all_again_when_a_model_is_added_on_other_hardware(shapes, monkeypatch):
    (
        write_checkpoint("plain", anchored=False),
        write_checkpoint("other", anchored=False, seed=1),
        write_checkpoint("anchored"),
    )
    measured, measure = [], costing._measure
    monkeypatch.setattr(
        costing, "_measure", lambda cost, here: (measured.append(cost.run.arm.name), measure(cost, here))
    )
    models = {name: {"weights": name} for name in ("plain", "other")}
    ranking_of(shapes, models)
    monkeypatch.setattr(costing, "hardware", lambda _: "another machine")
    ranking_of(shapes, models | {"floor": floor(2)})
    assert measured == ["plain"]
    ranking_of(shapes, models | {"anchored": {"weights": "anchored"}})
    assert measured == ["plain", "plain", "anchored"]
    assert {row["on"] for row in json.loads(Path("out/results.json").read_text())["costs"]} == {"another machine"}


def test_a_cost_that_cannot_be_measured_loses_no_result(shapes, monkeypatch, capsys):
    write_checkpoint("plain", anchored=False)
    monkeypatch.setattr(costing, "_flops", lambda _: 1 / 0)
    found = ranking_of(shapes, {"plain": {"weights": "plain"}})
    assert found["score"].notna().all() and found["flops"].isna().all()
    assert "the cost of plain could not be measured: division by zero" in capsys.readouterr().out
