"""What a GPU changes by default: the precision of features, and how much decoding is shared."""

import json
import shutil
from pathlib import Path

import pytest

from anchorprobe.cluster.resources import Resources
from anchorprobe.commands.submit import submit
from anchorprobe.steps.keeping import keep_precision
from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.formats import write_document
from feature_cache.store import Store, stores_in
from tests.making import forget_accelerates_device, mentions, study_of, write_checkpoint, write_config

TWO = {"a": {"weights": "a"}, "b": {"weights": "b"}}


@pytest.fixture
def config(shapes, cuda):
    write_checkpoint("a", anchored=False), write_checkpoint("b", anchored=False, seed=1)
    if cuda.automatic_precision != "bf16":
        pytest.skip("needs bf16")
    forget_accelerates_device()  # These tests change between the GPU and the CPU.
    yield write_config(shapes, models=TWO, features={"workers": 0})
    forget_accelerates_device()


def precisions(output="out"):
    return [store.header()["key"]["precision"] for store in stores_in(Path(output, "cache"))]


@pytest.mark.parametrize(("first", "then", "precision"), [("0", "1", "bf16"), ("1", "0", "fp32")], ids=["gpu", "cpu"])
def test_all_arms_keep_the_precision_of_the_machine_that_began(config, cli, monkeypatch, first, then, precision):
    monkeypatch.setenv("ACCELERATE_USE_CPU", first)
    assert f"extraction in {precision}" in cli("extract", config, "--model=a").out
    monkeypatch.setenv("ACCELERATE_USE_CPU", then)
    forget_accelerates_device()
    monkeypatch.setattr("anchorprobe.study.study.precision_here", None)
    assert f"extraction in {precision}" in cli("run", config).out
    assert precisions() == [precision] * 2
    report = Path("out/results.json").read_text()
    assert [run["precision"] for run in json.loads(report)["provenance"]["runs"].values()] == [
        {"shapes": precision}
    ] * 2
    assert ("features are computed in bf16" in report) == (precision == "bf16")
    assert "Nothing is left" in cli("check", config).out


@pytest.mark.parametrize("named", ["features.precision=fp32", "models.a.features.precision=fp32"])
def test_a_named_precision_is_that_of_the_others_and_outlasts_its_line(config, cli, named):
    cli("extract", config, named)
    assert "nothing was left" in cli("extract", config).out
    assert precisions() == ["fp32"] * 2


def test_a_study_from_before_auto_keeps_fp32_and_its_advice_moves_it_on(config, cli):
    cli("extract", config, "features.precision=fp32")
    Path("out/precision.json").unlink()
    defaults = json.loads(Path("out/defaults.json").read_text())["defaults"]
    del defaults["features.precision"]
    write_document(Path("out/defaults.json"), "defaults", {"defaults": defaults})
    said = cli("probe", config).out
    assert mentions(said.splitlines(), 'features.precision stays "fp32"', '"auto"') and precisions() == ["fp32"] * 2
    cli("extract", config, "features.precision=auto")
    assert sorted(precisions()) == ["bf16", "bf16", "fp32", "fp32"]


def test_looking_and_pretraining_decide_nothing_but_found_features_do(config, cli, shapes):
    (
        cli("check", config),
        cli("import", config),
        cli("pretrain", write_config(shapes, "trained.yaml"), "--model=standard"),
    )
    assert not Path("out/precision.json").exists()
    cli("extract", config, "output=other"), shutil.copytree("other/cache", "out/cache", dirs_exist_ok=True)
    cli("probe", config)
    assert json.loads(Path("out/precision.json").read_text())["precision"] == "bf16"


def test_a_job_does_not_go_on_in_another_precision_than_one_that_came_first(config):
    study = study_of(config)
    assert study.precision == "bf16"
    write_document(Path("out/precision.json"), "precision", {"precision": "fp32"})
    with pytest.raises(UserError, match="has just begun this experiment's features in fp32"):
        keep_precision(study)


def test_arms_share_one_decoding_past_the_limit_of_a_cpu(config, cli, decoded, monkeypatch):
    monkeypatch.setattr("anchorprobe.study.study._PIXEL_GB_ON_A_CPU", 1e-6)
    cli("extract", config, "datasets.shapes.find_copies=false")
    assert len(decoded) == 108
    cli("extract", config, "datasets.shapes.find_copies=false", "output=limited", "pixel_cache_gb=1e-6")
    assert len(decoded) == 3 * 108


@pytest.mark.parametrize("written", [0, 2], ids=["first", "last"])
def test_a_shard_that_fails_to_be_written_beside_the_passes_fails_the_unit(config, cli, monkeypatch, written):
    add, count = Store.add, iter(range(99))

    def failing(*arguments):
        if next(count) == written:
            raise UserError("the disk is full")
        add(*arguments)

    monkeypatch.setattr(Store, "add", failing)
    assert "the disk is full" in cli("extract", config, "--model=a", "features.shard_size=36", status=2).err
    assert len(list(Path("out/cache/features").glob("*/shard-*"))) == written


def test_a_precision_that_is_tried_once_decides_nothing(config, cli):
    cli("extract", config, "--model=a", "features.precision=fp16"), cli("extract", config)
    assert sorted(precisions()) == ["bf16", "bf16", "fp16"]
    said = cli("check", config, "models.b.features.precision=fp32").out
    assert "chosen: a: features are computed in bf16" in said
    assert "in bf16 on any" not in cli("check", config, "evaluations.shapes.features.precision=fp32").out


def test_prune_does_not_guess_at_a_precision_whose_record_is_lost(config, cli, monkeypatch):
    cli("extract", config), cli("extract", config, "features.precision=fp32")
    monkeypatch.setenv("ACCELERATE_USE_CPU", "1")
    record = Path("out/precision.json").rename("record")
    cli("cache", "prune", config, "--yes")
    assert len(precisions()) == 4
    record.rename("out/precision.json"), cli("cache", "prune", config, "--yes")
    assert precisions() == ["bf16"] * 2


@pytest.mark.parametrize("is_found", [False, True])
def test_submit_leaves_the_precision_to_the_jobs_unless_its_plan_counts_on_stored_features(
    config, cli, monkeypatch, is_found
):
    pytest.importorskip("submitit")
    monkeypatch.setenv("ACCELERATE_USE_CPU", "1")
    monkeypatch.setattr("anchorprobe.cluster.submission.submit_plans", lambda *_: 0)
    if is_found:
        cli("extract", config, "--model=a", "output=other", "cache_dir=shared")
    submit(study_of(config, "cache_dir=shared"), Resources(None, None, 1, 1, None, 1, {}))
    monkeypatch.delenv("ACCELERATE_USE_CPU")
    assert study_of(config, "cache_dir=shared").precision == ("fp32" if is_found else "bf16")
