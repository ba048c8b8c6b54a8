"""The plan is what `check` prints and `run` does, and it holds only what something missing needs."""

import re
import shutil
from pathlib import Path

import pytest

from anchorprobe.steps.plan import make_plan
from anchorprobe.study.probes import probes_of
from anchorprobe_core.backbones.importers import hub
from anchorprobe_core.errors import UserError
from tests.making import FIXED, evaluate, results, study_of, write_checkpoint, write_config, write_shapes

pytestmark = pytest.mark.usefixtures("blank_figures")

STAGE_OF = {"imported": "import", "pretrained": "pretrain", "extracted": "extract", "probed": "probe"}
MODELS = {
    "standard": {"pretrain": {}},
    "masked": {"pretrain": {"anchoring": {}}, "sweep": {"features.references.count": [2, 3]}},
    "warm": {"pretrain": {"init": "plain", "anchoring": {}}},
    "plain": {"weights": "plain", "sweep": {"features.references.count": [2, 3]}},
    "banked": {"weights": "model", "features": {"references": {"bank": {"dataset": "shapes", "size": 8}}}},
}
EVALUATIONS = {
    "full": {"dataset": "shapes", "sources": ["day"], "probe": {"C": 1}},
    "few": {"dataset": "shapes", "targets": ["night"], "probe": {"C": 1, "kind": "anchored", "shots": 2, "draws": 2}},
}


def listed(shown):
    """The rows of the table that `check` prints, as (stage, subject, the rest)."""
    rows = (re.split(r" {3,}", line.strip()) for line in shown.partition("Work left")[2].splitlines())
    return [(row[1], row[2], " ".join(row[3:])) for row in rows if row[0].isdigit()]


def performed(shown):
    lines = [line.partition(" ") for line in shown.splitlines()]
    units = [(STAGE_OF[verb], subject) for verb, _, subject in lines if verb in STAGE_OF]
    return units + [("report", "all runs")] * ("wrote out/report.html" in shown)


def total(units, name):
    return sum(int(count.replace(",", "")) for *_, work in units for count in re.findall(rf"{name}: ([\d,]+)", work))


def files():
    """All that is on disk, but for the memory of hashes."""
    found = (path for path in Path().rglob("*") if path.is_file() and "hashes" not in path.parts)
    return {path: path.stat().st_mtime_ns for path in found}


def remove(pattern):
    (path, *_) = sorted(Path("out").glob(pattern))
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def test_check_lists_exactly_the_units_that_run_performs(shapes, cli, forward_rows):
    write_checkpoint("model"), write_checkpoint("plain", anchored=False)
    config = write_config(shapes, models=MODELS, evaluations=EVALUATIONS, pretrain={"steps": 2})

    def stages_left(*overrides):
        before = files()
        units = listed(cli("check", config, *overrides).out)
        assert files() == before
        forward_rows.clear()
        assert performed(cli("run", config, *overrides).out) == [(stage, subject) for stage, subject, _ in units]
        new = [path.name.partition("-")[0] for path in files().keys() - before.keys()]
        assert total(units, "forward passes") == sum(rows for rows in forward_rows if rows > 1)  # One row is a trial.
        assert (total(units, "heads"), total(units, "scorings")) == (new.count("head"), new.count("target"))
        assert new.count("model.safetensors") == sum(stage in ("import", "pretrain") for stage, *_ in units)
        return [stage for stage, *_ in units]

    assert stages_left() == ["import"] * 3 + ["pretrain"] * 3 + ["extract"] * 5 + ["probe"] * 5 + ["report"]
    assert stages_left() == []
    remove("probes/*/target-*"), remove("probes/*/head-1*")
    assert set(stages_left()) == {"probe", "report"}
    remove("cache/features")
    changes = ["evaluations.few.targets=[night, day]", "seeds=[0, 1]"]
    assert stages_left(*changes) == ["pretrain"] * 3 + ["extract"] * 8 + ["probe"] * 8 + ["report"]


def test_each_unit_comes_after_those_that_it_needs(shapes):
    write_checkpoint("plain", anchored=False)
    models = {"warm": {"pretrain": {"init": "plain"}}, "m": {"weights": "plain"}}
    study = study_of(write_config(shapes, models=models))
    plan = make_plan(study, study.runs())
    assert [(unit.stage, unit.subject, [plan.index(other) for other in unit.after]) for unit in plan] == [
        ("import", "plain for warm", []),
        ("import", "plain for m", []),
        ("pretrain", "warm, seed 0", [0]),
        ("extract", "warm, seed 0", [2]),
        ("extract", "m", [1]),
        ("probe", "warm, seed 0", [3]),
        ("probe", "m", [4]),
        ("report", "all runs", [5, 6]),
    ]
    assert [unit.subject for unit in make_plan(study, study.runs(), ["pretrain"])] == ["plain for warm", "warm, seed 0"]


def test_with_predictions_done_a_deleted_cache_extracts_nothing(shapes, cli, forward_rows):
    write_checkpoint("model")
    cli("run", config := write_config(shapes, models=FIXED | {"trained": {"pretrain": {"anchoring": {}}}}))
    before = results()
    remove("cache"), remove("results.csv")
    forward_rows.clear()
    assert performed(cli("run", config).out) == [("report", "all runs")]
    assert not forward_rows
    assert results() == before
    cli("extract", config)  # Here the features themselves are asked for.
    assert sum(rows for rows in forward_rows if rows > 1) == 2 * 4 * 108


def test_a_new_target_of_a_fitted_head_extracts_that_target_alone(shapes, cli, forward_rows):
    evaluate(cli, shapes, {"sources": ["day"], "targets": ["day"]})
    remove("cache")
    forward_rows.clear()
    evaluate(cli, shapes, {"sources": ["day"]})
    assert sum(rows for rows in forward_rows if rows > 1) == 4 * 18
    assert [row["target"] for row in results()] == ["day", "night"]


def test_work_that_a_shared_cache_holds_is_found_done(shapes, cli):
    evaluate(cli, shapes, {}, cache_dir="shared", output="first")
    assert "extract m: found done" in evaluate(cli, shapes, {}, cache_dir="shared")


def test_equal_weights_under_two_names_are_one_piece_of_work(shapes, cli):
    cli("pretrain", config := write_config(shapes, seeds=[3], models={"trained": {"pretrain": {}}}))
    (folder,) = Path("out/checkpoints").glob("standard-*")
    cli("import", config, again := f"models.again={{weights: {folder}}}")
    expected = [("extract", "trained, again, seed 3"), ("probe", "trained, again, seed 3"), ("report", "all runs")]
    assert [(stage, subject) for stage, subject, _ in listed(cli("check", config, again).out)] == expected
    assert performed(cli("run", config, again).out) == expected


def test_looking_up_neither_downloads_nor_writes(shapes, cli, monkeypatch):
    def refuse(*_, **__):
        pytest.fail("something was fetched")

    for name in ("hf_hub_download", "from_timm.download", "from_torchvision.download"):
        monkeypatch.setattr(f"{hub.__name__}.{name}", refuse)
    models = {
        "hub": {"weights": "facebook/dinov2-small"},
        "timm": {"weights": "resnet18.a1_in1k"},
        "torchvision": {"weights": "torchvision:vit_b_16"},
        "warm": {"pretrain": {"init": "facebook/dinov2-small"}},
    }
    study = study_of(config := write_config(shapes, models=models))
    before, shown = files(), cli("check", config).out
    assert [stage for stage, *_ in listed(shown)].count("import") == 4
    assert "need a download: hub, timm, torchvision, warm" in shown
    cli("cache", "prune", config)
    for run in study.runs():
        with pytest.raises(UserError, match=r"it is not (imported|pretrained) yet"):
            probes_of(run)
    assert files() == before


def test_a_named_bank_is_kept_by_the_work_that_uses_it_and_not_by_a_look(shapes, cli):
    write_checkpoint("model")
    config = write_config(shapes, models={"banked": MODELS["banked"]})
    assert performed(cli("import", config).out) == [("import", "model for banked")]
    cli("check", config)
    assert not Path("out/banks").exists()
    cli("extract", config)
    assert len(list(Path("out/banks").iterdir())) == 1
    remove("banks")
    assert performed(cli("run", config).out) == [("probe", "banked"), ("report", "all runs")]
    assert len(list(Path("out/banks").iterdir())) == 1


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("models.m.weights=resnet18.a1_in1kk", 'did you mean "resnet18.a1_in1k"?'),
        ("models.m.weights=torchvision:vit_b16", 'did you mean "vit_b_16"?'),
        ("models.m.weights=lost.pth", 'no file "lost.pth"'),
        ("features.references.count=13", "bank of 12 images"),
        ("evaluations.shapes={dataset: shapes, sources: [day], probe: {kind: none}}", "set classes_from"),
    ],
)
def test_check_finds_the_faults_of_weights_without_importing_them(shapes, cli, override, message):
    write_checkpoint("model")
    assert message in cli("check", write_config(shapes, models=FIXED), override, status=2).err
    assert not Path("out/checkpoints").exists()


def test_the_report_is_out_of_date_when_anything_in_it_would_change(cli):
    root = write_shapes(Path("data"))
    write_checkpoint("model")
    models = {"a": {"weights": "model"}, "b": {"pretrain": {"steps": 1}}}
    cli("run", config := write_config(root, models=models, evaluations={"e": {"dataset": "shapes"}}))

    def left(*overrides):
        study = study_of(config, *overrides)
        return [unit.stage for unit in make_plan(study, study.runs())]

    assert left() == []
    assert left("note=new") == ["report"]
    assert left("evaluations.e.sources=[night]") == ["report"]
    assert left("models={b: {pretrain: {steps: 1}}, a: {weights: model}}") == ["report"]  # Another baseline.
    (root / "night_val.txt").write_text("night/train/blob/test_00.png 0")  # Only a warning tells of this.
    assert left() == ["report"]
    (root / "night_val.txt").unlink()
    assert left() == []
    remove("tables/*.tex")
    assert left() == ["report"]
    Path("out/results.json").write_text("{")
    assert left() == ["report"]
