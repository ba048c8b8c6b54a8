"""Landscapes against a plain loop over moved weights, and inference times against a clock that we hold."""

import copy
import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

from anchorprobe.findings.landscapes import landscape_warnings, width_of
from anchorprobe.report import canvas
from anchorprobe.running.division import divide
from anchorprobe.steps import measuring_passes
from anchorprobe.steps.plan import make_plan
from anchorprobe_core.backbones import build
from anchorprobe_core.backbones.plane import Plane, direction
from anchorprobe_core.errors import UserError
from feature_cache.bank import Bank
from tests.making import SWIN, floor, mentions, results, study_of, write_checkpoint, write_config, write_faint

RESNET = {"backbone": "wrn_10_1", "backbone_args": None}
OWN = {"dataset": "shapes", "sources": ["day"], "probe": {"kind": "none"}}


def configured(models=None, evaluation=(), **changes):
    root = Path("data") if Path("data").exists() else write_faint("data", ("day", "dusk", "night"), each=7)
    usual = {"standard": {"pretrain": {}}, "masked": {"pretrain": {"anchoring": {}, **RESNET}}}
    return write_config(
        root,
        datasets={"shapes": {"kind": "folders"}},
        models=models or usual,
        pretrain={"steps": 12, "learning_rate": 0.01},
        features={"batch_size": 8, "references": {"count": 2}},
        evaluations={"e": OWN | {"landscape": {"points": 3}} | dict(evaluation)},
        **changes,
    )


def document():
    return json.loads(Path("out/results.json").read_text())


@torch.no_grad()
def plain_landscape(study, run, domains, allowed=slice(None)):
    request = run.request("e")
    centre, fed = build.load_model(request.checkpoint).net, request.card.preprocessing
    normalise, grid = build.Normalise(fed), np.zeros((3, 3))
    for row, column, domain in product(range(3), range(3), domains):
        net, images = copy.deepcopy(centre), study.data.manifest("shapes").part(domain, "test")
        for name, weight in net.named_parameters():
            if name.endswith(("weight", "pos_embed")) and weight.ndim > 1:
                first, second = (direction(name, weight, [0, run.seed, axis]) for axis in (0, 1))
                weight += (column - 1) * first + (row - 1) * second
        x = normalise(torch.from_numpy(fed.pixels(images, range(len(images)))))
        inputs = [x]
        if request.references:
            bank = Bank(request.references, request.settings.references, None)
            references = normalise(torch.from_numpy(bank.pixels[bank.shared]))
            inputs = [torch.cat([reference.expand_as(x), x - reference], 1) for reference in references]
        logits = sum(map(net, inputs))[:, allowed]
        grid[row, column] += np.mean(logits.argmax(1).numpy() == images.labels(request.card.classes)) / len(domains)
    return grid


def test_a_landscape_is_that_of_a_plain_loop_and_its_centre_is_the_reported_accuracy(cli, monkeypatch):
    drawings = []
    monkeypatch.setattr(canvas, "render", lambda draw: {"svg": b"", "pdf": str(drawings.append(draw) or len(drawings))})
    cli("run", config := configured(seeds=[0, 1]), "--jobs", 1)
    study, found = study_of(config), document()
    assert len(found["landscapes"]) == 8
    for row in found["landscapes"]:
        domains = ["day"] if row["setting"] == "ID" else ["dusk", "night"]
        expected = plain_landscape(study, study.run(row["model"], row["seed"]), domains)
        np.testing.assert_allclose(row["accuracy"], expected, atol=1e-12)
        own = [cell for cell in found["cells"] if all(cell[key] == row[key] for key in ("model", "seed", "setting"))]
        assert row["centre"] == pytest.approx(np.mean([cell["accuracy"] for cell in own]), abs=1e-12)
    assert len({np.round(value, 6) for row in found["landscapes"] for value in np.ravel(row["accuracy"])}) > 8
    assert [float(row["width"]) for row in results(name="widths")] == [row["width"] for row in found["landscapes"]]
    assert not mentions(found["warnings"], "centre")

    figure = drawings[int(Path("out/figures/e.landscape-ood.pdf").read_text()) - 1]()
    maps = [panel.images[0] for panel in figure.axes[:2]]
    assert maps[0].get_clim() == maps[1].get_clim()
    for model, drawn in zip(("standard", "masked"), maps, strict=True):
        seeds = [row["accuracy"] for row in found["landscapes"] if (row["model"], row["setting"]) == (model, "OOD")]
        np.testing.assert_allclose(drawn.get_array(), 100 * np.mean(seeds, 0))
    assert "mean OOD | standard" in Path("out/tables/e.landscape.md").read_text()


def test_a_restricted_target_stays_restricted_in_every_batch(cli, blank_figures):
    write_faint("data", ("day",), each=7)
    write_faint("two", ("night",), ("ant", "bee"), each=9)
    Path("two/night").rename("data/night")
    cli("run", config := configured({"m": {"pretrain": {}}}, {"targets": ["night"], "restrict_classes": ["night"]}))
    study, (row,) = study_of(config), document()["landscapes"]
    np.testing.assert_allclose(row["accuracy"], plain_landscape(study, study.run("m", 0), ["night"], slice(2)))
    assert row["chance"] == 1 / 2
    assert not np.allclose(row["accuracy"], plain_landscape(study, study.run("m", 0), ["night"]))


def test_check_counts_the_passes_and_a_stopped_landscape_goes_on_from_its_last_batch(
    cli, blank_figures, forward_rows, monkeypatch
):
    config = configured({"m": {"pretrain": {"anchoring": {}}}, "floor": floor(4) | {"probe": {"kind": "linear"}}})
    checked = cli("check", config).out
    assert mentions(checked.splitlines(), "measure", "m, seed 0", f"forward passes: {63 * 9 * 2:,}")
    assert "there is no landscape of floor" in checked
    for stage in ("pretrain", "extract", "probe"):
        cli(stage, config, "--jobs", 1)
    assert "anchorprobe measure" in cli("report", config, status=2).err
    move, moves = Plane.move_to, iter(range(9 * 4 + 5))
    with monkeypatch.context() as patch:
        patch.setattr(Plane, "move_to", lambda *arguments: (next(moves), move(*arguments)))
        cli("measure", config, status=2)
    assert f"forward passes: {(63 - 21 - 8) * 18}" in cli("check", config).out
    forward_rows.clear()
    cli("measure", config, "features.batch_size=5")
    assert sum(forward_rows) == 1 + (63 - 21 - 8) * 18  # One is for the estimate.
    cli("run", config)
    resumed, (first, *_) = document()["landscapes"], sorted(Path("out/probes").glob("*/landscape-*"))
    assert "nothing was left to do" in cli("run", config).out
    first.write_text(first.read_text().replace('"images": 21', '"images": 20'))
    assert "is damaged, and is made again" in cli("run", config).out
    assert document()["landscapes"] == resumed
    study = study_of(config)
    np.testing.assert_allclose(resumed[1]["accuracy"], plain_landscape(study, study.run("m", 0), ["dusk", "night"]))
    cli("run", config, "evaluations.e.landscape.seed=1")
    assert document()["landscapes"] != resumed


def test_directions_are_filter_normalised_and_leave_vectors_alone():
    net = write_checkpoint("model", architecture=SWIN)[1]
    before, plane, moves = copy.deepcopy(net.state_dict()), Plane(net, [0, 0]), []
    for place in ((1, 0), (0, 1)):
        plane.move_to(*place)
        moves.append({name: weight - before[name] for name, weight in net.state_dict().items()})
    for move, (name, weight) in product(moves, before.items()):
        if name.endswith("weight") and weight.ndim > 1 and len(weight) > 1:
            torch.testing.assert_close(move[name].flatten(1).norm(dim=1), weight.flatten(1).norm(dim=1))
        else:
            assert not move[name].any(), name
    first, second = (torch.cat([step.flatten() for step in move.values()]) for move in moves)
    assert abs(torch.cosine_similarity(first, second, 0)) < 0.1
    plane.move_to(0, 0)
    torch.testing.assert_close(net.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize(("across", "up"), [(0.3, 0.3), (0.5, 0.5), (0.9, 0.3)])
def test_the_width_on_the_default_grid_is_a_bells_at_three_quarters_of_its_height(across, up):
    x, y = np.meshgrid(*[np.linspace(-1, 1, 11)] * 2)
    bell = 0.5 + 0.4 * np.exp(-((x / across) ** 2 + (y / up) ** 2) / 2)
    bell[0, 0] = 0.9  # Another optimum.
    expected = 2 * np.sqrt(2 * np.log(4 / 3) * across * up)
    assert width_of(bell, 0.5) == {"width": pytest.approx(expected, rel=0.02), "at_edge": False}
    assert width_of(np.full((3, 3), 0.1), 0.5) == {"width": pytest.approx(4 / np.pi**0.5), "at_edge": True}


def test_a_centre_off_the_reported_accuracy_and_too_coarse_a_grid_are_warned_of():
    names = {"evaluation": "e", "model": "m", "seed": 0, "setting": "OOD"}
    cells = [names | {"accuracy": 0.5}, names | {"accuracy": 0.7}]
    sound = names | {"centre": 0.6, "width": 0.41, "accuracy": np.zeros((11, 11))}
    assert list(landscape_warnings([sound], cells)) == []
    assert mentions(landscape_warnings([sound | {"centre": 0.61}], cells), "m, seed 0", "61.00%", "60.00%")
    assert mentions(landscape_warnings([sound | {"width": 0.39}], cells), "of m ", "raise landscape.points")


@pytest.mark.parametrize(
    ("evaluation", "message"),
    [
        ({"probe": {}}, r"evaluations.e.landscape: .* probe: \{kind: none\}"),
        ({"landscape": {"points": 10}}, "landscape.points: expected an odd number"),
        ({"landscape": {"points": 1001}}, "less than or equal to 101"),
    ],
)
def test_a_landscape_that_cannot_be_is_refused(evaluation, message):
    with pytest.raises(UserError, match=message):
        study_of(configured(evaluation=evaluation))


def test_each_arm_is_timed_on_all_of_its_own_passes_with_the_machine_to_itself(cli, forward_rows, monkeypatch):
    """The clock here is the number of rows that have gone through a model."""
    monkeypatch.setattr(measuring_passes.time, "perf_counter", lambda: sum(forward_rows) / 1000)
    models = {
        "standard": {"pretrain": {}},
        "masked": {"pretrain": {"anchoring": {}}, "sweep": {"features.references.count": [1, 3]}},
    }
    config = configured(models, {"landscape": None, "inference_time": True, "probe": {"kind": "anchored", "C": 1}})
    plan = make_plan(study := study_of(config), study.runs())
    assert {unit.stage for unit in set(plan) - divide(study.runs(), plan, None, 2).shares.keys()} == {
        "measure",
        "report",
    }
    cli("run", config, "--jobs", 1)
    rows = results(name="inference")
    assert [(float(row["milliseconds"]), row["batch"]) for row in rows] == [(pytest.approx(k), "8") for k in (1, 1, 3)]
    assert "On the CPU, with 1 thread." in Path("out/report.html").read_text()
    assert "| masked(count=3) | 3 | 8 | 3 | 3 to 3 |" in Path("out/tables/e.inference.md").read_text()
    assert Path("out/figures/e.inference.pdf").read_bytes().startswith(b"%PDF")
    assert "nothing was left to do" in cli("run", config).out


def test_a_compiled_model_is_not_timed_on_padding(cli, forward_rows, monkeypatch):
    monkeypatch.setattr(measuring_passes.time, "perf_counter", lambda: sum(forward_rows) / 1000)
    monkeypatch.setattr(torch, "compile", lambda model, **_: model)
    config = configured({"m": {"pretrain": {}}}, {"landscape": None, "inference_time": True})
    for stage in ("pretrain", "measure"):
        cli(stage, config, "features.batch_size=64", "features.compile=true")
    (file,) = Path("out/timings").glob("inference-*")
    record = json.loads(file.read_text())
    assert (record["seconds"], record["images"], record["batch"]) == (pytest.approx(0.021), 21, 21)
