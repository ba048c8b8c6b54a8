import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.making import RECIPES, ROOT, finish, results, start

TUTORIAL = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")


def shell(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def as_wheel(source):
    shell(sys.executable, "-m", "build", "--no-isolation", "--outdir=dist", source)  # From its source archive.
    (wheel,) = Path("dist").glob("*.whl")
    return wheel


def as_git_url(source):
    for words in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "test"]):
        shell("git", *words, cwd=source)
    return f"git+{source.resolve().as_uri()}"


@pytest.mark.tutorial
@pytest.mark.parametrize("packed", [as_wheel, as_git_url])
def test_an_install_runs_the_tutorial_outside_the_checkout_beside_the_users_own_files(packed):
    left_out = shutil.ignore_patterns(".*", "runs", "tests", "docs", "site", "build", "*.egg-info")
    package = packed(shutil.copytree(ROOT, Path("source"), ignore=left_out))
    shell(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target=site", package)
    shutil.rmtree("source")
    site = Path("site").resolve()
    packaged = {path.relative_to(site) for path in site.rglob("*.py")}
    for name in ("anchorprobe", "anchorprobe_core", "anchoring", "pretrain", "feature_cache", "probe"):
        assert {path.relative_to(ROOT) for path in (ROOT / name).rglob("*.py")} <= packaged
        assert (site / name / "py.typed").exists()
    assert len(list((site / "anchorprobe/recipes").rglob("*.yaml"))) == len(RECIPES)
    environment = os.environ | {"PYTHONPATH": str(site), "PATH": f"{site / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    environment.pop("HF_HUB_OFFLINE", None)
    assert str(site) in shell(sys.executable, "-c", "import anchorprobe; print(anchorprobe.__file__)", env=environment)

    for name in ("pretrain.py", "probe.py"):
        Path(name).write_text("raise SystemExit('imported the wrong file')")
    shown = ""
    for language, block in re.findall(r"```(sh|yaml)\n(.*?)```", TUTORIAL, re.DOTALL):
        if language == "yaml":
            Path("digits.yaml").write_text(block)
        else:
            shown += shell("sh", "-ec", block, env=environment)
    print(shown)
    assert shown.count("extracted resnet50") == 1
    for row in results("runs/digits", "ranking"):  # Another processor may round an image or two the other way.
        (told,) = set(re.findall(rf"^{row['model']} +\d+(?: to \d+)? +([\d.]+) ±", TUTORIAL, re.MULTILINE))
        assert 100 * float(row["score"]) == pytest.approx(float(told), abs=1.5)
    assert re.search(r"0007\.png,7,", shown)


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
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text()
