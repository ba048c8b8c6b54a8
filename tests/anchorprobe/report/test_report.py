import html.parser
import json
import os
from itertools import product
from pathlib import Path

import numpy as np

import anchorprobe
from tests.making import evaluate, picture, results, write_checkpoint, write_config, write_shapes

NAMES = ["<b>a_b&c%", "=1+1", "_$\\frac{$[red]#|~^"]


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_users_names_stay_text_everywhere(cli):
    root = write_shapes(Path("data"), domains=NAMES[:2], classes=NAMES[:2])
    write_checkpoint("model")
    models = {name: {"weights": "model"} for name in NAMES[:2]}
    models[NAMES[2]] = {"pretrain": {"domains": None}, "sweep": {"probe.C": [1, 2]}}
    evaluations = {"../" + NAMES[0]: {"dataset": "shapes", "probe": {"C": 1}}}
    shown = cli("run", write_config(root, models=models, evaluations=evaluations, note=NAMES[0])).out
    source = Path("out/report.html").read_text()
    page = Page(source)
    assert all(name in shown and name in page.text for name in NAMES)
    assert not page.tags & {"b", "script", "link"}
    assert {link.partition(";")[0] for link in page.links if link[0] != "#"} == {
        "data:image/svg+xml",
        "examples.html#evaluation-1",
    }
    examples = Page(Path("out/examples.html").read_text())
    assert NAMES[0] in examples.text and not examples.tags & {"b", "script", "link"}
    cell = Page(anchorprobe.results("out")._repr_html_())
    assert all(name in cell.text for name in NAMES)
    assert "b" not in cell.tags
    assert "url(" not in source
    assert [row["model"] for row in results()[:8:4]] == [NAMES[0], "'=1+1"]
    assert json.loads(Path("out/results.json").read_text())["cells"][4]["model"] == "=1+1"
    assert r"\textless{}b\textgreater{}a\_b\&c\%" in next(Path("out/tables").glob("*.verdict.tex")).read_text()
    assert r"\<b\>a\_b\&c%" in next(Path("out/tables").glob("*.verdict.md")).read_text()
    assert [file.read_bytes()[:4] for file in Path("out/figures").iterdir()] == [b"%PDF"] * 7


def test_the_report_follows_the_config_and_spares_the_users_files(shapes, cli):
    write_checkpoint("model")
    config = write_config(shapes, models={"m": {"weights": "model"}})
    cli("run", config)
    Path("out/figures/mine.pdf").write_text("mine")
    Path("out/report.html").unlink()
    cli("report", config)
    assert Path("out/report.html").exists()
    cli("run", config, "evaluations={other: {dataset: shapes, probe: {C: 1}}}")
    assert {file.name.partition(".")[0] for file in Path("out/figures").iterdir()} == {"mine", "other"}


def test_names_that_are_not_utf_8_or_look_like_missing_values_stay_apart(cli):
    classes = [os.fsdecode(b"caf\xe9"), os.fsdecode(b"caf\xe8"), "nan"]
    for domain, split, (label, name) in product(("NA", "None"), ("train", "test"), enumerate(classes)):
        (folder := Path("data", domain, split, name)).mkdir(parents=True)
        for number in range(2):
            picture(np.random.default_rng([number, len(domain), len(split)]), label).save(folder / f"{number}.png")
    evaluate(cli, "data", {}, datasets={"shapes": {"kind": "folders"}})
    document = json.loads(Path("out/results.json").read_text())
    assert [row["target"] for row in document["summary"]] == [None, None, "NA", "None", "NA", "None"]
    assert set(document["per_class"][0]["accuracy"]) == set(classes)
    assert set(anchorprobe.results("out").predictions()["label"]) == set(classes)


def test_a_domain_and_a_model_that_are_not_utf_8_reach_every_figure(cli):
    (write_shapes(Path("data"), train=2, test=2) / "night").rename(os.fsdecode(b"data/caf\xe9"))
    models = {
        "base": {"pretrain": {"steps": 1, "batch_size": 4}},
        "caf\x01": {"weights": "model", "sweep": {"probe.C": [1, 2]}},
    }
    evaluate(cli, "data", {}, datasets={"shapes": {"kind": "folders"}}, models=models)
    assert {row["target"] for row in results()} == {"day", r"caf\udce9"}
    assert len(list(Path("out/figures").iterdir())) == 6
