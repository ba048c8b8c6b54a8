import html.parser
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from anchorprobe.report.formats import as_latex
from anchorprobe.report.tables import Table
from tests.making import results, write_checkpoint, write_config, write_shapes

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
    assert len(page.links) == 4
    assert all(link.startswith("data:") for link in page.links)
    assert "url(" not in source
    assert [row["model"] for row in results()[:8:4]] == [NAMES[0], "'=1+1"]
    assert json.loads(Path("out/results.json").read_text())["cells"][4]["model"] == "=1+1"
    assert r"\textless{}b\textgreater{}a\_b\&c\%" in next(Path("out/tables").glob("*.verdict.tex")).read_text()
    assert r"\<b\>a\_b\&c%" in next(Path("out/tables").glob("*.verdict.md")).read_text()
    assert [file.read_bytes()[:4] for file in Path("out/figures").iterdir()] == [b"%PDF"] * 5


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and Poppler")
def test_latex_compiles_and_shows_the_names():
    table = as_latex(Table("t", "t", ["model", "gap"], [[name, "+1.0 ± 0.2†"] for name in [*NAMES, "[x]", "*"]], 1))
    Path("t.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], check=True, capture_output=True)
    text = subprocess.check_output(["pdftotext", "t.pdf", "-"], text=True)
    assert all(part in text for part in ("<b>a", "b&c%", "=1+1", "[red]#", "[x]"))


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
