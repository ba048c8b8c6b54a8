"""Real processes: launched, signalled and killed."""

import os
import signal
import socket
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import anchorprobe
from anchorprobe_core.runtime import loading
from pretrain import loop, validation
from pretrain.batches import Batches
from pretrain.log import read_log
from pretrain.state import saved_step
from tests.making import (
    COMMAND,
    finish,
    largest_gap,
    losses,
    run_at_start_of_processes,
    start,
    trained_weights,
    wait_for,
    write_checkpoint,
    write_config,
    write_shapes,
)
from tests.pretrain.test_training import FULL, interrupt_at

pytestmark = pytest.mark.cluster

SGD = {"anchoring": {"mask_probability": 0.3}, "optimizer": "sgd", "learning_rate": 0.05, "steps": 20}
LISTS_THREADS_AT_EXIT = """
import atexit, os, pathlib
names = lambda: "".join(file.read_text() for file in pathlib.Path("/proc/self/task").glob("*/comm"))
if "RANK" in os.environ:
    atexit.register(lambda: pathlib.Path("threads-" + os.environ["RANK"]).write_text(names()))
"""
DIES_WHILE_SAVING = """
import os, signal
from anchorprobe.cli import main
fsync = os.fsync
def die_halfway(descriptor):
    if os.fstat(descriptor).st_size > 50_000:
        os.ftruncate(descriptor, 25_000)
        os.kill(os.getpid(), signal.SIGKILL)
    fsync(descriptor)
os.fsync = die_halfway
main()
"""


def saved():
    return max(map(saved_step, Path("out").glob("checkpoints/*-seed*")), default=0)


def logged():
    return sum(len(read_log(folder)) for folder in Path("out").glob("checkpoints/*-seed*"))


def loader_workers(processes):
    return [process for process in processes if process.name() == "pt_data_worker"]


def assert_all_end(processes):
    deadline = time.monotonic() + 30

    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    while any(map(alive, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_two_processes_match_one_beside_the_users_own_files(shapes, cli):
    for name in ("pretrain.py", "probe.py"):
        Path(name).write_text("raise SystemExit('imported the wrong file')")
    config = write_config(shapes, models={"m": {"pretrain": SGD | {"augmentation": {"erase": 0.5}}}})
    cli("run", config, "output=one")
    cli("run", config, "--processes", 2)
    assert largest_gap(trained_weights(), trained_weights("one")) < 1e-4
    assert losses() == pytest.approx(losses("one"), abs=1e-3)
    two, one = (read_log(next(Path(output).glob("checkpoints/*-seed*")))[-1] for output in ("out", "one"))
    assert two["val_loss"] == pytest.approx(one["val_loss"], abs=1e-4)


def test_two_launcher_nodes_complete_a_run(shapes, cli):
    config = write_config(shapes, models={"m": {"pretrain": SGD}})
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        where = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}", "--nnodes=2"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", *where, "--nproc-per-node=1", "--no-python"]
    nodes = [start(f"--node-rank={rank}", *COMMAND, "run", config, command=torchrun) for rank in (0, 1)]
    assert ["report.html" in finish(node) for node in nodes] == [True, False]
    cli("pretrain", config, "output=one")
    assert largest_gap(trained_weights(), trained_weights("one")) < 1e-4


def test_three_kills_leave_the_weights_bit_identical(shapes, cli):
    recipe = {**FULL, "anchoring": {}, "steps": 150, "checkpoint_every": 7, "validate_every": 9}
    config = write_config(shapes, models={"m": {"pretrain": recipe}})
    for step in (7, 49):
        before, process = saved(), start("pretrain", config)
        wait_for(lambda step=step: saved() >= step, process)
        process.kill()
        assert (f"resumed at step {before}\n" in finish(process, -signal.SIGKILL)) == (step == 49)
    before, dying = saved(), start("pretrain", config, command=[sys.executable, "-P", "-c", DIES_WHILE_SAVING])
    assert f"resumed at step {before}\n" in finish(dying, -signal.SIGKILL)
    assert list(Path("out").rglob("*.partial"))
    assert f"resumed at step {before}" in cli("pretrain", config).out
    cli("pretrain", config, "output=clean")
    assert largest_gap(trained_weights(), trained_weights("clean")) == 0
    assert not list(Path("out").rglob("*.partial"))


def test_ranks_die_with_their_launcher_and_the_run_resumes_on_another_count(shapes, cli):
    recipe = SGD | {"steps": 120, "checkpoint_every": 5, "learning_rate": 0.01, "validate_every": 0}
    config = write_config(shapes, models={"m": {"pretrain": recipe}})
    process = start("pretrain", config, "--processes", 2, "pretrain.workers=1")
    wait_for(saved, process)
    ranks = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    assert len(loader_workers(ranks)) == 2
    assert_all_end(ranks)
    finish(process, -signal.SIGKILL)
    assert "resumed at step" in cli("pretrain", config).out
    cli("pretrain", config, "output=clean")
    assert largest_gap(trained_weights(), trained_weights("clean")) < 1e-4


@pytest.mark.parametrize("processes", [1, 2])
def test_sigterm_to_the_whole_job_saves_and_exits(shapes, cli, monkeypatch, processes):
    run_at_start_of_processes(LISTS_THREADS_AT_EXIT if processes > 1 else "", monkeypatch)
    recipe = {"steps": 100_000, "checkpoint_every": 100_000, "log_every": 1, "workers": 1}
    config = write_config(shapes, models={"m": {"pretrain": recipe}})
    process = start("pretrain", config, "--processes", processes, start_new_session=True)
    wait_for(logged, process)
    os.killpg(process.pid, signal.SIGTERM)
    assert finish(process, 143).count(f"saved at step {saved()};") == 1
    assert saved() > 0
    assert ["gloo" in file.read_text() for file in Path().glob("threads-*")] == ([False] * 2 if processes > 1 else [])
    interrupt_at(monkeypatch, saved() + 1)
    assert f"resumed at step {saved()}\n" in cli("pretrain", config, "pretrain.workers=0", status=130).out


def test_sigterm_during_the_last_save_stops_before_the_next_model(shapes, cli, monkeypatch):
    save = loop.save_checkpoint
    monkeypatch.setattr(loop, "save_checkpoint", lambda *a, **k: (signal.raise_signal(signal.SIGTERM), save(*a, **k)))
    config = write_config(shapes, seeds=[0, 1], models={"m": {"pretrain": {"steps": 2}}})
    assert "saved at step 2" in cli("pretrain", config, status=143).err
    assert len(list(Path("out").glob("checkpoints/*-seed*/model.safetensors"))) == 1


def test_a_failure_in_one_rank_is_one_line(cli):
    root = write_shapes(Path("data"))
    (root / "day/train/blob/test_00.png").write_bytes(b"not an image")
    config = write_config(root, models={"m": {"pretrain": {"steps": 50}}})
    (line,) = cli("pretrain", config, "--processes", 2, status=2).err.splitlines()
    assert "blob/test_00.png" in line


def test_each_image_is_extracted_once_on_two_processes(cli):
    """The families hold 1, 8 and 11 images."""
    from feature_cache.store import stores_in

    write_checkpoint("model")
    root = write_shapes(Path("data"), domains=["day"])
    lines = (root / "day_train.txt").read_text().splitlines()
    for size in (1, 8, 11):
        (root / f"n{size}_test.txt").write_text("\n".join(lines[:size]))
    evaluations = {
        f"n{size}": {"dataset": "shapes", "sources": [f"n{size}"], "targets": [f"n{size}"], "probe": {"kind": "none"}}
        | {"features": {"references": {"seed": size}, "batch_size": 4}}
        for size in (1, 8, 11)
    }
    config = write_config(root, models={"m": {"weights": "model", "classes_from": "shapes"}}, evaluations=evaluations)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    finish(start("--nproc-per-node=2", "--no-python", *COMMAND, "extract", config, command=torchrun))
    stored = [store.hashes().tolist() for store in stores_in(Path("out/cache"))]
    assert sorted(map(len, stored)) == sorted(len(set(hashes)) for hashes in stored) == [1, 8, 11]
    where = {"model": "m", "dataset": "shapes", "domain": "n11", "split": "test", "evaluation": "n11"}
    two, one = (anchorprobe.features(config, **where, overrides=[f"output={name}"]) for name in ("out", "one"))
    np.testing.assert_allclose(two.values, one.values, atol=1e-5)


def test_killed_and_simultaneous_extractions_end_as_a_clean_one(shapes, cli):
    write_checkpoint("model")
    features = {"shard_size": 2, "batch_size": 1, "references": {"count": 10}}
    config = write_config(shapes, models={"m": {"weights": "model"}}, features=features)

    def shards():
        return {file: file.stat().st_mtime_ns for file in Path("out").glob("cache/features/*/shard-*")}

    process = start("extract", config)
    wait_for(lambda: len(shards()) >= 3, process)
    process.kill()
    finish(process, -signal.SIGKILL)
    assert len(before := shards()) < 54
    for job in [start("extract", config, f"features.shard_size={size}") for size in (2, 3)]:
        finish(job)
    assert before.items() <= shards().items()
    assert " 108 " in cli("cache", "list", config).out
    where = {"model": "m", "dataset": "shapes", "domain": "day", "split": "train"}
    ours, clean = (anchorprobe.features(config, **where, overrides=[f"output={name}"]) for name in ("out", "clean"))
    assert np.array_equal(ours.values, clean.values)


def test_sigterm_saves_and_stops_though_a_loader_worker_is_frozen(shapes):
    recipe = {"steps": 10**9, "checkpoint_every": 10**9, "log_every": 1, "workers": 1, "validate_every": 0}
    process = start("pretrain", write_config(shapes, models={"m": {"pretrain": recipe}}))
    wait_for(logged, process)
    (frozen,) = loader_workers(psutil.Process(process.pid).children(recursive=True))
    frozen.suspend()
    time.sleep(0.5)
    process.terminate()
    shown = finish(process, 143, seconds=100)  # Without the signal, it would wait for 150.
    assert f"saved at step {saved()};" in shown
    assert_all_end([frozen])


def test_sigterm_saves_the_last_whole_step_though_a_read_hangs(shapes, cli, monkeypatch):
    def hang_at_step_3(batches, step):
        if step == 3:
            while logged() < 3:
                time.sleep(0.05)
            time.sleep(0.5)
            os.kill(os.getppid(), signal.SIGTERM)
            time.sleep(600)
        return rows(batches, step)

    rows, config = Batches.rows, write_config(shapes, models={"m": {"pretrain": {"workers": 1, "log_every": 1}}})
    with monkeypatch.context() as patch:
        patch.setattr(Batches, "rows", hang_at_step_3)
        patch.setattr("multiprocessing.get_start_method", lambda: "fork")  # So that the worker has that change.
        patch.setattr(loading, "_PATIENCE_WHEN_STOPPING", 0.5)
        assert "saved at step 3" in cli("pretrain", config, status=143).err
    assert "resumed at step 3" in cli("pretrain", config).out
    cli("pretrain", config, "output=clean")
    assert largest_gap(trained_weights(), trained_weights("clean")) == 0


@pytest.mark.parametrize("steps", [4, 9])
def test_sigterm_cuts_a_validation_short_and_the_resumed_run_makes_it_up(shapes, cli, monkeypatch, steps):
    def scores(output):
        log = read_log(next(Path(output).glob("checkpoints/*-seed*")))
        return [(record["step"], record["val_loss"]) for record in log if "val_loss" in record]

    passes, anchor = [], validation.anchor
    config = write_config(shapes, models={"m": {"pretrain": {"anchoring": {}, "steps": steps}}})
    with monkeypatch.context() as patch:
        patch.setattr(validation, "anchor", lambda *x: passes.append(signal.raise_signal(signal.SIGTERM)) or anchor(*x))
        assert "saved at step 4" in cli("pretrain", config, status=143).err
    assert (len(passes), scores("out")) == (1, [])
    for output in ("out", "clean"):
        cli("pretrain", config, f"output={output}")
    assert scores("out") == scores("clean")
    assert largest_gap(trained_weights(), trained_weights("clean")) == 0


def test_three_processes_resume_to_the_bit_and_end_with_no_thread_that_could_abort_them(shapes, cli, monkeypatch):
    """With more than two, the order in which gradients are summed matters."""
    recipe = {"anchoring": {}, "steps": 40, "batch_size": 6, "checkpoint_every": 3, "validate_every": 0}
    config = write_config(shapes, models={"m": {"pretrain": recipe}})
    process = start("pretrain", config, "--processes", 3)
    wait_for(saved, process)
    process.terminate()
    finish(process, 143)
    assert 0 < (before := saved()) < 40
    assert f"resumed at step {before}\n" in finish(start("pretrain", config, "--processes", 3))
    run_at_start_of_processes(LISTS_THREADS_AT_EXIT, monkeypatch)
    cli("pretrain", config, "--processes", 3, "output=clean")
    assert ["gloo" in file.read_text() for file in Path().glob("threads-*")] == [False] * 3
    assert largest_gap(trained_weights(), trained_weights("clean")) == 0
