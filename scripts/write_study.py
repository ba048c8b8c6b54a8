"""Fills the tables of docs/study.md from the CSV files in study_results: python scripts/write_study.py [runs/study]

Given a folder of runs, it first replaces those files with what the tables use of the folder's own.
"""

import csv
import re
import sys
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from statistics import fmean, stdev

import pandas as pd
from scipy.stats import t

ROOT = Path(__file__).parent.parent
PAGE, KEPT = ROOT / "docs/study.md", ROOT / "study_results"
COLUMNS = {
    "results": ["evaluation", "model", "seed", "setting", "passes", "accuracy"],
    "comparisons": ["evaluation", "model", "scope", "difference", "corrected_half_width", "verdict"],
    "anomalies": ["model", "seed", "score", "auroc"],
}
MORE_COLUMNS = {("fashion", "results"): ["target", "smoothed_ece"]}
CORRUPTIONS = ("noise", "blur", "contrast", "brightness", "fog", "jpeg")
SETTINGS = ("ID", "OOD")
Row = dict[str, str]


@cache
def _rows(study: str, file: str) -> list[Row]:
    with (KEPT / study / f"{file}.csv").open(newline="", encoding="utf-8") as opened:
        return list(csv.DictReader(opened))


def read(study: str, file: str = "results", **wanted: str) -> list[Row]:
    return [row for row in _rows(study, file) if wanted.items() <= row.items()]


def models(study: str) -> list[str]:
    return list(dict.fromkeys(row["model"] for row in read(study)))


def passes(study: str, model: str) -> str:
    (count,) = {row["passes"] for row in read(study, model=model)}
    return count


def mean(rows: list[Row], column: str = "accuracy") -> str:
    return f"{100 * fmean(float(row[column]) for row in rows):.1f}"


def over_seeds(rows: list[Row], column: str) -> str:
    """The mean, with Student's 95% interval over seeds."""
    if not rows:
        return "n/a"
    seeds = [fmean(float(row[column]) for row in rows if row["seed"] == s) for s in {row["seed"] for row in rows}]
    return f"{mean(rows, column)} ± {100 * t.ppf(0.975, len(seeds) - 1) * stdev(seeds) / len(seeds) ** 0.5:.1f}"


def against_baseline(study: str, setting: str, **wanted: str) -> str:
    """Accuracy, then the difference with the interval that decides its verdict, in bold if that excludes zero."""
    text = mean(read(study, setting=setting, **wanted))
    for row in read(study, "comparisons", scope=f"mean {setting}", **wanted):
        gap = f"{100 * float(row['difference']):+.1f} ± {100 * float(row['corrected_half_width']):.1f}"
        text += f" (**{gap}**)" if row["verdict"] in ("better", "worse") else f" ({gap})"
    return text


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def accuracy(study: str) -> str:
    rows = (
        [
            model.replace("(reference_set_size=", ", ").replace("null", "all").rstrip(")"),
            passes(study, model),
            *(against_baseline(study, setting, model=model) for setting in SETTINGS),
        ]
        for model in models(study)
    )
    return table(["arm", "passes", "clean", "corrupted"], rows)


def corruptions(study: str) -> str:
    rows = (
        [
            model,
            *(over_seeds(read(study, model=model, target=f"fashion+synthetic_{n}_3"), "accuracy") for n in CORRUPTIONS),
        ]
        for model in models(study)
    )
    return table(["arm", *CORRUPTIONS], rows)


def safety(study: str) -> str:
    scores = ("energy", "max_softmax", "spread")
    rows = (
        [
            model,
            *(over_seeds(read(study, model=model, setting=setting), "smoothed_ece") for setting in SETTINGS),
            *(over_seeds(read(study, "anomalies", model=model, score=score), "auroc") for score in scores),
        ]
        for model in models(study)
    )
    return table(["arm", "smECE, clean", "smECE, corrupted", *(f"AUROC, `{score}`" for score in scores)], rows)


def probes(study: str) -> str:
    columns = [(probe, setting) for probe in ("plain", "anchored") for setting in SETTINGS]
    rows = (
        [model, passes(study, model), *(against_baseline(study, s, model=model, evaluation=p) for p, s in columns)]
        for model in models(study)
    )
    return table(["arm", "passes", *(f"{probe} probe, {setting}" for probe, setting in columns)], rows)


def protocols(prefix: str) -> str:
    arms = {"anchored": "anchored", "masked-uniform": "uniform", "masked-label": "label"}
    studies = [f"{prefix}-{suffix}" for suffix in arms.values()]
    rows = (
        [
            re.sub(r"^other\(protocol=|[(,]count=.*|\)$", "", model).replace("default", "random (default)"),
            passes(studies[0], model),
            *(against_baseline(study, "OOD", model=model) for study in studies),
            mean([row for study in studies for row in read(study, model=model, setting="ID")]),
        ]
        for model in models(studies[0])
    )
    return table(["protocol", "passes", *(f"OOD, {arm}" for arm in arms), "ID, all three"], rows)


def page() -> str:
    """study.md, with a fresh table under each `<!-- table: <function> <study> -->`."""
    makers: dict[str, Callable[[str], str]] = {
        make.__name__: make for make in (accuracy, corruptions, safety, probes, protocols)
    }
    text = PAGE.read_text(encoding="utf-8")
    return re.sub(
        r"(<!-- table: (\w+) (\S+) -->\n)(\|.*\n)*", lambda found: found[1] + makers[found[2]](found[3]), text
    )


def collect(runs: Path) -> None:
    for name, columns in COLUMNS.items():
        for file in runs.glob(f"*/{name}.csv"):
            # As text, since rounding again would move a figure that lies on a tie.
            table = pd.read_csv(file, dtype=str)[columns + MORE_COLUMNS.get((file.parent.name, name), [])]
            if name == "comparisons":
                table = table[table["scope"].str.startswith("mean")]
            (folder := KEPT / file.parent.name).mkdir(parents=True, exist_ok=True)
            table.to_csv(folder / file.name, index=False, lineterminator="\n")


if __name__ == "__main__":
    for runs in sys.argv[1:]:
        collect(Path(runs))
    PAGE.write_text(page(), encoding="utf-8")
