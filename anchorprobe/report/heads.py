"""Whether the winner is the same with every kind of head."""

from collections.abc import Iterator

from anchorprobe.report.standings import Standing, evaluations_in
from anchorprobe.report.tables import Row, distinct, interval, select, with_and
from anchorprobe.report.units import Unit
from probe.method import kinds


def across_heads(results: Row, standing: Standing) -> Iterator[str]:
    """Sentences on the evaluations that repeat those of `standing` with another head."""
    own = evaluations_in(results, standing)
    kept: dict[str, list[str]] = {}
    upsets = []
    for name, about in results["evaluations"].items():
        if about["repeats"] not in own or len(results["models"]) < 2:
            continue
        (first, *_), (best, *rest) = (select(results["ranking"], evaluation=one) for one in (about["repeats"], name))
        if first["score"] is None or best["score"] is None:
            continue
        if best["model"] == first["model"]:
            kept.setdefault(best["model"], []).extend([_head(results, name)] if rest else [])
        else:
            where = f" on {about['datasets'][0]}" if standing.evaluation is None else ""
            upsets.append(_upset(results, first, best, f"{_head(results, name)}{where}"))
    yield from upsets
    for model, heads in kept.items():
        if heads and not (standing.evaluation is None and (upsets or len(kept) > 1)):
            yield f"{model} also leads with {with_and(list(dict.fromkeys(heads)))}"


def _head(results: Row, evaluation: str) -> str:
    return kinds()[distinct(select(results["cells"], evaluation=evaluation), "probe")[0]].called


def _upset(results: Row, first: Row, best: Row, head: str) -> str:
    """`first` leads with the first head, and `best` with another."""
    winner, rival, unit = first["model"], best["model"], Unit.of(best)
    here = select(results["pairs"], evaluation=best["evaluation"], model=winner, baseline=rival)
    there = select(results["pairs"], evaluation=first["evaluation"], model=rival, baseline=winner)
    if not here or not here[0]["verdict"]:
        lacks = f", which {winner} lacks," if winner in results["evaluations"][best["evaluation"]]["absent"] else ""
        return f"With {head}{lacks or ','} {rival} scores {unit.named(unit.number(best['score']))}"
    gap = f"{interval(here[0])[1:]}{unit.points}"
    if here[0]["verdict"] != "worse":
        return f"With {head}, {rival} leads {winner}, but only by {gap}"
    depends = "depends" if select(there, verdict="worse") else "may depend"
    return f"The winner {depends} on the head: with {head}, {rival} is better than {winner}, by {gap}"
