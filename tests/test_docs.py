"""The manual's commands and configs, and the examples."""

import re
import runpy
import shlex
from glob import glob
from pathlib import Path

import pytest
import torch
import typer.main

from anchorprobe.cli import app
from anchorprobe.config.experiment import load_experiment
from tests.making import RECIPES, ROOT, read_config, results, write_checkpoint, write_config, write_shapes

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
AFTER_DEMO = "After `anchorprobe demo` and `anchorprobe init demo`:\n\n"


def blocks(language, after=""):
    pattern = re.escape(after) + rf"```{language}\n(.*?)```"
    return [block for page in PAGES for block in re.findall(pattern, page.read_text(), re.DOTALL)]


def commands(after=""):
    lines = (shlex.split(line, comments=True) for block in blocks("sh", after) for line in block.splitlines())
    return [words[words.index("anchorprobe") + 1 :] for words in lines if "anchorprobe" in words[:-1]]


def test_what_the_manual_does_after_the_demo_works(cli):
    shorter = ["seeds=[0]", "pretrain.epochs=1"]
    assert "This is a toy" in cli("demo", *shorter).out
    cli("init", "demo")
    config = Path("demo.yaml")
    config.write_text(config.read_text().replace("[0, 1, 2, 3]", "[0]").replace("epochs: 4", "epochs: 1"))
    assert "exists" in cli("init", "demo", status=2).err
    assert len(commands(AFTER_DEMO)) == 7
    for words in commands(AFTER_DEMO):
        cli(*(glob(word)[0] if "*" in word else word for word in words))
    for block in blocks("python"):
        exec(block, {})


def test_the_readmes_study_runs_on_stand_in_data_and_weights(cli):
    write_shapes(Path("data/mine"), domains=("photo", "sketch"))
    write_checkpoint("facebook/dinov2-small", anchored=False)
    Path("study.yaml").write_text(blocks("yaml")[0])
    for words in commands("downloads the weights:\n\n"):
        cli(*words, "seeds=[0]", "pretrain.epochs=1", "pretrain.batch_size=8")
    passes = {row["model"]: row["passes"] for row in results("runs/mine")}
    assert passes == {"standard": "1", "masked(count=1)": "1", "masked(count=4)": "4", "frozen": "1", "floor": "1"}


def test_the_readmes_comparison_runs_on_stand_in_data_and_weights(cli, blank_figures):
    write_shapes(Path("data/pacs"))
    for name in ("timm/resnet18.a1_in1k", "facebook/dinov2-small"):
        write_checkpoint(name, anchored=False)
    (words,) = commands("will do for a try.\n\n")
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

    page = (ROOT / "docs/commands.md").read_text()
    shared = "".join(re.findall(r"^\| `--.*", page, re.MULTILINE))
    for name, command in leaves(typer.main.get_command(app), "anchorprobe").items():
        (row,) = re.findall(rf"^\| `{name}\b.*", page, re.MULTILINE)
        options = [word for parameter in command.params for word in parameter.opts if word.startswith("--")]
        assert [word for word in options if word not in row + shared] == [], name


def test_the_config_reference_is_current():
    assert runpy.run_path(str(ROOT / "scripts/write_reference.py"))["page"]() == (ROOT / "docs/config.md").read_text()


def test_links_in_the_manual_lead_somewhere():
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []


@pytest.mark.parametrize("name", ["vectors", "signal", "tokens", "graph"])
def test_the_examples_beyond_images_learn(name):
    torch.manual_seed(0)
    assert runpy.run_path(str(ROOT / "examples/beyond_images.py"))[name]() > 0.9


def test_the_page_of_the_paper_leads_to_each_of_its_recipes():
    cells = re.findall(r"^\|[^|]+\|([^|]+)\|", (ROOT / "docs/paper.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"`(.+?)`", "".join(cells))) == {path.stem for path in ROOT.glob("configs/paper/*.yaml")}
