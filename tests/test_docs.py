"""The manual's commands and configs, and the examples."""

import inspect
import re
import runpy
import shlex
from glob import glob
from pathlib import Path

import pytest
import torch
import typer.main

import anchoring
import anchorprobe
import probe
from anchorprobe.cli import app
from anchorprobe.config.experiment import load_experiment
from tests.making import RECIPES, ROOT, read_config, results, write_checkpoint, write_config, write_shapes

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
AFTER_DEMO = "After `anchorprobe demo` and `anchorprobe init demo`:\n\n"
PUBLIC = {
    f"{one.__name__}.{name}": getattr(one, name) for one in (anchorprobe, probe, anchoring) for name in one.__all__
}


def blocks(language, after=""):
    pattern = re.escape(after) + rf"```{language}\n(.*?)```"
    return [block for page in PAGES for block in re.findall(pattern, page.read_text(), re.DOTALL)]


def commands(after=""):
    lines = (shlex.split(line, comments=True) for block in blocks("sh", after) for line in block.splitlines())
    return [words[words.index("anchorprobe") + 1 :] for words in lines if "anchorprobe" in words[:-1]]


def docstring(public):
    return inspect.getdoc(public) or ""


@pytest.mark.cluster
def test_what_the_manual_and_the_docstrings_do_after_the_demo_works(cli):
    shorter = ["seeds=[0]", "pretrain.epochs=1"]
    assert "This is a toy" in cli("demo", *shorter).out
    cli("init", "demo")
    config = Path("demo.yaml")
    config.write_text(config.read_text().replace("[0, 1, 2, 3]", "[0]").replace("epochs: 4", "epochs: 1"))
    assert "exists" in cli("init", "demo", status=2).err
    assert len(commands(AFTER_DEMO)) == 5
    for words in commands(AFTER_DEMO):
        cli(*(glob(word)[0] if "*" in word else word for word in words))
    cli("export", config, "--model", "masked-label", "--to", "digits-model")
    write_checkpoint("timm/resnet18.a1_in1k", anchored=False)
    examples = [block for one in PUBLIC.values() for block in re.findall(r"```python\n(.*?)```", docstring(one), re.S)]
    assert len(examples) == 8
    for block in (*blocks("python"), *examples):
        exec(block, {})


@pytest.mark.parametrize("name", PUBLIC)
def test_the_python_reference_has_each_public_name_with_its_parameters(name):
    assert f"\n::: {name}\n" in (ROOT / "docs/reference/python.md").read_text()
    described = re.findall(
        r"\w+", " ".join(re.findall(r"^(\w[\w, ]*)(?: : .*)?\n    \S", docstring(PUBLIC[name]), re.M))
    )
    if name != "anchorprobe.UserError":
        assert [one for one in inspect.signature(PUBLIC[name]).parameters if one not in described] == []


def test_the_guide_to_anchored_models_runs_on_stand_in_data_and_weights(cli, blank_figures):
    write_shapes(Path("data/domainnet"), ("real", "sketch", "clipart", "painting"), 6, 2)
    write_checkpoint("facebook/dinov2-small", anchored=False)
    Path("anchored.yaml").write_text(blocks("yaml", "and keeps the frozen model for\ncomparison:\n\n")[0])
    for words in (words for words in commands() if "anchored.yaml" in words):
        cli(*words, "seeds=[0]", "pretrain.epochs=1", "pretrain.batch_size=8")
    passes = {row["model"]: row["passes"] for row in results("runs/anchored")}
    assert passes == {"standard": "1", "masked(count=1)": "1", "masked(count=4)": "4", "control": "1", "frozen": "1"}
    assert Path("runs/anchored/tables/domainnet.paper.tex").exists()


def test_the_readmes_commands_run_on_stand_in_data_and_weights(cli, blank_figures):
    write_shapes(Path("data/pacs"))
    for name in ("timm/resnet18.a1_in1k", "facebook/dinov2-small"):
        write_checkpoint(name, anchored=False)
    (words,) = commands("Python 3.11 or newer:\n\n")
    cli(*words)
    assert Path("runs/pacs/tables/pacs.paper.tex").exists()


@pytest.mark.parametrize("words", commands(), ids=" ".join)
def test_every_command_in_the_manual_parses(words):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    given = command.make_context("anchorprobe", list(words)).params
    if recipe := RECIPES.get(Path(given.get("config", "")).stem):
        assert load_experiment(recipe, given["overrides"] or ()).arms
    assert given.get("recipe") in (None, *RECIPES)


@pytest.mark.parametrize("block", blocks("yaml"), ids=lambda block: block.split()[:3][-1])
def test_every_config_in_the_manual_is_valid(block):
    Path("part.yaml").write_text(block)
    part = read_config(Path("part.yaml"))
    named = {name: {"kind": "folders", "root": name} for name in ("imagenet", "imagenet_c", "imagenet_r", "textures")}
    config = Path("part.yaml") if "output" in part else write_config("data", **{"datasets": named} | part)
    assert load_experiment(config).arms


def test_the_page_of_commands_has_every_command_and_option():
    def leaves(command, name):
        if not hasattr(command, "commands"):
            return {name: command}
        inner = (leaves(one, f"{name} {word}") for word, one in command.commands.items() if not one.hidden)
        return {name: one for found in inner for name, one in found.items()}

    page = (ROOT / "docs/reference/commands.md").read_text()
    shared = "".join(re.findall(r"^\| `--.*", page, re.MULTILINE))
    for name, command in leaves(typer.main.get_command(app), "anchorprobe").items():
        (row,) = re.findall(rf"^\| `{name}\b.*", page, re.MULTILINE)
        options = [word for parameter in command.params for word in parameter.opts if word.startswith("--")]
        assert [word for word in options if word not in row + shared] == [], name


def test_the_config_reference_is_current():
    assert (
        runpy.run_path(str(ROOT / "scripts/write_reference.py"))["page"]()
        == (ROOT / "docs/reference/config.md").read_text()
    )


def test_links_in_the_manual_lead_somewhere():
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []


@pytest.mark.parametrize("name", ["vectors", "signal", "tokens", "graph"])
def test_the_examples_beyond_images_learn(name):
    torch.manual_seed(0)
    assert runpy.run_path(str(ROOT / "examples/beyond_images.py"))[name]() > 0.9


def test_the_page_of_the_paper_leads_to_each_of_its_recipes():
    table = (ROOT / "docs/paper.md").read_text().partition("\n## ")[0]
    cells = re.findall(r"^\|[^|]+\|([^|]+)\|", table, re.MULTILINE)
    assert set(re.findall(r"`(.+?)`", "".join(cells))) == {path.stem for path in ROOT.glob("configs/paper/*.yaml")}
