"""Units side by side, in real processes."""

import json
import os
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch

import anchorprobe
from anchorprobe.running import pool, runner
from anchorprobe_core.backbones.checkpoint import weights_hash
from anchorprobe_core.runtime import shares
from pretrain.learner import Learner
from pretrain.state import saved_step
from tests.anchorprobe.running.test_processes import assert_all_end
from tests.making import finish, results, start, wait_for, write_checkpoint, write_config, write_shapes

pytestmark = pytest.mark.usefixtures("blank_figures")
LONG = {"steps": 400, "checkpoint_every": 10, "validate_every": 0, "augmentation": {"crop": "pad"}}
TELLS_ITS_PLACE = """
import os, pathlib, torch
def build():
    seen = f"{os.environ.get('CUDA_VISIBLE_DEVICES')} {torch.get_num_threads()}"
    pathlib.Path(f"place-{os.getpid()}").write_text(seen)
    return torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
"""


def weights(output):
    files = sorted(Path(output).glob("checkpoints/*-seed*/model.safetensors"))
    return [(file.parent.name, weights_hash(file, Path("memory"))) for file in files]


def training_now():
    """How many runs have saved a state, and are not finished."""
    return sum(saved_step(folder) > 0 for folder in Path("out").glob("checkpoints/*-seed*"))


def holder_of(run):
    return int(next(Path("out/checkpoints/.locks").glob(f"{run}*.holder")).read_text().split()[1])


def test_two_jobs_give_the_results_of_one_and_every_line_comes_once(shapes, cli, monkeypatch):
    config = write_config(shapes, seeds=[0, 1], pretrain={"augmentation": {"crop": "pad"}})
    one = cli("run", config, "output=one").out
    monkeypatch.delattr(Learner, "step")  # So that nothing is trained in this process.
    two = cli("run", config, "--jobs", 2).out
    assert "12 jobs: up to 2 at a time" in two
    assert (results(), weights("out")) == (results("one"), weights("one"))
    starts = ("pretrained", "extracted", "probed", "models share")
    said = [
        [line.replace("one/", "out/") for line in text.splitlines() if line.startswith(starts)] for text in (one, two)
    ]
    assert sorted(said[0]) == sorted(said[1])
    assert len(said[1]) == 13
    assert len(json.loads(Path("out/results.json").read_text())["timings"]) == 12


def test_small_units_run_side_by_side_unasked_but_not_from_python(shapes, cli, monkeypatch):
    monkeypatch.setattr(shares, "usable_cores", lambda: 2)
    monkeypatch.delattr(Learner, "step")
    config = write_config(shapes, features={"references": {"count": 1}})
    assert "6 small jobs: up to 2 at a time, with 1 core each" in cli("check", config).out
    for options in (["--jobs", 1], ["--processes", 1]):
        assert "has no attribute 'step'" in cli("run", config, *options, status=2).err
    with pytest.raises(anchorprobe.UserError, match="has no attribute 'step'"):
        anchorprobe.run(config)
    with pytest.raises(AttributeError):
        cli("run", config, "--debug")
    assert "6 small jobs: up to 2 at a time, with 1 core each" in cli("run", config).out


def test_jobs_that_do_not_fit_in_memory_take_turns(shapes, cli, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1500")
    started, begin = [], pool._Job.__init__
    monkeypatch.setattr(pool._Job, "__init__", lambda *given: started.append(begin(*given)))
    assert "; not 2, since 2 would take about 2." in cli("run", write_config(shapes), "--jobs", 2).out
    assert len(started) == 1
    assert {row["model"] for row in results()} == {"standard", "masked"}


def test_a_run_that_fails_in_a_job_is_one_line_and_the_others_finish(shapes, cli):
    models = {"sound": {"pretrain": {}}, "wild": {"pretrain": {"optimizer": "sgd", "learning_rate": 1e30}}}
    # With a job to spare, an extraction that did not wait for its pretraining would start at once.
    shown = cli("run", write_config(shapes, models=models), "--jobs", 3, status=2)
    (line,) = shown.err.splitlines()
    assert line.startswith("error: wild, seed 0: the ")
    assert "not finite" in line
    assert {row["model"] for row in results()} == {"sound"}


def test_a_live_module_stays_here_and_quiet_reaches_the_jobs(shapes, capfd):
    config = json.loads(write_config(shapes).read_text())
    config["models"]["live"] = {"factory": torch.nn.Sequential(torch.nn.Flatten()), "image_size": 4}
    anchorprobe.run(config, jobs=2, quiet=True)
    assert {row["model"] for row in results()} == {"standard", "masked", "live"}
    assert capfd.readouterr().out == ""


def test_jobs_keep_the_weights_that_were_imported_and_refuse_data_that_has_changed(cli, monkeypatch):
    def before_the_jobs(change):
        monkeypatch.setattr(runner, "perform_divided", lambda *given: (change(), pool.perform_divided(*given)))

    root = write_shapes(Path("data"))
    write_checkpoint("a"), write_checkpoint("b", seed=1)
    config = write_config(root, models={name: {"weights": name} for name in "ab"})
    cli("run", config, "output=still")
    before_the_jobs(lambda: write_checkpoint("a", seed=2))
    cli("run", config, "--jobs", 2)
    assert results() == results("still")
    before_the_jobs(lambda: (root / "day_test.txt").write_text("day/test/blob/test_00.png 0"))
    assert "the data has changed since" in cli("run", config, "output=new", "--jobs", 2, status=2).err


def test_a_finished_arm_with_a_fault_fails_alone_where_the_machine_is_divided(shapes, cli, monkeypatch):
    cli("pretrain", config := write_config(shapes))
    monkeypatch.setattr(shares, "usable_cores", lambda: 2)
    assert "error: masked, seed 0: " in cli("run", config, "models.masked.features.layer=9", status=2).err
    assert {row["model"] for row in results()} == {"standard"}


@pytest.mark.cluster
def test_ctrl_c_ends_every_job_without_a_traceback_even_where_no_server_can_start(shapes):
    (long := Path("x" * 100).resolve()).mkdir()
    config = write_config(shapes, pretrain=LONG | {"steps": 10_000})
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # Tests that run in the background ignore it.
    env = os.environ | {"TMPDIR": str(long)}
    process = start("run", config, "--jobs", 2, env=env, start_new_session=True, preexec_fn=heed)
    wait_for(lambda: training_now() == 2, process)
    family = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in finish(process, 130)
    assert_all_end(family)


@pytest.mark.parametrize("jobs", [0, -1, 1.5, "2"])
def test_a_bad_number_of_jobs_is_refused(shapes, jobs):
    with pytest.raises(anchorprobe.UserError, match="expected a whole number, 1 or more"):
        anchorprobe.run(write_config(shapes), jobs=jobs)


def test_jobs_are_refused_under_a_launcher(shapes, cli, monkeypatch):
    monkeypatch.setenv("RANK", "0"), monkeypatch.setenv("WORLD_SIZE", "1")
    assert "a launcher has started" in cli("run", write_config(shapes), "--jobs", 2, status=2).err


@pytest.mark.cluster
def test_jobs_as_on_gpus_are_spawned_and_see_their_own(shapes, cli, monkeypatch):
    """The GPUs are only names, so the work is done on the CPU."""
    monkeypatch.setattr("anchorprobe_core.runtime.devices.Device.gpus", lambda _: ("7", "8"))
    monkeypatch.setattr(pool, "_start_method", lambda: "spawn")
    Path("net.py").write_text(TELLS_ITS_PLACE)
    Path("probe.py").write_text("raise SystemExit('imported the wrong file')")
    models = {"m": {"factory": "net.py:build", "sweep": {"image_size": [8, 9]}}}
    assert "1 GPU each" in cli("run", write_config(shapes, models=models), "--jobs", 2).out
    assert {"7 1", "8 1"} <= {file.read_text() for file in Path().glob("place-*")}


@pytest.mark.cluster
def test_a_script_without_a_main_guard_runs_once_and_each_job_keeps_to_its_threads(shapes):
    Path("net.py").write_text(TELLS_ITS_PLACE)
    Path("probe.py").write_text("raise SystemExit('imported the wrong file')")
    write_config(shapes, models={"m": {"factory": "net.py:build", "sweep": {"image_size": [8, 9]}}})
    jobs = max(2, os.cpu_count())
    Path("script.py").write_text(f"import anchorprobe\nprint('begun')\nanchorprobe.run('study.yaml', jobs={jobs})")
    free = {name: value for name, value in os.environ.items() if not name.endswith("NUM_THREADS")}
    process = start("script.py", command=[sys.executable, "-P"], env=free)
    assert finish(process).count("begun") == 1
    places = [file.read_text().split()[-1] for file in Path().glob("place-*") if file.name != f"place-{process.pid}"]
    assert places == ["1", "1"]


@pytest.mark.cluster
def test_a_study_that_is_killed_and_stopped_under_two_jobs_resumes_to_the_same_results(shapes, cli):
    config = write_config(shapes, seeds=[0, 1], pretrain=LONG)
    process = start("run", config, "--jobs", 2)
    wait_for(lambda: training_now() == 2, process)
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    assert_all_end(family)
    process.communicate()
    assert not weights("out")

    for everyone in (False, True):  # A scheduler signals every process.
        before = {folder: saved_step(folder) for folder in Path("out").glob("checkpoints/*-seed*")}
        process = start("run", config, "--jobs", 2)
        wait_for(lambda before=before: all(saved_step(folder) > step for folder, step in before.items()), process)
        family = psutil.Process(process.pid).children(recursive=True)
        for one in [*family * everyone, process]:
            with suppress(psutil.NoSuchProcess):
                one.send_signal(signal.SIGTERM)
        output = finish(process, 143)
        assert_all_end(family)
        for seed in (0, 1):
            step = saved_step(next(Path("out").glob(f"checkpoints/standard-seed{seed}*")))
            assert f"stopped: standard, seed {seed}: saved at step {step};" in output
        assert "Traceback" not in output

    process = start("run", config, "--jobs", 2)
    wait_for(lambda: any(Path("out").glob("cache/features/*/shard-*")), process)
    process.kill()
    process.communicate()
    cli("run", config, "--jobs", 2)
    cli("run", config, "output=whole", "--jobs", 2)
    assert (results(), weights("out")) == (results("whole"), weights("whole"))


@pytest.mark.cluster
def test_a_job_that_is_killed_fails_its_own_run_alone(shapes):
    process = start("run", write_config(shapes, pretrain=LONG), "--jobs", 2)
    wait_for(lambda: training_now() == 2, process)
    os.kill(holder_of("masked"), signal.SIGKILL)
    output = finish(process, 2)
    assert "error: masked, seed 0: its pretrain job was killed by SIGKILL, as when memory runs out" in output
    assert "Traceback" not in output
    assert {row["model"] for row in results()} == {"standard"}
