"""`compare`, on the command line and in Python."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import anchorprobe
from anchorprobe.config.shorthand import model_entries
from anchorprobe.study import proposal
from anchorprobe_core.data.sources.recognition import recognised
from tests import layouts
from tests.making import (
    ROOT,
    content,
    floor,
    manifest_of,
    mentions,
    read_config,
    write_checkpoint,
    write_config,
    write_faint,
)

pytestmark = pytest.mark.usefixtures("blank_figures")


def proposed(data, **more):
    given = {"image_size": None, "leave_one_out": False, "shots": None, "output": None, "thumbnails": True} | more
    config, _ = proposal.proposal(proposal.Question([data], ["pixels"], **given))
    (dataset,), (evaluation,) = config["datasets"].values(), config["evaluations"].values()
    return {key: value for key, value in (dataset | evaluation).items() if key not in ("kind", "root", "dataset")}


def unsplit(root):
    for file in list(root.glob("*/*/*/*")):
        layouts.put(root / file.parts[-4] / file.parts[-2] / f"{file.parts[-3]}-{file.name}", file.read_bytes())
    for folder in [*root.glob("*/train"), *root.glob("*/test")]:
        shutil.rmtree(folder)
    return root


def test_it_gives_the_answer_a_table_and_a_config_that_has_nothing_left_to_do(cli):
    write_checkpoint("nets/first", anchored=False)
    shown = cli("compare", write_faint("my data"), "nets/first", "Floor=pixels", "--leave-one-out").out
    results = anchorprobe.results("runs/my data")
    assert set(results.cells.query("setting == 'OOD'")["n"]) == {72}
    assert repr(results).splitlines()[1] in shown
    (table,) = Path("runs/my data/tables").glob("*.paper.tex")
    lines = [line.split(" & ") for line in table.read_text().splitlines() if line.endswith("\\\\")]
    assert [line[0] for line in lines] == ["model", "first", "Floor"]
    assert lines[0][1:] == ["day", "dusk", "night", "average \\\\"]
    assert mentions(json.loads(Path("runs/my data/results.json").read_text())["choices"], "read as kind: folders")
    again = cli("run", "runs/my data/compare.yaml").out
    assert "extracted" not in again
    assert "probed" not in again
    assert anchorprobe.results("runs/my data").cells.equals(results.cells)


def test_a_live_module_gets_scikit_learns_predictions(cli):
    torch.manual_seed(0)
    net, root = nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.Flatten()), write_faint("data")
    plain = {"crop_pct": 1, "mean": [0] * 3, "std": [1] * 3, "probe": {"C": 0.1, "normalize": "standardize"}}
    results = anchorprobe.compare(root, {"mine": {"factory": net, **plain}, "bare": net}, image_size=16, output="out")

    def features(names):
        pixels = torch.from_numpy(np.stack([Image.open(root / name) for name in names])).permute(0, 3, 1, 2)
        return net(pixels / 255).detach().numpy()

    train = [file.relative_to(root) for file in root.glob("day/train/*/*")]
    oracle = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, tol=1e-8))
    oracle.fit(features(train), [file.parent.name for file in train])
    scored = results.predictions(model="mine", source="day", target="night")
    assert list(scored["prediction"]) == list(oracle.predict(features(scored["id"])))
    assert list(scored["confidence"]) == pytest.approx(oracle.predict_proba(features(scored["id"])).max(1), abs=5e-3)
    assert "put a factory" in cli("run", "out/compare.yaml", status=2).err


def test_small_data_without_a_split_has_every_image_scored_once():
    root = unsplit(write_faint("data", ["only"], each=5))
    scored = anchorprobe.compare(root / "only", {"m": floor(2)}).predictions()
    assert sorted(scored["id"]) == sorted(file.relative_to(root / "only").as_posix() for file in root.rglob("*.png"))


def test_what_is_scored_follows_the_splits_and_the_size(monkeypatch):
    split, plain = write_faint("split", each=4), unsplit(write_faint("plain", each=4))
    train_only, test_only = (shutil.copytree(split / "day" / one, Path(one, one)).parent for one in ("train", "test"))
    assert proposed(split) == {"whole_targets": True}
    assert proposed(split / "day") == {}
    assert proposed(plain) == proposed(train_only) == proposed(test_only) == {"folds": 5}
    assert proposed({"root": plain / "day", "test_fraction": 0.5}) == {"test_fraction": 0.5}
    monkeypatch.setattr(proposal, "SMALL", 11)
    assert proposed(plain) == {"whole_targets": True}
    assert proposed(train_only) == {"test_fraction": 0.2}
    Path("runs/plain/probes").mkdir(parents=True)  # A study of 0.1 keeps the split that it was given.
    assert proposed(plain) == {"split_by": "content", "whole_targets": True}
    assert proposed(test_only) == {"folds": 5}


@pytest.mark.parametrize("write", [write for write in layouts.WRITERS if write is not layouts.pattern])
def test_every_kind_of_data_is_recognised(write):
    names = {layouts.flowers102: ("pink primrose", "hard-leaved pocket orchid", "canterbury bells")}
    given = write(layouts.samples(names.get(write, ("Ant", "Bee", "Cow"))))
    layouts.put("data/README.txt", "Pictures of animals.\n")
    given.pop("label_names", None)
    (place,) = Path("data").glob("*/") if given["kind"] == "torchvision" else [given.get("path", "data")]
    found = recognised(str(place)).keys
    assert found["kind"] == ("lists" if write is layouts.domainnet else given["kind"])
    assert content(manifest_of(**found)) == content(manifest_of(**given))


def test_domainnet_a_lone_table_and_a_hub_name_are_recognised():
    layouts.table(layouts.samples())
    layouts.put("data/scores.csv", "run,loss\n1,2\n")
    assert recognised("data")[0] == {"kind": "table", "path": "data/labels.csv"}
    for domain in ("real", "sketch"):
        layouts.put(f"data/{domain}_train.txt", "a/b/c.jpg 0\n")
    assert recognised("data")[0]["kind"] == "domainnet"
    assert recognised("owner/name")[0] == {"kind": "hub", "path": "owner/name"}


def test_keys_of_the_data_shots_and_privacy_reach_the_config(cli):
    layouts.pattern(layouts.samples())
    pattern = "{split}_pictures/{class}.*.png"
    assert "--data-key" in cli("compare", "data", "pixels", "--data-key=layout=domain/class", status=2).err
    options = [f"--data-key=pattern={pattern}", "--shots=1,all", "--no-thumbnails", "--output=out"]
    cli("compare", "data", "pixels", *options)
    config = read_config(Path("out/compare.yaml"))
    assert (config["datasets"]["data"]["pattern"], config["report"]) == (pattern, {"thumbnails": False})
    assert list(anchorprobe.results("out").cells["n_train"]) == [3, 15]


@pytest.mark.parametrize(
    ("typed", "entries"),
    [
        (["a/net.a1", "torchvision:vgg11"], {"net.a1": {"weights": "a/net.a1"}, "torchvision:vgg11": {}}),
        (["r/1/last.pt", "r/2/last.pt", "pixels"], {"1/last.pt": {}, "2/last.pt": {}, "pixels": {"image_size": None}}),
        (
            ["Ours=a/b.py:make", "pkg.nets:make"],
            {"Ours": {"factory": "a/b.py:make"}, "pkg.nets:make": {"weights": None}},
        ),
        (["a/epoch=3.ckpt", "f.npz"], {"epoch=3.ckpt": {"image_size": 8}, "f.npz": {"precomputed": "f.npz"}}),
    ],
)
def test_models_are_named_and_read_as_they_are_typed(typed, entries):
    found = model_entries(typed, 8)
    assert list(found) == list(entries)
    assert {name: {key: found[name].get(key) for key in own} for name, own in entries.items()} == entries


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["dta", "pixels"], 'did you mean "data"'),
        (["data/day", "pixels", "--leave-one-out"], "at least two"),
        (["data", "pixels", "pixels"], "NAME=MODEL"),
        (["data", "pixels", "--shots=few"], "1,5,all"),
        (["data", "./gone.pth"], "gone.pth"),
        (["out/compare.yaml", "pixels"], "anchorprobe run"),
    ],
)
def test_a_slip_is_named_and_leaves_the_saved_config(cli, words, message):
    write_faint("data", each=2)
    layouts.put("out/compare.yaml", "mine")
    assert message in cli("compare", *words, "--output=out", status=2).err
    assert Path("out/compare.yaml").read_text() == "mine"


def test_an_edited_config_is_kept_with_its_report(capsys):
    anchorprobe.compare(write_faint("data"), [floor(1), nn.Flatten()], image_size=2, shots=[1, "all"], output="out")
    layouts.put("out/compare.yaml", "mine")
    anchorprobe.compare("data", {"m": floor(2)}, shots=1, output="out", thumbnails=False)
    (kept,) = Path("out/earlier").iterdir()
    assert (kept / "compare.yaml").read_text() == "mine"
    assert set(anchorprobe.results(kept).cells["model"]) == {"pixels", "Flatten"}
    assert f"still hold thumbnails: {kept}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "line", "kept", "doubt"),
    [
        ("results.csv", "{file},{2},{0},{1}", "*/test/*/*", "it has 27 of the folders' 54 images"),
        ("all.csv", "{file},{2},{0}", "*/*/*/*", "merges the folders' splits"),
        ("index.csv", "{file},{2},all,{1}", "*/*/*/*", "merges the folders' domains"),
        ("quality.txt", "{file} {file.stem}", "*/*/*/*", "labels are not those of the folders"),
        ("labels.csv", "{file},the {2},{0},{1}", "*/*/*/*", None),
    ],
)
def test_a_stray_file_among_class_folders_does_not_take_their_place(name, line, kept, doubt):
    root = write_faint("data", each=3)
    lines = [line.format(*file.parts[1:], file=file.relative_to(root)) for file in root.glob(kept)]
    header = [",".join(["path", "label", "domain", "split"][: line.count(",") + 1])] if "," in line else []
    layouts.put(root / name, "\n".join(header + lines))
    assert proposed({"path": root, "kind": "folders"}) == {"whole_targets": True}
    if doubt:
        with pytest.raises(anchorprobe.UserError, match=f"{name}, but .*{doubt}.*kind=folders"):
            proposed(root)
    else:
        assert proposed(root) == {"path": "data/labels.csv", "whole_targets": True}


def test_lists_of_splits_come_before_the_folders_and_may_lie_elsewhere():
    layouts.lists(layouts.samples())
    layouts.put("data/train/ant/unlisted.png", Path("data/train/ant/001.png").read_bytes())
    _, choices = proposal.proposal(proposal.Question(["data"], ["pixels"], None, False, None, None, True))
    assert mentions(choices, "30 of the folders' 31 images")
    shutil.copytree("data", "lists", ignore=shutil.ignore_patterns("train", "test"))
    assert proposed({"path": "lists", "root": "data"}) == {"lists": "lists"}


def test_quiet_calls_print_nothing_and_later_ones_print_again(shapes, capfd):
    config = write_config(shapes, models={"m": floor(2)})
    anchorprobe.compare(layouts.parquet(layouts.samples())["path"], {"m": floor(3)}, quiet=True)
    anchorprobe.features(config, model="m", dataset="shapes", domain="day", split="test", quiet=True)
    anchorprobe.run(config, quiet=True)
    with pytest.raises(anchorprobe.UserError):
        anchorprobe.run("gone.yaml", quiet=True)
    assert capfd.readouterr() == ("", "")
    anchorprobe.run(config)
    assert "m scores" in capfd.readouterr().out


@pytest.mark.cluster
def test_the_notebook_runs_and_prints_plain_text(monkeypatch):
    import nbclient
    import nbformat

    layouts.put(unsplit(write_faint("data/digits", each=3)) / ".complete", "")
    write_checkpoint("timm/resnet18.a1_in1k", anchored=False)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    notebook = nbformat.read(ROOT / "examples/compare.ipynb", 4)
    slow = "from time import sleep\nfrom anchorprobe_core.runtime.terminal import progress\n"
    slow += "with progress('slow', 2) as advance: sleep(1.1); advance(1)"
    notebook.cells.append(nbformat.v4.new_code_cell(slow))
    nbclient.NotebookClient(notebook).execute()
    data, compared, frame, bar = (cell.outputs for cell in notebook.cells if cell.cell_type == "code")
    assert not data
    assert {output.output_type for output in compared[:-1]} == {"stream"}
    assert "\x1b" not in "".join(output.text for output in compared[:-1] if output.name == "stdout")
    assert compared[-1].data["text/html"].count("<tr") == 5
    assert "resnet" in frame[0].data["text/plain"]
    _, drawn, cleared, end = "".join(output.text for output in bar).split("\r")
    assert ("1/2" in drawn, cleared.strip(), end) == (True, "", "")
