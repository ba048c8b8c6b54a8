"""Whether the winner is the same with every kind of head."""

from collections import defaultdict
from collections.abc import Iterator

from anchorprobe.report.standings import Standing, evaluations_in
from anchorprobe.report.tables import Row, gap, select, with_and
from anchorprobe.report.units import Unit
from anchorprobe_core.errors import counted, listing
from probe.method import kinds


def across_heads(results: Row, standing: Standing) -> Iterator[str]:
    """Sentences on the evaluations that repeat those of `standing` with another head.

    An answer that names no leader speaks only of a lead that another head is shown to turn.
    """
    is_overall, ranks = standing.evaluation is None, results["verdict"]["ranks"]
    confirmed: dict[str, dict[str, None]] = defaultdict(dict)
    turned = []
    for first, best in _leaders(results, standing):
        about, head = results["evaluations"][best["evaluation"]], _head(results, best["evaluation"])
        if best["model"] != first["model"]:
            text, is_shown = _turn(results, first, best, head + (f" on {about['datasets'][0]}" if is_overall else ""))
            turned += [text] if is_shown or ranks else []
        elif len(select(results["ranking"], evaluation=best["evaluation"])) > 1:
            without = f" (without {listing(about['absent'], 3)})" if about["absent"] else ""
            confirmed[best["model"]][head + without] = None
    yield from turned
    if ranks and len(confirmed) == 1 and not (is_overall and turned):
        yield from (f"{model} also leads with {with_and(list(heads))}" for model, heads in confirmed.items())


def _leaders(results: Row, standing: Standing) -> Iterator[tuple[Row, Row]]:
    """With the first head and with another."""
    for name, about in results["evaluations"].items():
        if about["repeats"] in evaluations_in(results, standing):
            first, best = (select(results["ranking"], evaluation=one)[0] for one in (about["repeats"], name))
            if first["score"] is not None and best["score"] is not None:
                yield first, best


def _head(results: Row, evaluation: str) -> str:
    cell = select(results["cells"], evaluation=evaluation)[0]
    return kinds()[cell["probe"]].called + (f" at {counted(cell['shots'], 'shot')}" if cell["shots"] else "")


def _turn(results: Row, first: Row, best: Row, head: str) -> tuple[str, bool]:
    """`first` leads with the first head, and `best` with another. Also whether it is shown to be better there."""
    winner, rival, unit = first["model"], best["model"], Unit.of(best)
    here = next(iter(select(results["pairs"], evaluation=best["evaluation"], model=winner, baseline=rival)), None)
    if here is None or here["verdict"] is None:
        lacks = f" which {winner} lacks," if winner in results["evaluations"][best["evaluation"]]["absent"] else ""
        return f"With {head},{lacks} {rival} scores {unit.named(unit.number(best['score']))}", False
    if here["verdict"] != "worse":
        lead = f"leads {winner}, but only by {gap(here)}" if here["difference"] else f"is level with {winner}"
        return f"With {head}, {rival} {lead}", False
    was_worse = select(results["pairs"], evaluation=first["evaluation"], model=rival, baseline=winner, verdict="worse")
    depends = "depends" if was_worse else "may depend"
    return f"The winner {depends} on the head: with {head}, {rival} is better than {winner}, by {gap(here)}", True
