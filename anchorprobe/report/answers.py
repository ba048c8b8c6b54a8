"""What the study has found, in plain sentences: the answer, its cost, and what could change it."""

from collections.abc import Iterator

from anchorprobe.report.heads import across_heads
from anchorprobe.report.standings import (
    Standing,
    evaluations_in,
    is_in_answer,
    leading,
    millions,
    roughly,
    standings,
    worst_subgroups,
)
from anchorprobe.report.tables import (
    Row,
    distinct,
    gap,
    interval,
    mark_notes,
    select,
    to_decide,
    with_and,
)
from anchorprobe.report.units import Unit
from anchorprobe.study.about import averaged
from anchorprobe_core.errors import listing

_PLACES = {"OOD": "Out of distribution", "ID": "In distribution"}
_ZERO_SHOT = {"OOD": "Zero-shot and out of distribution", "ID": "Zero-shot"}
_NAMED = 3
"""More models than this are counted."""
_ENOUGH_SEEDS = 5
_NUMBERS = {4: "four", 5: "five", 6: "six", 7: "seven", 8: "eight", 9: "nine"}


def answers(results: Row) -> list[str]:
    return [answer(results, standing) for standing in standings(results)]


def answer(results: Row, standing: Standing) -> str:
    verdict, asked = results["verdict"], [row for row in standing.compared if is_in_answer(row)]
    if not any(row["verdict"] for row in asked):
        sentences = [_without_verdict(standing.rows, bool(asked))]
    elif verdict["ranks"]:
        sentences = list(_of_ranking(standing.rows, asked, verdict["margin"]))
    else:
        sentences = list(_of_pairs(standing.rows, asked, verdict["margin"], verdict["is_named"]))
    if select(asked, holds_for="these runs only"):
        sentences.append("With one seed, this holds for these runs only")
    if results["failures"]:
        sentences.append("Models that failed are left out")
    if absent := results["evaluations"][evaluations_in(results, standing)[0]]["absent"]:
        sentences.append(f"{_are([{'model': name} for name in absent])} left out, as this probe does not apply")
    sentences += [*across_heads(results, standing), *_of_sizes(results, standing.rows)]
    return f"{_place(results, standing)}, {'. '.join(sentences)}."


def _place(results: Row, standing: Standing) -> str:
    if standing.evaluation is None or standing.setting is None:
        return f"Over the {len(evaluations_in(results, standing))} evaluations"
    has_source = results["evaluations"][standing.evaluation]["has_source"]
    place = _PLACES[standing.setting] if has_source else _ZERO_SHOT[standing.setting]
    return f"On {standing.evaluation}, {place.lower()}" if len(results["evaluations"]) > 1 else place


def _of_sizes(results: Row, rows: list[Row]) -> Iterator[str]:
    by_sizes: dict[tuple[int, int], list[Row]] = {}
    for row in select(rows, off_size=True):
        about = results["models"][row["model"]]
        by_sizes.setdefault((about["image_size"], about["own_size"]), []).append(row)
    for (size, own), models in by_sizes.items():
        whose = "their" if models[1:] else "its"
        yield f"{_opening(models)} ran at {size} px, far from {whose} own {own} px, and may do much better there"


def _without_verdict(rows: list[Row], is_compared: bool) -> str:
    best = rows[0]
    unit = Unit.of(best)
    if best["score"] is None and unit.metric.undefined_if:
        which = "on the unseen images" if best["images_seen"] else "here"
        return f"there is no verdict, since {unit.called} is undefined {which}: {unit.metric.undefined_if}"
    if best["score"] is None:
        return "every scored image was seen, so there is no verdict"
    if is_compared:
        return "there is no verdict, since too few independent images are unseen by both models"
    finding = f"{best['model']} scores {unit.named(unit.with_bounds(best['score'], best['half_width']))}"
    return finding + _on_unseen(best) + (", the best of the rest" if len(rows) > 1 else "")


def _score(row: Row) -> str:
    unit = Unit.of(row)
    return unit.named(unit.number(row["score"])) + _on_unseen(row)


def _on_unseen(row: Row) -> str:
    return " on unseen images" if row["images_seen"] else ""


def _of_ranking(rows: list[Row], compared: list[Row], margin: float) -> Iterator[str]:
    """`compared` are against the first of `rows`."""
    best, rivals = rows[0], [row for row in compared if row["verdict"] != "worse"]
    score, tied = _score(best), select(rivals, verdict="same")
    if not rivals:
        yield f"{best['model']} is best, at {score}"
    elif rivals == tied:
        yield f"{_who([best, *tied])} tie for best, at {score}: they are the same within {Unit.of(best).margin(margin)}"
    else:
        yield f"there is no clear winner: {best['model']} leads at {score}, but {_who(rivals)} may be as good"
        yield from _remedy(rivals)
    yield from _by_how_much(compared, "worse")


def _of_pairs(rows: list[Row], asked: list[Row], margin: float, is_named: bool) -> Iterator[str]:
    if len(asked) == 1 or (is_named and len(asked) <= _NAMED):
        for row in asked:
            yield from _of_one(row, margin)
    elif is_named:
        yield "; ".join(_in_brief(select(asked, baseline=baseline)) for baseline in distinct(asked, "baseline"))
    else:
        (baseline,) = select(rows, model=asked[0]["baseline"])
        sign = Unit.of(baseline).metric.sign
        yield from _against(baseline, sorted(asked, key=lambda row: -sign * (row["difference"] or 0)), margin)


def _in_brief(compared: list[Row]) -> str:
    """For pairs with one baseline."""
    words = {"better": "better", "worse": "worse", "same": "the same", "undecided": "undecided", None: "not judged"}
    found = {word: rows for verdict, word in words.items() if (rows := select(compared, verdict=verdict))}
    clauses = [f"{_who(rows)} {'are' if rows[1:] else 'is'} {word}" for word, rows in found.items()]
    return f"against {compared[0]['baseline']}, {', '.join(clauses)}"


def _against(baseline: Row, compared: list[Row], margin: float) -> Iterator[str]:
    name, score = baseline["model"], _score(baseline)
    if better := select(compared, verdict="better"):
        yield from _of_one(better[0], margin)
        yield from _by_how_much(better[1:], "better", "also ")
    elif distinct(compared, "verdict") == ["worse"]:
        yield f"{name} is best, at {score}"
    else:
        yield f"no model is shown to beat the baseline, {name}, which scores {score}"
    yield from _by_how_much(compared, "worse")
    if same := select(compared, verdict="same"):
        yield f"{_are(same)} the same within {Unit.of(baseline).margin(margin)}"
    if undecided := select(compared, verdict="undecided"):
        yield f"{_are(undecided)} undecided"
        yield from _remedy(undecided if len(undecided) == 1 else [])  # The table has each one's.
    if unjudged := select(compared, verdict=None):
        yield f"Too few images are unseen for a verdict on {_who(unjudged)}"


def _of_one(row: Row, margin: float) -> Iterator[str]:
    model, baseline, unit = row["model"], row["baseline"], Unit.of(row)
    own, other = unit.number(row["score_unseen"]), unit.number(row["baseline_score_unseen"])
    both = f"{unit.named(own)} against {unit.with_sign(other)}"
    if row["verdict"] in ("better", "worse"):
        yield f"{model} is {row['verdict']} than {baseline} by {gap(row)} ({both})"
    elif row["verdict"] == "same":
        yield f"{model} and {baseline} are the same within {unit.margin(margin)} ({both})"
    elif row["verdict"]:
        yield f"{model} against {baseline} is undecided, at {interval(row)}{unit.points} ({both})"
        yield from _remedy([row])
    else:
        yield f"{model} and {baseline} share too few unseen images for a verdict"


def _by_how_much(compared: list[Row], verdict: str, also: str = "") -> Iterator[str]:
    if rows := select(compared, verdict=verdict):
        unit = Unit.of(rows[0])
        gaps = sorted(abs(row["difference"]) for row in rows)
        digits = max(0, unit.digits - 1) if gaps[0] >= 5 * unit.point else unit.digits
        ends = " to ".join(dict.fromkeys(f"{unit.factor * end:,.{digits}f}" for end in (gaps[0], gaps[-1])))
        yield f"{_are(rows)} {also}{verdict}, by {ends + unit.points if rows[1:] else gap(rows[0])}"


def _remedy(undecided: list[Row]) -> Iterator[str]:
    """For the first of them that has one."""
    if row := next(filter(to_decide, undecided), None):
        now = [f"{row[name]:,}" for name in ("seeds", "images") if row[f"{name}_needed"]]
        instead = f" (there are {now[0]})" if len(now) == 1 and not row["draws_needed"] else ""
        what = f"between {row['baseline']} and {row['model']}" if len(undecided) > 1 else "it"
        needed = to_decide(row).replace("images", "test images")
        yield f"Deciding {what} would take about {needed} in all{instead}, if the gap holds"


def _who(rows: list[Row]) -> str:
    return with_and(distinct(rows, "model")) if len(rows) <= _NAMED else f"{_NUMBERS.get(len(rows), len(rows))} models"


def _opening(rows: list[Row]) -> str:
    """Of a sentence."""
    return _who(rows).capitalize() if len(rows) > _NAMED else _who(rows)


def _are(rows: list[Row]) -> str:
    return f"{_opening(rows)} {'are' if len(rows) > 1 else 'is'}"


def cost_of_best(results: Row, standing: Standing) -> str:
    """Empty if it is not known. Where the best is not alone, this also names the cheapest of its rivals."""
    best = standing.rows[0]
    if not (best["flops"] and best["parameters"] and best["images_per_second"]):
        return ""
    sizes = distinct(select(results["costs"], model=best["model"]), "image_size")
    flops, speed = roughly(best["flops"] / 1e9), roughly(best["images_per_second"])
    text = (
        f"{best['model']} has {millions(best['parameters'])} parameters. At {sizes[0]} px it needs {flops} GFLOPs per "
        f"image, and does {speed} images a second."
    )
    close = {row["model"] for row in select(standing.compared, baseline=best["model"]) if row["verdict"] != "worse"}
    rivals = [row for row in standing.rows if row["model"] in close and 0 < (row["flops"] or 0) < best["flops"] / 1.5]
    if cheapest := min(rivals, key=lambda row: row["flops"], default=None):
        text += f" {cheapest['model']} is not shown to be worse, and needs {roughly(cheapest['flops'] / 1e9)} GFLOPs."
    return text


def caveats(results: Row) -> list[str]:
    """What could change the answer, besides the warnings: evaluations that disagree with it, few seeds, and marks."""
    first, *others = standings(results)
    found, own_questions = [], leading(results)
    if first.evaluation is None:
        parts = [one for one in others if one.evaluation in evaluations_in(results, first)]
        winner = first.rows[0]["model"]
        beaten = [one for one in parts if select(one.compared, model=winner, verdict="worse")]
        close = [one for one in parts if one not in beaten and one.compared and one.rows[0]["worst_rank"] != 1]
        found += [
            f"On {one.evaluation}, {one.rows[0]['model']} is better than {winner}, by {gap(row)}."
            for one in beaten
            for row in select(one.compared, model=winner)
        ]
        if close:
            names = listing((one.evaluation for one in close), 6)
            found.append(f"Each taken on its own, these evaluations have no clear winner: {names}.")
    elif results["verdict"]["ranks"] and len({Unit.of(one.rows[0])[:2] for one in own_questions}) > 1:
        each = listing((f"{Unit.of(one.rows[0]).called} for {one.evaluation}" for one in own_questions), 6)
        found.append(f"There is no ranking over all evaluations, since their scores cannot be averaged: {each}.")
    elif results["verdict"]["ranks"] and len(averaged(results["evaluations"])) < len(own_questions):
        found.append("There is no ranking over all evaluations, since they differ in their heads or their models.")
    found += [text for one in [first, *others] if one.evaluation for text in _of_best(results, one)]
    unsure = [row for one in leading(results) for row in select(one.compared, verdict="undecided")]
    if few := [row["seeds"] for row in unsure if 1 < row["seeds"] < _ENOUGH_SEEDS]:
        found.append(f"With only {min(few)} seeds the intervals are wide. `seeds: auto` adds more while they can help.")
    # The answer has said which models ran far from their size.
    return found + mark_notes([row | {"off_size": False} for one in leading(results) for row in one.rows])


def _of_best(results: Row, standing: Standing) -> Iterator[str]:
    """Where the best model is no better than chance, or another has a better worst subgroup."""
    best, where = standing.rows[0], f" on {standing.evaluation}" if len(results["evaluations"]) > 1 else ""
    unit = Unit.of(best)
    if best["score"] is not None and unit.metric.sign * (best["score"] - best["chance"]) <= best["half_width"]:
        chance = unit.named(unit.number(best["chance"]))
        yield f"The best model is not shown to beat chance ({chance}){where}."
    worst = worst_subgroups(results, standing)
    if own := worst.get(best["model"]):
        unit = Unit.of(own)
        other = max(worst.values(), key=lambda row: unit.metric.sign * row["score"])
        score = ("" if own["metric"] == best["metric"] else f"{unit.called} ") + unit.named(unit.number(own["score"]))
        text = f"{best['model']} does worst{where} where {own['which']}, at {score}."
        is_led = unit.number(other["score"]) != unit.number(own["score"])
        yield text + (f" The worst subgroup of {other['model']} is better, at {_bare(other)}." if is_led else "")


def _bare(row: Row) -> str:
    unit = Unit.of(row)
    return unit.with_sign(unit.number(row["score"]))
