"""`submit`, and the example script, on a real SLURM."""

import json
import os
import re
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file

from anchorprobe_core.runtime.locks import locked
from pretrain.log import read_log
from tests.anchorprobe.cluster.conftest import slurm, until
from tests.making import FIXED, ROOT, largest_gap, results, study_of, write_checkpoint, write_config
from tests.planted import fixed, seeded

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("cluster")]
LONG = {"steps": 1500, "log_every": 5, "checkpoint_every": 100_000, "validate_every": 0}


def submitted(shown):
    """The job of each unit."""
    return {unit: job for job, unit in re.findall(r"^job (\d+): (.*) \((?:\d+ node|queued)", shown.out, re.MULTILINE)}


def fact(job, name):
    return re.search(rf"\b{name}=(\S+)", slurm("scontrol", "show", "job", job))[1]


def log_of(job, output="out"):
    return "".join(file.read_text() for file in Path(output).glob(f"slurm/{job}_*_log.out"))


def training_folder(config, model, seed=0, *overrides):
    study = study_of(config, *overrides)
    return study.run(model, seed).training.folder


def restart_at_once(job):
    """SLURM holds a requeued job back for two minutes."""
    until(lambda: (fact(job, "Restarts"), fact(job, "JobState")) == ("1", "PENDING"))
    time.sleep(2)  # A node refuses a job in the second in which it killed it.
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now")


def drain():
    until(lambda: not slurm("squeue", "--noheader"))


def test_a_preempted_study_ends_with_the_numbers_of_a_local_run(shapes, cli):
    for name in ("pretrain.py", "probe.py"):
        Path(name).write_text("raise SystemExit('imported the wrong file')")
    config = write_config(shapes, seeds=[0, 1], pretrain=LONG | {"trackers": ["wandb"], "workers": 1})
    original, folder = config.read_text(), training_folder(config, "standard")
    jobs = submitted(cli("submit", config, "--gpus=0", "--cpus=1", "--time=1:00:00"))
    assert len(jobs) == 3 * 4 + 1
    again = cli("submit", config, "--gpus=0")
    assert (submitted(again), "submitted 0 jobs" in again.out) == (jobs, True)
    Path("original.yaml").write_text(original)
    config.write_text("edited while the jobs wait")

    until(lambda: read_log(folder))
    slurm("sbatch", "--partition=urgent", "--exclusive", "--wrap=true")
    until(lambda: fact(jobs["pretrain standard, seed 0"], "JobState") != "RUNNING")
    assert submitted(cli("submit", "original.yaml", "--gpus=0")) == jobs
    victims = [jobs[f"pretrain standard, seed {seed}"] for seed in (0, 1)]
    for job in victims:
        restart_at_once(job)
    drain()

    step = int(re.search(r"saved at step (\d+)", log_of(victims[0]))[1])
    assert 0 < step < LONG["steps"]
    assert f"resumed at step {step}\n" in log_of(victims[0])
    assert len(list(folder.glob("wandb/offline-run-*"))) == 2
    assert {fact(job, "JobState") for job in jobs.values()} == {"COMPLETED"}
    config.write_text(original)
    cli("run", config, "output=local", "pretrain.trackers=[]", "pretrain.workers=0")
    for name in ("results", "comparisons", "summary"):
        assert results("out", name) == results("local", name)
    assert "nothing is left to do" in cli("submit", config).out
    next(Path("out").glob("probes/*/target-*")).unlink()
    assert [unit.split()[0] for unit in submitted(cli("submit", config, "--sbatch=hold"))] == ["probe", "report"]


def test_ranks_on_two_nodes_save_at_the_time_limits_signal_and_requeue_themselves(shapes, cli):
    recipe = LONG | {"steps": 200, "optimizer": "sgd", "learning_rate": 0.01}
    config = write_config(shapes, models={"m": {"pretrain": recipe}}, evaluations={}, output="it's $HOME; here")
    (job,) = submitted(cli("submit", config, "--partition=both", "--nodes=2", "--gpus=fake:4")).values()
    assert (fact(job, "NumTasks"), fact(job, "CPUs/Task")) == ("4", "1")
    folder = training_folder(config, "m")
    until(lambda: read_log(folder))
    slurm("scancel", "--signal=TERM", job)
    restart_at_once(job)
    drain()
    assert re.search("in 4 processes.*saved at step.*requeueing.*resumed", log_of(job, "it's $HOME; here"), re.DOTALL)
    cli("run", config, "output=local")
    ours, local = (path / "model.safetensors" for path in (folder, training_folder(config, "m", 0, "output=local")))
    assert largest_gap(load_file(ours), load_file(local)) < 1e-4


def test_a_cancelled_job_saves_and_stays_cancelled_and_its_followers_are_replaced(shapes, cli):
    config = write_config(shapes, models={"m": {"pretrain": LONG | {"steps": 10**9}}}, seeds=[0])
    first = submitted(cli("submit", config, "--gpus=0"))
    slurm("scontrol", "hold", first["report all runs"])
    until(lambda: read_log(training_folder(config, "m")))
    slurm("scancel", first["pretrain m, seed 0"])
    until(lambda: slurm("squeue", "--noheader", "--format=%i").split() == [first["report all runs"]])
    assert "saved at step" in log_of(first["pretrain m, seed 0"])
    second = cli("submit", config, "--sbatch", "hold")
    assert f"in place of job {first['report all runs']}" in second.out
    assert {fact(job, "JobState") for job in first.values()} == {"CANCELLED"}
    assert sorted(slurm("squeue", "--noheader", "--format=%i").split()) == sorted(submitted(second).values())


def test_a_job_that_stores_nothing_in_its_time_is_not_requeued_for_ever(shapes, cli):
    config = write_config(shapes, models={"m": {"pretrain": {}}}, evaluations={})
    with locked(training_folder(config, "m")):
        (job,) = submitted(cli("submit", config, "--gpus=0")).values()
        until(lambda: f"waiting for process {os.getpid()} " in log_of(job))
        slurm("scancel", "--signal=TERM", job)
        drain()
    assert "give it more --time" in log_of(job)
    assert fact(job, "JobState") == "FAILED"


def test_a_failed_arm_costs_neither_the_other_nor_the_report(shapes, cli):
    write_checkpoint("model")
    config = write_config(shapes, models=FIXED | {"bad": {"pretrain": {"optimizer": "sgd", "learning_rate": 1e30}}})
    jobs = submitted(cli("submit", config, "evaluations.shapes.inference_time=true"))
    drain()
    assert "the loss is not finite" in log_of(jobs["pretrain bad, seed 0"])
    assert {fact(jobs[f"{stage} bad, seed 0"], "JobState") for stage in ("extract", "probe", "measure")} == {
        "CANCELLED"
    }
    assert {row["model"] for row in results()} == {row["model"] for row in results(name="inference")} == {"m"}
    assert json.loads(Path("out/results.json").read_text())["failures"][0].startswith("bad, seed 0")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--partition=mian"], 'did you mean "main"'),
        (["--gpus=3"], "have at most 2; raise --nodes"),
        (["--gpus=3", "--nodes=2"], "do not divide"),
        (["--gpus=2", "pretrain.batch_size=9"], "does not divide among 2 process"),
        (["--cpus=99"], "1 node(s) of 99 core(s), and the partition has 0"),
        (["--nodes=2"], "and the partition has 1"),
        (["--sbatch=constraint=fast"], "SLURM refused to pretrain standard, seed 0: sbatch: error"),
        (["--sbatch=acount=lab"], "acount"),
        (["--sbatch=comment=a\ntouch made"], "expected one of sbatch's long options"),
        (["--sbatch=time=5"], "use --time"),
        (["--time=4h"], "expected minutes"),
        (["output=100%j"], "choose another output"),
    ],
)
def test_what_cannot_work_is_refused_with_nothing_queued(shapes, cli, options, message):
    (line,) = cli("submit", write_config(shapes), *options, status=2).err.splitlines()
    assert message in line
    assert not slurm("squeue", "--noheader")


def test_the_examples_last_task_requeues_itself_alone(shapes, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    config = write_config(shapes, seeds=[0, 1, 2], pretrain=LONG | {"steps": 10**9})
    shape = ["--nodes=1", "--ntasks-per-node=1", "--gres=gpu:1", "--cpus-per-task=1"]
    array = slurm("sbatch", "--parsable", "--array=0-1", *shape, ROOT / "examples/slurm.sbatch").strip()
    until(lambda: all(read_log(training_folder(config, "standard", seed)) for seed in (0, 1)))
    assert fact(f"{array}_1", "JobId") == array
    slurm("scancel", "--signal=TERM", f"{array}_1")
    until(lambda: fact(f"{array}_1", "JobState") == "PENDING")
    assert "saved at step" in Path(f"slurm-{array}_1.out").read_text()
    assert (fact(f"{array}_0", "JobState"), fact(f"{array}_0", "Restarts")) == ("RUNNING", "0")


def test_automatic_seeds_stop_as_they_do_in_a_local_run(planted, cli):
    wobble = np.array([1, -1] * 6)
    models = seeded(planted, base=[0.5] * 12, late=0.63 + 0.07 * wobble) | fixed(planted, frozen=0.9)
    config = write_config(
        planted, models=models, seeds="auto", verdict={"pairs": [["late", "frozen"], ["late", "base"]]}
    )
    jobs = submitted(cli("submit", config, "--gpus=0", "--cpus=1"))
    assert len(jobs) == 2 * 12 + 2
    assert submitted(cli("submit", config, "--gpus=0")).items() <= jobs.items()
    drain()
    assert {fact(job, "JobState") for job in jobs.values()} == {"COMPLETED"}
    assert "not needed" in log_of(jobs["probe late, seed 8"]) and "probed" in log_of(jobs["probe late, seed 7"])
    cli("run", config, "output=local")
    assert results("out", "comparisons") == results("local", "comparisons")
    assert "nothing is left to do" in cli("submit", config).out
