"""Fills the tables of study.md from the CSV files under docs/study: python docs/write_study.py"""

import csv
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import fmean

DOCS = Path(__file__).parent
ARMS = ("anchored", "uniform", "label")
Row = dict[str, str]


def read(study: str, file: str, **wanted: str) -> list[Row]:
    with (DOCS / "study" / study / f"{file}.csv").open(newline="") as opened:
        return [row for row in csv.DictReader(opened) if wanted.items() <= row.items()]


def mean(rows: list[Row], column: str) -> str:
    return f"{100 * fmean(float(row[column]) for row in rows):.1f}" if rows else ""


def against_baseline(study: str, setting: str, **wanted: str) -> str:
    """Accuracy, then the difference with its 95% interval, in bold if it survives the correction."""
    text = mean(read(study, "results", setting=setting, **wanted), "accuracy")
    for row in read(study, "comparisons", scope=f"mean {setting}", **wanted):
        gap = f"{100 * float(row['difference']):+.1f} ± {100 * float(row['half_width']):.1f}"
        text += f" (**{gap}**)" if row["verdict"] in ("better", "worse") else f" ({gap})"
    return text


def models(study: str) -> list[str]:
    return list(dict.fromkeys(row["model"] for row in read(study, "results")))


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def fashion() -> str:
    names = ("noise", "blur", "contrast", "brightness", "fog", "jpeg")
    rows = (
        [
            model,
            *(against_baseline("fashion", setting, model=model) for setting in ("ID", "OOD")),
            *(
                mean(read("fashion", "results", model=model, target=f"fashion+synthetic_{n}_3"), "accuracy")
                for n in names
            ),
        ]
        for model in models("fashion")
    )
    return table(["arm", "clean", "corrupted", *names], rows)


def safety() -> str:
    scores = ("energy", "max_softmax", "spread")
    rows = (
        [
            model,
            *(mean(read("fashion", "results", model=model, setting=s), "smoothed_ece") for s in ("ID", "OOD")),
            *(mean(read("fashion", "anomalies", model=model, score=score), "auroc") for score in scores),
        ]
        for model in models("fashion")
    )
    return table(["arm", "smECE, clean", "smECE, corrupted", *(f"AUROC, `{score}`" for score in scores)], rows)


def reference_sets() -> str:
    rows = (
        [
            model.replace("(reference_set_size=", ", ").replace("null", "all").rstrip(")"),
            *(against_baseline("reference-sets", setting, model=model) for setting in ("ID", "OOD")),
        ]
        for model in models("reference-sets")
    )
    return table(["arm, references", "clean", "corrupted"], rows)


def pacs() -> str:
    columns = [(probe, setting) for probe in ("plain", "anchored") for setting in ("ID", "OOD")]
    rows = (
        [model, *(against_baseline("pacs", setting, model=model, evaluation=probe) for probe, setting in columns)]
        for model in models("pacs")
    )
    return table(["arm", *(f"{probe} probe, {setting}" for probe, setting in columns)], rows)


def protocols(data: str) -> str:
    studies = [f"protocols-{data}-{arm}" for arm in ARMS]
    rows = (
        [
            re.sub(r"^other\(protocol=|[(,]count=.*", "", model).replace("default", "random (default)"),
            read(studies[0], "results", model=model)[0]["passes"],
            *(against_baseline(study, "OOD", model=model) for study in studies),
            mean([row for study in studies for row in read(study, "results", model=model, setting="ID")], "accuracy"),
        ]
        for model in models(studies[0])
    )
    return table(
        ["protocol", "passes", "OOD, anchored", "OOD, masked-uniform", "OOD, masked-label", "ID, all three"], rows
    )


def page() -> str:
    tables: dict[str, Callable[[], str]] = {make.__name__: make for make in (fashion, safety, reference_sets, pacs)}
    tables |= {f"protocols_{data}": partial(protocols, data) for data in ("fashion", "pacs")}
    text = (DOCS / "study.md").read_text(encoding="utf-8")
    return re.sub(r"(<!-- table: (\w+) -->\n)(\|.*\n)*", lambda match: match[1] + tables[match[2]](), text)


if __name__ == "__main__":
    (DOCS / "study.md").write_text(page(), encoding="utf-8")
