import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.making import ROOT, finish, results, start


@pytest.mark.cluster
def test_the_wheel_runs_the_demo_beside_the_users_own_files():
    shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(".*", "runs", "tests", "docs", "build", "*.egg-info"))
    install = ["-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--target=site", "./source"]
    subprocess.run([sys.executable, *install], check=True, capture_output=True)
    shutil.rmtree("source")
    for name in ("pretrain.py", "probe.py"):
        Path(name).write_text("raise SystemExit('imported the wrong file')")
    environment = os.environ | {"PYTHONPATH": str(Path("site").resolve())}
    packaged = {path.relative_to("site") for path in Path("site").rglob("*.py")}
    for package in ("anchorprobe", "anchorprobe_core", "anchoring", "pretrain", "feature_cache", "probe"):
        assert {path.relative_to(ROOT) for path in (ROOT / package).rglob("*.py")} <= packaged
        assert Path("site", package, "py.typed").exists()
    assert len(list(Path("site/anchorprobe/recipes").rglob("*.yaml"))) == len(list(ROOT.glob("configs/**/*.yaml")))
    finish(start("demo", "seeds=[0]", "pretrain.epochs=1", command=["site/bin/anchorprobe"], env=environment))
    assert len(results("runs/demo")) == 6 * 3


@pytest.mark.parametrize("file", ["probe.py", "probe/__init__.py", "pretrain/__init__.py"])
def test_a_script_beside_a_module_or_package_of_one_of_our_names_is_told_so(file):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("raise SystemExit('imported the wrong file')")
    shown = finish(start("-c", "import anchorprobe", command=[sys.executable]), 1)
    own = Path(file).resolve() if file == "probe.py" else Path(file).resolve().parent
    assert f"{own} hides anchorprobe's package {own.stem}; rename it, or use `python -P`" in shown


def test_the_version_is_that_of_the_package_and_has_its_changes(cli):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert cli("--version").out == f"anchorprobe {version}\n"
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text()
