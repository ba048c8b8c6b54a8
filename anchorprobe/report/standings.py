"""What the report leads with: the models from best to worst, with their verdicts and their costs."""

from typing import NamedTuple

from anchorprobe.report import captions
from anchorprobe.report.tables import (
    Best,
    Row,
    Table,
    bare_score,
    by_evaluation,
    distinct,
    interval,
    main_means,
    marks,
    score,
    select,
    size_notes,
    to_decide,
    with_and,
)
from anchorprobe.report.units import Unit
from anchorprobe.study.about import averaged
from anchorprobe_core.errors import listing

MOST_ROWS = 12
_MOST_EVALUATIONS = 6


class Standing(NamedTuple):
    """In one evaluation, or over all of them."""

    evaluation: str | None
    setting: str | None
    rows: list[Row]
    """Of the ranking."""
    compared: list[Row]
    """With the best model if the answer is a ranking, and else as the config asks."""


def standings(results: Row) -> list[Standing]:
    """Each that has an answer. Only a ranking has one over all evaluations, which comes first."""
    found, verdict = [], results["verdict"]
    for name in distinct(results["ranking"], "evaluation"):
        rows, means = select(results["ranking"], evaluation=name), select(results["summary"], evaluation=name)
        setting = main_means({"summary": means})[0]["setting"] if means else None
        if verdict["ranks"]:
            compared = select(results["pairs"], evaluation=name, baseline=rows[0]["model"])
        else:
            compared = select(results["comparisons"], evaluation=name, scope=f"mean {setting}")
            compared = select(compared, in_answer=True) if verdict["is_named"] else compared
        if verdict["ranks"] or name is not None:
            found.append(Standing(name, setting, rows, compared))
    return found


def leading(results: Row) -> list[Standing]:
    """That over all evaluations, and that of each which is not in it. A ranking leads with its first head alone."""
    found, evaluations = standings(results), results["evaluations"]
    aside = averaged(evaluations) if found[0].evaluation is None else []
    aside += [name for name, about in evaluations.items() if about["repeats"] and results["verdict"]["ranks"]]
    return [one for one in found if one.evaluation not in aside]


def evaluations_in(results: Row, standing: Standing) -> list[str]:
    return averaged(results["evaluations"]) if standing.evaluation is None else [standing.evaluation]


def is_in_answer(compared: Row) -> bool:
    """A floor that beats the baseline must not go unsaid."""
    return compared.get("in_answer", True) or compared["verdict"] == "better"


def worst_subgroups(results: Row, standing: Standing) -> dict[str, Row]:
    """By model."""
    rows = select(results["subgroups"], evaluation=standing.evaluation, setting=standing.setting, subgroup="worst")
    return {row["model"]: row for row in rows}


def standing_table(results: Row, standing: Standing, most: int | None = None) -> Table:
    """Of the `most` best models. One that is compared with several has a line for each."""
    rows, baselines = standing.rows[:most], distinct(standing.compared, "baseline")
    against = f"vs {baselines[0]}" if len(baselines) == 1 else "difference"
    against = "vs best" if results["verdict"]["ranks"] else against
    lines: list[dict[str, str]] = []
    for row in rows:
        verdicts = [_verdict(one, against, len(baselines) > 1) for one in select(standing.compared, model=row["model"])]
        first, *others = verdicts or [{}]
        lines += [_scores(results, standing, row) | first | _costs(row), *others]
    unit, parts = Unit.of(rows[0]), _parts(results, standing)
    lines.append({"model": "chance", "score": unit.number(rows[0]["chance"])})
    for key, own in parts.items():
        lines[-1][key] = unit.number(own[0]["chance"])
    header = ["model", "rank", "score", "against", against, "verdict", "needed to decide", "worst subgroup"]
    header += ["parameters", "GFLOPs", "images/s", "each seed", *parts]
    cells = [[line.get(key, "") for key in header] for line in lines]
    title = "All evaluations" if standing.evaluation is None else standing.evaluation
    caption = " ".join(_caption(results, standing, len(rows)))
    groups = tuple(f"{unit.called} on" if key in parts else "" for key in header if parts)
    names = [unit.called if key == "score" else key.removeprefix("\0") for key in header]
    return Table("ranking", title, names, cells, 1, caption, groups).without_empty_columns()


def _parts(results: Row, standing: Standing) -> dict[str, list[Row]]:
    """The ranking in each evaluation that it is over, under a key that no other column has."""
    names = evaluations_in(results, standing)
    is_shown = 1 < len(names) <= _MOST_EVALUATIONS
    return {f"\0{name}": select(results["ranking"], evaluation=name) for name in names if is_shown}


def _scores(results: Row, standing: Standing, row: Row) -> dict[str, str]:
    if row["score"] is None:
        return {"model": row["model"], "score": ("all seen" if row["images_seen"] else "undefined") + marks(row)}
    line = {"model": row["model"], "score": score(row) + marks(row)}
    if worst := worst_subgroups(results, standing).get(row["model"]):
        line["worst subgroup"] = Unit.of(worst).between(worst["score"], worst["low"], worst["high"]) + marks(row)
    if results["verdict"]["ranks"] and len(standing.rows) > 1:
        line["rank"] = " to ".join(map(str, dict.fromkeys((row["best_rank"], row["worst_rank"]))))
    if row["seeds"] > 1:
        line["each seed"] = ", ".join(map(Unit.of(row).number, row["by_seed"]))
    for key, own in _parts(results, standing).items():
        (shown,) = map(bare_score, select(own, model=row["model"]))
        line[key] = Best(shown) if shown == bare_score(own[0]) and len(own) > 1 else shown
    return line


def _verdict(row: Row, column: str, names_baseline: bool) -> dict[str, str]:
    line = {column: interval(row), "verdict": row["verdict"] or "no verdict", "needed to decide": to_decide(row)}
    return line | ({"against": row["baseline"]} if names_baseline else {})


def _costs(row: Row) -> dict[str, str]:
    return {
        "parameters": millions(row["parameters"]) if row["parameters"] else "",
        "GFLOPs": roughly(row["flops"] / 1e9) if row["flops"] else "",
        "images/s": roughly(row["images_per_second"]) if row["images_per_second"] else "",
    }


def millions(count: float) -> str:
    return f"{roughly(count / 1e6)}M" if count >= 1e6 else roughly(count)


def roughly(value: float) -> str:
    """To two digits, and with no exponent."""
    return f"{float(f'{value:.2g}'):,f}".rstrip("0").rstrip(".")


def _caption(results: Row, standing: Standing, shown: int) -> list[str]:
    verdict, count = results["verdict"], len(standing.rows)
    parts = [part for name, part in by_evaluation(results).items() if name in evaluations_in(results, standing)]
    cells = [cell for part in parts for cell in select(part["cells"], setting=main_means(part)[0]["setting"])]
    mean = ", as a mean over the evaluations" if standing.evaluation is None else ""
    unit = Unit.of(standing.rows[0])
    heading = unit.heading.replace("Top-1 a", "A")
    sentences = [f"{heading} of {captions.heads(parts, cells)}{mean}.", *captions.metric(parts)]
    sentences.append(captions.coverage(cells))
    if worst := list(worst_subgroups(results, standing).values()):
        by = f"{Unit.of(worst[0]).called} over {with_and(parts[0]['subgroups'])}"
        sentences.append(f"The worst subgroup is by {by}, and its interval allows for picking it.")
    sentences += captions.absences(parts)
    if shown < count:
        sentences.append(f"These are the best {shown} of {count} models; ranking.csv has all.")
    if standing.compared:
        sentences.append("Differences are paired, and corrected for multiple comparisons.")
    if len({row["seeds"] for row in standing.rows} - {1}) > 1:
        sentences.append("A difference is on the seeds that both models have, so it may not be that of their scores.")
    if floors := [row["model"] for row in standing.compared if not is_in_answer(row)]:
        sentences.append(f"Raw pixels are shown for scale, and do not count toward the answer: {listing(floors, 3)}.")
    if _parts(results, standing) and count > 1:
        sentences.append("Bold is the best in an evaluation, whether significant or not.")
    if select(standing.compared, verdict="same"):
        sentences.append(f"The same means within {unit.margin(verdict['margin'])}.")
    if distinct(standing.compared, "holds_for") == ["these weights"]:
        sentences.append("This compares these checkpoints; training them again could change it.")
    sentences.append(f"Chance is {unit.metric.chance_is}.")
    if places := distinct(results["costs"], "on"):
        sentences.append(f"Speed is on {' or '.join(places)}, without decoding. A multiply-add is two FLOPs.")
    return sentences + size_notes(parts[0])
