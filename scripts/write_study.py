"""Fills the tables of docs/study.md from the CSV files in study_results: python scripts/write_study.py [runs/study]

Given a folder of runs, it first replaces those files with what the tables use of the folder's own, and draws
the landscape.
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

from anchorprobe.report.measured import landscapes
from anchorprobe.report.tables import by_evaluation, to_decide
from anchorprobe_core.storage.formats import read_document

ROOT = Path(__file__).parent.parent
PAGE, KEPT = ROOT / "docs/study.md", ROOT / "study_results"
COLUMNS = {
    "results": ["evaluation", "model", "seed", "setting", "passes", "accuracy"],
    "comparisons": [
        *("evaluation", "model", "scope", "difference", "half_width", "corrected_half_width", "verdict"),
        *("comparisons", "images", "seeds_needed", "images_needed"),
    ],
    "anomalies": ["model", "seed", "score", "auroc"],
    "safety": [
        *("evaluation", "metric", "model", "baseline", "difference", "half_width", "corrected_half_width", "verdict"),
        *("comparisons", "looks", "seeds", "images", "seeds_needed", "images_needed"),
    ],
    "widths": ["model", "seed", "setting", "centre", "width", "at_edge"],
    "inference": ["model", "seed", "milliseconds"],
}
MAIN = {"fashion": "Fashion-MNIST", "cifar": "CIFAR-100"}
"""The studies that named their pairs beforehand."""
MORE_OF_MAIN = {"results": ["target", "smoothed_ece"], "comparisons": ["baseline", "looks", "seeds"]}
PAIRS = [("masked-uniform", "standard"), ("masked-label", "standard"), ("masked-label", "control")]
CORRUPTIONS = ("noise", "blur", "contrast", "brightness", "fog", "jpeg")
SETTINGS = ("ID", "OOD")
SAMPLED = ("seeds", "draws", "images")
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


def over_seeds(rows: list[Row], column: str, scale: float = 100, digits: int = 1) -> str:
    """The mean, with Student's 95% interval over seeds if there are several."""
    if not rows:
        return "n/a"
    seeds = [
        scale * fmean(float(row[column]) for row in rows if row["seed"] == seed)
        for seed in sorted({row["seed"] for row in rows})
    ]
    text = f"{fmean(seeds):.{digits}f}"
    if len(seeds) > 1:
        text += f" ± {t.ppf(0.975, len(seeds) - 1) * stdev(seeds) / len(seeds) ** 0.5:.{digits}f}"
    return text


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
    def each_seed(rows: list[Row]) -> str:
        seeds = dict.fromkeys(row["seed"] for row in rows)
        return ", ".join(mean([row for row in rows if row["seed"] == seed]) for seed in seeds)

    rows = (
        [
            model.replace("(blend=1.0)", "").replace("(blend=0.5)", ", blend 0.5"),
            passes(study, model),
            *(against_baseline(study, setting, model=model) for setting in SETTINGS),
            each_seed(read(study, model=model, setting="OOD")),
        ]
        for model in models(study)
    )
    return table(["model", "passes", *SETTINGS, "OOD, each seed"], rows)


def outcome(row: Row) -> str:
    """The verdict and its interval; and what would decide one that is undecided."""
    gap = f"{100 * float(row['difference']):+.1f} ± {100 * float(row['corrected_half_width']):.1f}"
    if row["verdict"] != "undecided":
        return f"**{row['verdict']}**, {gap}"
    needed = to_decide({f"{name}_needed": int(float(row.get(f"{name}_needed") or 0)) for name in SAMPLED})
    return f"undecided, {gap}; needs {needed or 'over 100 seeds'}"


def verdicts(measure: str) -> str:
    """Of the named pairs. `measure` is accuracy, or a `metric` of safety.csv."""
    if measure == "accuracy":
        file, wanted = "comparisons", {"scope": "mean OOD"}
        questions = [(f"{name}, corrupted", study, "corruptions") for study, name in MAIN.items()]
        questions.append(("CIFAR-100, probed on PACS", "cifar", "pacs"))
    else:
        file, wanted = "safety", {"metric": measure}
        questions = [(name, study, "classifier") for study, name in MAIN.items()]
    rows = []
    for name, study, evaluation in questions:
        found = (read(study, file, evaluation=evaluation, model=a, baseline=b, **wanted) for a, b in PAIRS)
        rows.append([name, *(outcome(row) for (row,) in found)])
    return table(["trained on", *(f"{model} against {baseline}" for model, baseline in PAIRS)], rows)


def scores(study: str) -> str:
    probed = {"clean": ("corruptions", "ID"), "corrupted": ("corruptions", "OOD"), "PACS": ("pacs", "OOD")}
    probed = {name: place for name, place in probed.items() if read(study, evaluation=place[0])}
    rows = []
    for model in models(study):
        row = [model, str(len({row["seed"] for row in read(study, model=model)}))]
        for evaluation, setting in probed.values():
            row.append(over_seeds(read(study, model=model, evaluation=evaluation, setting=setting), "accuracy"))
        row.append(over_seeds(read(study, model=model, evaluation="classifier", setting="OOD"), "smoothed_ece"))
        rows.append([*row, over_seeds(read(study, "anomalies", model=model, score="energy"), "auroc")])
    return table(["model", "seeds", *probed, "smECE, corrupted", "AUROC of anomalies"], rows)


def corruptions(study: str) -> str:
    rows = []
    for model in models(study):
        own = read(study, model=model, evaluation="corruptions")
        rows.append([model, *(mean([row for row in own if f"_{name}_" in row["target"]]) for name in CORRUPTIONS)])
    return table(["model", *CORRUPTIONS], rows)


def widths(study: str) -> str:
    def cells(model: str, setting: str) -> list[str]:
        rows = read(study, "widths", model=model, setting=setting)
        bound = "≥ " if any(row["at_edge"] == "True" for row in rows) else ""
        return [mean(rows, "centre"), bound + over_seeds(rows, "width", scale=1, digits=2)]

    rows = ([model, *cells(model, "ID"), *cells(model, "OOD")] for model in models(study))
    return table(["model", "centre, ID", "width, ID", "centre, OOD", "width, OOD"], rows)


def protocols(study: str) -> str:
    def name(model: str) -> str:
        return re.sub(r"^other\(protocol=|\(count=.*|\)$", "", model).replace("default", "random (default)")

    rows = (
        [
            *(name(model), passes(study, model)),
            f"{fmean(float(row['milliseconds']) for row in read(study, 'inference', model=model)):.2f}",
            *(against_baseline(study, setting, model=model) for setting in SETTINGS),
        ]
        for model in models(study)
    )
    return table(["protocol, or model", "passes", "ms an image", *SETTINGS], rows)


def page() -> str:
    """study.md, with a fresh table under each `<!-- table: <function> <study> -->`."""
    makers: dict[str, Callable[[str], str]] = {
        make.__name__: make for make in (verdicts, scores, corruptions, accuracy, widths, protocols)
    }
    text = PAGE.read_text(encoding="utf-8")
    return re.sub(
        r"(<!-- table: (\w+) (\S+) -->\n)(\|.*\n)*", lambda found: found[1] + makers[found[2]](found[3]), text
    )


def collect(runs: Path) -> None:
    for name, columns in COLUMNS.items():
        for file in runs.glob(f"*/{name}.csv"):
            more = MORE_OF_MAIN.get(name, []) if file.parent.name in MAIN else []
            # As text, since rounding again would move a figure that lies on a tie.
            table = pd.read_csv(file, dtype=str)[columns + more]
            if name == "comparisons":
                table = table[table["scope"].str.startswith("mean")]
            (folder := KEPT / file.parent.name).mkdir(parents=True, exist_ok=True)
            table.to_csv(folder / file.name, index=False, lineterminator="\n")


def draw(results: Path) -> None:
    """The report's own figure, as a picture that a page of Markdown can show."""
    part = by_evaluation(read_document(results, "results"))["fashion"]
    landscapes(part, "OOD").savefig(PAGE.with_name("landscape.png"), dpi=110)


if __name__ == "__main__":
    for runs in sys.argv[1:]:
        collect(Path(runs))
        if (landscape := Path(runs, "landscape/results.json")).exists():
            draw(landscape)
    PAGE.write_text(page(), encoding="utf-8")
