"""The files in the output folder are those of one report, and no other is lost."""

import contextlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import anchorprobe
from anchorprobe.report.replacing import replace_report
from anchorprobe.study.report_files import intact_files, stored_report
from tests.making import FIXED, write_checkpoint, write_config


@pytest.fixture(scope="module")
def finished(shapes, tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("finished")):
        write_checkpoint("model", anchored=False)
        anchorprobe.run(write_config(shapes, models=FIXED))
    return folder


@pytest.fixture
def reported(finished):
    """The bytes of the report's files, in a copy of a finished study."""
    shutil.copytree(finished, ".", dirs_exist_ok=True)
    return {name: Path("out", name).read_bytes() for name in [*stored_report(Path("out"))["files"], "results.json"]}


def kept():
    (folder,) = Path("out/earlier").iterdir()
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("name", ["tables/shapes.accuracy.tex", "results.json"])
def test_an_edited_file_is_written_again_and_the_edit_is_kept(reported, cli, name):
    assert "nothing was left to do" in cli("run", "study.yaml").out
    Path("out", name).write_bytes(edited := reported[name].replace(b"night", b"dusk"))
    assert "wrote" in cli("run", "study.yaml").out
    assert Path("out", name).read_bytes() == reported[name]
    assert kept() == {name: edited}


def test_a_run_that_fails_leaves_no_report_that_looks_like_its_own(reported, cli):
    assert "is from an earlier run" in cli("run", "study.yaml", "models.m.weights=./typo", status=2).err
    assert Path("out/results.csv").exists()
    assert (
        "moved the earlier report"
        in cli("run", "study.yaml", "models.m={pretrain: {learning_rate: 1e30}}", status=2).out
    )
    assert not any(Path("out", name).exists() for name in reported)
    assert kept() == reported


def write(number):
    files = {f"{name}.csv": f"{number}".encode() for name in ("results", "summary", f"only-{number}")}
    replace_report(
        Path("out"),
        {"cells": [number], "comparisons": [], "anomalies": [], "landscapes": [], "inference": [], "subgroups": []},
        files,
    )


def test_a_report_with_the_same_numbers_is_replaced_and_a_strangers_file_is_kept():
    Path("out").mkdir()
    Path("out/results.json").write_text('{"mine": 1}')
    write(1)
    write(1)
    assert kept() == {"results.json": b'{"mine": 1}'}


def test_simultaneous_reports_do_not_mix():
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(24)))
    numbers = []
    for folder in (Path("out"), *Path("out/earlier").iterdir()):
        document = json.loads((folder / "results.json").read_text())
        assert intact_files(folder, document) == sorted(file.name for file in folder.glob("*.csv"))
        numbers += document["cells"]
    assert sorted(numbers) == list(range(24))
