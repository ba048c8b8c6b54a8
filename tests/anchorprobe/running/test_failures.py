"""A failed run is named, a bug keeps its traceback, and the other runs finish."""

import gc
import re
import sys
import traceback
import weakref
from pathlib import Path

import pytest

import anchorprobe
from anchorprobe_core.backbones.build import save_model
from anchorprobe_core.storage import formats
from feature_cache import extract
from pretrain.learner import Learner
from probe import tuning
from probe.tuning import softmax_head
from tests.making import (
    COMMAND,
    FIXED,
    evaluate,
    finish,
    results,
    run_at_start_of_processes,
    start,
    write_checkpoint,
    write_config,
)

pytestmark = pytest.mark.usefixtures("blank_figures")

BUG_IN_RANK_1 = """
import os
if os.environ.get("RANK") == "1":
    from pretrain.training import Training
    def broken_rate(*_):
        raise KeyError("no rate")
    Training.learning_rate = broken_rate
"""


def test_a_failed_arm_is_named_and_the_others_finish(shapes, cli):
    models = {"m": {"pretrain": {"optimizer": "sgd"}, "sweep": {"pretrain.learning_rate": [0.01, 1e30, 0.02]}}}
    error = cli("run", write_config(shapes, models=models), status=2).err
    assert error.startswith("error: m(learning_rate=1e+30), seed 0: the loss is not finite")
    assert {row["model"] for row in results()} == {"m(learning_rate=0.01)", "m(learning_rate=0.02)"}
    assert "These models failed" in Path("out/report.html").read_text()


def test_a_damaged_checkpoint_is_not_evaluated(shapes, cli):
    cli("pretrain", config := write_config(shapes, models={"m": {"pretrain": {}}}))
    (file,) = Path("out").rglob("model.safetensors")
    file.write_bytes(file.read_bytes()[:-500] + bytes(500))
    assert "is damaged; restore it from a backup" in cli("run", config, status=2).err


def test_an_overflow_fails_only_the_arm_that_stores_float16(shapes, cli):
    card, net = write_checkpoint("model")
    net.norm.weight.data *= 1e6
    save_model(Path("model"), card, net.state_dict())
    models = {"m": {"weights": "model", "sweep": {"features.storage": ["float32", "float16"]}}}
    (line,) = cli("run", write_config(shapes, models=models), status=2).err.splitlines()
    assert line.startswith("error: m(storage=float16)")
    assert {row["model"] for row in results()} == {"m(storage=float32)"}


@pytest.fixture
def buggy_study(shapes, monkeypatch):
    """Two arms, of which the first meets a bug in its probe."""

    def fit_with_a_bug(examples, settings, merit):
        if settings.C == 1:
            raise ValueError("shapes differ\nand more")
        return softmax_head(examples, settings, merit)

    monkeypatch.setattr(tuning, "softmax_head", fit_with_a_bug)
    write_checkpoint("model")
    return write_config(shapes, models={"m": {"weights": "model", "sweep": {"probe.C": [1, 2]}}})


def trace_named_in(line):
    return Path(re.search(r"\(traceback in (.*)\)", line)[1]).read_text()


def test_a_bug_is_one_line_that_names_the_file_of_its_traceback(cli, buggy_study):
    (line,) = cli("run", buggy_study, status=2).err.splitlines()
    assert line.startswith("error: m(C=1): ValueError: shapes differ (traceback in out/")
    assert "in fit_with_a_bug" in trace_named_in(line)
    assert {row["model"] for row in results()} == {"m(C=2)"}


def test_in_python_the_bug_is_the_cause_of_the_error(buggy_study):
    with pytest.raises(anchorprobe.UserError, match="shapes differ") as caught:
        anchorprobe.run(buggy_study)
    assert traceback.extract_tb(caught.value.__cause__.__traceback__)[-1].name == "fit_with_a_bug"


def test_debug_raises_at_once(cli, buggy_study):
    with pytest.raises(ValueError, match="shapes differ"):
        cli("run", buggy_study, "--debug")
    assert not Path("out/probes").exists()
    with pytest.raises(anchorprobe.UserError, match='no key "seed"'):
        cli("check", buggy_study, "seed=1", "--debug")


def test_a_traceback_that_cannot_be_saved_costs_no_other_arm(cli, buggy_study):
    Path("out").mkdir()
    Path("out/tracebacks").touch()
    assert "shapes differ (--debug shows the traceback" in cli("run", buggy_study, status=2).err
    assert {row["model"] for row in results()} == {"m(C=2)"}


def test_a_mended_failure_leaves_the_report(cli, buggy_study, monkeypatch):
    cli("run", buggy_study, status=2)
    assert "These models failed" in Path("out/report.html").read_text()
    monkeypatch.setattr(tuning, "softmax_head", softmax_head)
    cli("run", buggy_study)
    assert "These models failed" not in Path("out/report.html").read_text()


def test_a_bug_in_shared_passes_is_told_though_each_arm_finishes_alone(shapes, cli, monkeypatch):
    fill = extract.fill
    monkeypatch.setattr(extract, "fill", lambda work, *rest: fill(work, *rest) if len(work.requests) == 1 else 1 / 0)
    models = {"m": {"weights": "model", "sweep": {"features.references.count": [1, 2]}}}
    shown = evaluate(cli, shapes, {}, models=models)
    assert "the shared passes failed" in shown
    assert "ZeroDivisionError" in trace_named_in(shown)


def test_a_failed_run_gives_its_memory_back_before_the_next_starts(shapes, cli, monkeypatch):
    models, alive = [], []

    def run_out_of_memory(learner, *_):
        gc.collect()
        alive.append([model() is not None for model in models])
        models.append(weakref.ref(learner.net))
        try:
            raise MemoryError
        except MemoryError as error:
            raise RuntimeError("out of memory") from error

    monkeypatch.setattr(Learner, "step", run_out_of_memory)
    cli("pretrain", write_config(shapes), status=2)
    assert alive == [[], [False]]


def test_a_bug_in_a_rank_keeps_its_traceback(shapes, cli, monkeypatch):
    run_at_start_of_processes(BUG_IN_RANK_1, monkeypatch)
    config = write_config(shapes, models={"m": {"pretrain": {}}})
    (line,) = cli("pretrain", config, "--processes", 2, status=2).err.splitlines()
    assert "KeyError: 'no rate'" in line
    assert "in broken_rate" in trace_named_in(line)


def store_from_a_newer_release(cli, root):
    """A study of two arms, whose first has a shard that this release refuses."""
    write_checkpoint("model"), write_checkpoint("other", seed=1)
    config = write_config(root, models=FIXED | {"other": {"weights": "other"}})
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(formats.VERSIONS, "cache", 99)
        cli("extract", config, "--model=m")
    return config


def test_a_store_that_cannot_be_read_fails_its_own_arm_alone(shapes, cli):
    (line,) = cli("run", store_from_a_newer_release(cli, shapes), status=2).err.splitlines()
    assert re.match("error: m: .* has cache format version 99", line)
    assert {row["model"] for row in results()} == {"other"}


@pytest.mark.cluster
def test_under_a_launcher_a_failed_arm_costs_neither_the_other_arm_nor_the_report(shapes, cli):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    config = store_from_a_newer_release(cli, shapes)
    output = finish(start("--nproc-per-node=2", "--no-python", *COMMAND, "run", config, command=torchrun), 1)
    assert len(re.findall("error: m: .* has cache format version 99", output)) == 1
    assert "closed by peer" not in output
    assert {row["model"] for row in results()} == {"other"}
