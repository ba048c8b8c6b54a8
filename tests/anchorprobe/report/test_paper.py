"""The tables for a paper, against the per-image predictions."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import anchorprobe
from anchorprobe.report.formats import as_latex
from anchorprobe.report.tables import Best, Table
from tests.making import floor, write_faint

MODELS = ["base", "masked", *(f"small(image_size={size})" for size in (4, 1, 2))]
DOMAINS = ["day", "dusk", "night"]
needs_latex = pytest.mark.skipif(not all(map(shutil.which, ["pdflatex", "pdftotext"])), reason="needs LaTeX, Poppler")


def markdown(output, pattern):
    """The header, the rows by their first cell, and the caption."""
    (file,) = Path(output, "tables").glob(f"{pattern}.md")
    header, _, *rows, _, caption = file.read_text().replace("\\", "").splitlines()
    header, *rows = (line[2:-2].split(" | ") for line in (header, *rows))
    return header[1:], {row[0]: row[1:] for row in rows}, caption


def means(rows):
    return {name: [float(re.search(r"[\d.]+", cell)[0]) for cell in cells] for name, cells in rows.items()}


def accuracy(study, evaluation):
    outside = study.predictions.query("evaluation == @evaluation and setting == 'OOD'")
    return 100 * outside.groupby(["model", "source", "target"])["correct"].mean()


def test_leave_one_out_has_a_row_for_each_model_and_a_column_for_each_held_out_domain(study):
    header, rows, caption = markdown(study.output, "held.paper")
    assert (header, list(rows)) == ([*DOMAINS, "average"], MODELS)
    expected = accuracy(study, "held").droplevel("source")
    for model, found in means(rows).items():
        assert found == pytest.approx([*expected[model][DOMAINS], expected[model].mean()], abs=0.0501)
    assert all(
        part in caption for part in ("held-out domain", "60 to 72 images", "images, 2 pretraining seeds and resamples")
    )


def test_the_highest_of_each_column_is_bold_in_every_format(study):
    _, rows, _ = markdown(study.output, "held.paper")
    unseen = {name: [re.sub(r".*\(", "", cell) for cell in cells] for name, cells in rows.items()}
    values = np.array(list(means(unseen).values()))
    best = values == values.max(0)
    assert 0 < best.mean() < 0.6
    assert [[cell.startswith("**") for cell in cells] for cells in rows.values()] == best.tolist()
    lines = (study.output / "tables/held.paper.tex").read_text().split("\\midrule\n")[1].splitlines()[: len(MODELS)]
    assert [["textbf" in cell for cell in line.split(" & ")[1:]] for line in lines] == best.tolist()
    shown = (
        (study.output / "report.html")
        .read_text()
        .split(">held</summary>")[1]
        .split("For a paper")[1]
        .split("</table>")[0]
    )
    assert [bool(kind) for kind in re.findall(r'<td class="(best|)">', shown)] == best.ravel().tolist()


def test_several_sources_have_a_column_for_each_pair(study):
    header, rows, caption = markdown(study.output, "pairs-shots-3-*.paper")
    pairs = [(source, target) for source in DOMAINS for target in DOMAINS if source != target]
    assert header == [*(f"{source} → {target}" for source, target in pairs), "average"]
    expected = accuracy(study, "pairs(shots=3)")
    for model, found in means(rows).items():
        assert found == pytest.approx([*expected[model][pairs], expected[model].mean()], abs=0.0501)
    assert ["§" in cell for cell in rows["base"]] == [source == "dusk" for source, _ in pairs] + [True]
    assert all(part in caption for part in ("on 3 images of each class", "2 draws", "§ Some classes"))


def test_many_corruptions_are_averaged_by_severity(study):
    header, rows, _ = markdown(study.output, "shifted.paper")
    assert header == ["severity 1", "severity 3", "severity 5", "average"]
    cells = accuracy(study, "shifted")["masked"]["lab"]
    expected = [*cells.groupby(cells.index.str[-1]).mean(), cells.mean()]
    assert means(rows)["masked"] == pytest.approx(expected, abs=0.0501)


def test_the_table_by_domain_has_the_models_under_each_source_for_each_swept_value(study):
    header, rows, caption = markdown(study.output, "pairs-shots-all-*.domains.image_size-2-*")
    assert header == [f"source: {source} {model}" for source in DOMAINS for model in ("base", "masked", "small")]
    assert "image_size=2" in caption
    expected = accuracy(study, "pairs(shots=all)")
    for target, cells in rows.items():
        for cell, (source, model) in zip(
            cells, [(s, m) for s in DOMAINS for m in [*MODELS[:2], MODELS[4]]], strict=True
        ):
            assert cell == "–" if source == target else f"{expected[model, source, target]:.1f} " in cell
    assert list(rows) == DOMAINS


def test_the_overview_has_a_column_for_each_evaluation_and_no_mean_of_one_data_set(study):
    header, rows, _ = markdown(study.output, "overview")
    names = ["pairs(shots=3)", "pairs(shots=1)", "pairs(shots=all)", "held", "shifted"]
    assert header == [f"OOD {name}" for name in names]
    assert means(rows)["masked"] == pytest.approx([accuracy(study, n)["masked"].mean() for n in names], abs=0.0501)


def test_the_mean_over_data_sets_weighs_them_equally(blank_figures):
    roots = {"one": write_faint("one", ["x"], each=20), "three": write_faint("three", seed=1)}
    config = {
        "output": "out",
        "datasets": {name: {"kind": "folders", "root": root} for name, root in roots.items()},
        "models": {"a": floor(8), "b": floor(6)},
        "verdict": {"refits": 0},
        "evaluations": {
            "one": {"dataset": "one", "probe": {"C": 1}},
            "three": {"dataset": "three", "sources": ["day"], "probe": {"C": 1}},
        },
    }
    scored = anchorprobe.results(anchorprobe.run(config)).predictions(model="b")
    header, rows, _ = markdown("out", "overview")
    assert header == ["ID one", "OOD three", "average"]
    weights = {"x": 0.5, "dusk": 0.25, "night": 0.25}
    parts = [(weight, scored.query("target == @target")["correct"]) for target, weight in weights.items()]
    mean = sum(weight * correct.mean() for weight, correct in parts)
    freedom = 1 / sum(weight**2 / len(correct) for weight, correct in parts) - 1
    width = stats.t.ppf(0.975, freedom) * np.linalg.norm([weight * correct.sem() for weight, correct in parts])
    width = np.hypot(width, stats.norm.ppf(0.975) ** 2 / (freedom + 1))
    assert rows["b"][-1].strip("*") == f"{100 * mean:.1f} ± {100 * width:.1f}"
    assert json.loads(Path("out/results.json").read_text())["overall"][1]["half_width"] == pytest.approx(width)


def test_a_caption_says_what_moves_the_numbers(blank_figures):
    shifts = {"names": ["noise", "fog"], "severities": [1, 3]}
    config = {
        "output": "out",
        "datasets": {"d": {"kind": "folders", "root": write_faint("d"), "limit_per_class": 4, "corruptions": shifts}},
        "models": {"a": floor(2), "b": floor(3), "k": floor(2) | {"probe": {"kind": "knn", "shots": 1}}},
        "evaluations": {
            "few": {"dataset": "d", "sources": ["day"], "whole_targets": True, "restrict_classes": ["night"]}
            | {"probe": {"C": 1, "shots": 5, "draws": 2}},
            "all": {"dataset": "d", "sources": ["day"], "targets": ["day"], "folds": 2, "probe": {"C": 1, "draws": 2}},
        },
    }
    anchorprobe.run(config)
    few, overview = (markdown("out", name)[2] for name in ("few.paper", "overview"))
    heads = "a linear probe on up to 5 images of each class (the smallest has 4)"
    assert f"of {heads}; for k, of a nearest-neighbour classifier on 1 image of each class." in few
    assert "whether or not the source holds the clean domain" in few
    for remark in ("not the test split alone", "on night the head chooses", "cut to 4 images"):
        assert remark in few
        assert remark in overview
    assert "for a in all, b in all, of a linear probe" in overview
    assert "In all, scores are from 2-fold" in overview
    assert "fold" not in few


def compiled(*tables):
    body = "\\clearpage\n".join(tables)
    Path("t.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
    )
    log = subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], capture_output=True, text=True, errors="replace")
    assert log.returncode == 0, log.stdout
    return log.stdout, subprocess.check_output(["pdftotext", "-layout", "t.pdf", "-"], text=True)


@needs_latex
def test_every_table_compiles_and_those_for_a_paper_fit_the_page(study):
    tables = [file.read_text() for file in sorted(study.output.glob("tables/*.tex"))]
    compiled(*tables)
    log, text = compiled(*(table for table in tables if "\\caption" in table))
    assert "Overfull" not in log
    assert "multiply" not in log
    assert re.search(r"model +day +dusk +night +average", text)


@needs_latex
@pytest.mark.parametrize("is_for_paper", [False, True])
def test_names_stay_text_in_latex(is_for_paper):
    names = ["<b>a&c%", "=1+1", "$\\frac{$[red]#|~^", "[x]", "*", "a--b", "\\input{t}", "α≥−1"]
    rows = [[name, Best("1.0 ± 0.2†")] for name in names]
    table = Table("t", "t", ["model", names[0]], rows, 1, " ".join(names), ("", names[2]), is_for_paper)
    _, text = compiled(as_latex(table, "t"))
    assert all(part in text for part in ("<b>a&c%", "=1+1", "[red]#", "[x]", "a--b", "\\input{t}"))


@needs_latex
def test_a_table_of_thirty_arms_by_thirty_pairs_is_cut_to_fit():
    columns = [(f"source{s} →", f"target{t}") for s in range(6) for t in range(5)]
    rows = [[f"arm{row}", *(f"{row}.{column} ± 1.0" for column in range(30))] for row in range(30)]
    groups, header = zip(("", "model"), *columns, strict=True)
    log, text = compiled(as_latex(Table("t", "t", list(header), rows, 1, "All.", groups, is_for_paper=True), "t"))
    assert "Overfull" not in log
    assert "too large" not in log
    assert {f"29.{column}" for column in range(30)} <= set(re.findall(r"\d+\.\d+", text))
