"""What the report leads with: the models from best to worst, with their verdicts and their costs."""

from typing import NamedTuple

from anchorprobe.report.tables import (
    Best,
    Row,
    Table,
    distinct,
    interval,
    main_means,
    marks,
    percent,
    points,
    select,
    to_decide,
    with_bounds,
)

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
    """That over all evaluations, or else that of each."""
    found = standings(results)
    return found[:1] if found[0].evaluation is None else found


def standing_table(results: Row, standing: Standing, most: int | None = None) -> Table:
    """Of the `most` best models. One that is compared with several has a line for each."""
    rows, baselines = standing.rows[:most], distinct(standing.compared, "baseline")
    against = f"against {baselines[0]}" if len(baselines) == 1 and not results["verdict"]["ranks"] else "difference"
    lines: list[dict[str, str]] = []
    for row in rows:
        verdicts = [_verdict(one, against, len(baselines) > 1) for one in select(standing.compared, model=row["model"])]
        first, *others = verdicts or [{}]
        lines += [_scores(results, standing, row) | first | _costs(row), *others]
    lines.append({"model": "chance", "accuracy": percent(rows[0]["chance"])})
    parts = _parts(results, standing)
    for key, own in parts.items():
        lines[-1][key] = percent(own[0]["chance"])
    header = ["model", "rank", "accuracy", "against", against, "verdict", "would decide it"]
    header += ["parameters", "GFLOPs", "images/s", "each seed", *parts]
    cells = [[line.get(key, "") for key in header] for line in lines]
    title = "All evaluations" if standing.evaluation is None else standing.evaluation
    caption = " ".join(_caption(results, standing, len(rows)))
    return Table("ranking", title, [key.lstrip("\0") for key in header], cells, 1, caption).without_empty_columns()


def _parts(results: Row, standing: Standing) -> dict[str, list[Row]]:
    """The ranking in each evaluation that it is over, under a key that no other column has."""
    is_shown = standing.evaluation is None and len(results["evaluations"]) <= _MOST_EVALUATIONS
    return {f"\0{name}": select(results["ranking"], evaluation=name) for name in results["evaluations"] if is_shown}


def _scores(results: Row, standing: Standing, row: Row) -> dict[str, str]:
    if row["score"] is None:
        return {"model": row["model"], "accuracy": "all seen" + marks(row)}
    line = {"model": row["model"], "accuracy": with_bounds(row["score"], row["half_width"]) + marks(row)}
    if results["verdict"]["ranks"] and len(standing.rows) > 1:
        line["rank"] = " to ".join(map(str, dict.fromkeys((row["best_rank"], row["worst_rank"]))))
    if row["seeds"] > 1:
        line["each seed"] = " ".join(map(percent, row["by_seed"]))
    for key, own in _parts(results, standing).items():
        (score,) = (percent(one["score"]) for one in select(own, model=row["model"]))
        line[key] = Best(score) if score == percent(own[0]["score"]) and len(own) > 1 else score
    return line


def _verdict(row: Row, column: str, names_baseline: bool) -> dict[str, str]:
    line = {column: interval(row), "verdict": row["verdict"] or "no verdict", "would decide it": to_decide(row)}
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
    mean = ", as the mean of the evaluations," if standing.evaluation is None else ","
    sentences = [f"Accuracy in %{mean} with 95% intervals."]
    if shown < count:
        sentences.append(f"These are the best {shown} of {count} models; ranking.csv has all.")
    if standing.compared:
        origin = "from the best model " if verdict["ranks"] else ""
        sentences.append(f"Differences {origin}are paired, and allow for the number of comparisons.")
    if select(standing.compared, verdict="same"):
        sentences.append(f"The same means within {points(verdict['margin'])}.")
    if distinct(standing.compared, "holds_for") == ["these weights"]:
        sentences.append("This compares these checkpoints; training them again could change it.")
    sentences.append("Chance is the share of the commonest class.")
    if places := distinct(results["costs"], "on"):
        sentences.append(f"Speed is on {' or '.join(places)}, without decoding. A multiply-add is two FLOPs.")
    return sentences
