"""What differs from the last report in the same folder, and whether its models were compared at other seeds before."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from anchorprobe.report.tables import Row, bare_score, select, with_and
from anchorprobe.report.units import Unit
from anchorprobe_core.errors import listing

_LISTED = 3
_MIRRORED = {"better": "worse", "worse": "better"}


def since(old: Row, new: Row) -> Row:
    """The entries of `new` that depend on the `old` report, which is empty if there was none."""
    if not old:
        return {"changes": [], "earlier_seeds": []}
    looks = _earlier_seeds(old, new)
    changes = old["changes"] if old.get("key") == new["key"] else list(_changes(old, new))
    return {"changes": changes, "earlier_seeds": looks, "warnings": [*_of_looking_again(looks), *new["warnings"]]}


def _changes(old: Row, new: Row) -> Iterator[str]:
    for kind in ("model", "evaluation"):
        before, now = (one["provenance"]["config"][f"{kind}s"] for one in (old, new))
        for verb, names, others in (("added", now, before), ("removed", before, now)):
            if changed := [name for name in names if name not in others]:
                yield f"{kind}s {verb}: {listing(changed, _LISTED)}"
    if keys := list(_changed_keys(old["provenance"]["config"], new["provenance"]["config"])):
        yield f"settings changed: {listing(keys, _LISTED)}"
    scores, verdicts = (list(changed(old, new)) for changed in (_moved_scores, _turned_verdicts))
    if scores:
        yield f"scores moved: {listing(scores, _LISTED)}"
    if verdicts:
        yield f"verdicts changed: {listing(verdicts, _LISTED)}"
    if not scores and not verdicts and any(_matched(old, new)):
        yield "no earlier mean or verdict has changed"


def _changed_keys(old: Any, new: Any, place: str = "") -> Iterator[str]:
    """Of those that both have."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in (key for key in new if key in old):
            yield from _changed_keys(old[key], new[key], f"{place}.{key}" if place else key)
    elif old != new:
        yield place


def _where(results: Row, evaluation: str | None, scope: str = "") -> str:
    words = [evaluation or "over all"] if len(results["evaluations"]) > 1 else []
    words += [scope.removeprefix("mean ")] if scope else []
    return f" ({', '.join(words)})" if words else ""


def _means(rows: list[Row]) -> list[Row]:
    return [row for scope in ("mean OOD", "mean ID") for row in select(rows, scope=scope)]


def _matched(old: Row, new: Row) -> Iterator[tuple[Row, Row]]:
    """The means that both have, of the same metric."""
    names = itemgetter("evaluation", "scope", "model", "metric")
    before = {names(row): row for row in _means(old["summary"])}
    return ((before[names(row)], row) for row in _means(new["summary"]) if names(row) in before)


def _moved_scores(old: Row, new: Row) -> Iterator[str]:
    """The largest moves first."""

    def size(rows: tuple[Row, Row]) -> float:
        return abs((rows[0]["score"] or 0) - (rows[1]["score"] or 0)) / rows[1]["point"]

    for before, now in sorted(_matched(old, new), key=size, reverse=True):
        unit = Unit.of(now)
        if (was := unit.number(before["score"])) != (is_now := bare_score(now)):
            yield f"{now['model']} from {was} to {unit.with_sign(is_now)}{_where(new, now['evaluation'], now['scope'])}"


def _turned_verdicts(old: Row, new: Row) -> Iterator[str]:
    """Of every pair, if both answers are rankings."""
    are_rankings = old["verdict"]["ranks"] and new["verdict"]["ranks"]
    earlier, later = (one["pairs"] if are_rankings else _means(one["comparisons"]) for one in (old, new))
    before = {}
    for row in earlier:
        place, verdict = (row["evaluation"], row.get("scope", "")), row["verdict"]
        before[place, row["model"], row["baseline"]] = verdict
        before[place, row["baseline"], row["model"]] = _MIRRORED.get(verdict, verdict)
    for row in later:
        place, verdict = (row["evaluation"], row.get("scope", "")), row["verdict"]
        if (was := before.get((place, row["model"], row["baseline"]), verdict)) != verdict:
            change = f"from {was or 'no verdict'} to {verdict or 'no verdict'}"
            yield f"{row['model']} against {row['baseline']} {change}{_where(new, *place)}"


def _earlier_seeds(old: Row, new: Row) -> list[int]:
    """How many seeds there were at each earlier look at some of the same runs. One seed does not count."""
    shared = {cell["predictions"] for cell in old["cells"] if new["models"].get(cell["model"], {}).get("trained")}
    has_failed = old["failures"] or new["failures"]  # Then the runs that they share may be missing from either.
    if not has_failed and shared.isdisjoint(cell["predictions"] for cell in new["cells"]):
        return []
    has_other_seeds = _asked_seeds(old) != _asked_seeds(new)
    count = max((row["seeds"] or 0 for row in old["comparisons"]), default=0) if has_other_seeds else 0
    return sorted({*old["earlier_seeds"], count} - {0, 1})


def _asked_seeds(results: Row) -> object:
    """Those of `seeds: auto` are one plan, however far it goes."""
    config = results["provenance"]["config"]
    return config["first_seed"] if config["seeds"] == "auto" else sorted(config["seeds"])


def _of_looking_again(counts: list[int]) -> Iterator[str]:
    if counts:
        yield (
            f"these models were compared before, at {with_and(list(map(str, counts)))} seeds. The intervals do not "
            "allow for looking again, and adding seeds until a verdict appears makes false ones much more likely. "
            "`seeds: auto` allows for it; give it a `first_seed` that you have not used"
        )
