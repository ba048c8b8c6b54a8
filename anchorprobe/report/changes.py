"""What differs from the last report in the same folder, and whether its models were compared at other seeds before."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from anchorprobe.report.tables import Row, distinct, percent, select, with_and
from anchorprobe_core.errors import listing

_LISTED = 3


def since(old: Row, new: Row) -> Row:
    """The entries of `new` that depend on the `old` report, which is empty if there was none."""
    if not old:
        return {"changes": [], "earlier_seeds": []}
    looks = _earlier_seeds(old, new)
    changes = old["changes"] if old.get("key") == new["key"] else list(_changes(old, new))
    return {"changes": changes, "earlier_seeds": looks, "warnings": [*_of_looking_again(looks), *new["warnings"]]}


def _changes(old: Row, new: Row) -> Iterator[str]:
    for kind in ("model", "evaluation"):
        before, now = (distinct(one["cells"], kind) for one in (old, new))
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
    if not scores and not verdicts:
        yield "no earlier mean or verdict has changed"


def _changed_keys(old: Any, new: Any, place: str = "") -> Iterator[str]:
    """Of those that both have."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in (key for key in new if key in old):
            yield from _changed_keys(old[key], new[key], f"{place}.{key}" if place else key)
    elif old != new:
        yield place


def _matched(old: Row, new: Row, table: str, *keys: str) -> Iterator[tuple[str, Row, Row]]:
    """The rows of a mean that both have, each with the words that say where it is."""
    keys = ("evaluation", "scope", "model", *keys)
    before = {tuple(row[key] for key in keys): row for row in old[table]}
    for row in (row for scope in ("mean OOD", "mean ID") for row in select(new[table], scope=scope)):
        if earlier := before.get(tuple(row[key] for key in keys)):
            where = f"{row['evaluation']}, " if len(new["evaluations"]) > 1 else ""
            yield f"({where}{row['scope'].removeprefix('mean ')})", earlier, row


def _moved_scores(old: Row, new: Row) -> Iterator[str]:
    """The largest moves first."""
    rows = sorted(_matched(old, new, "summary"), key=lambda found: -abs(found[1]["accuracy"] - found[2]["accuracy"]))
    for where, before, now in rows:
        if percent(before["accuracy"]) != percent(now["accuracy"]):
            yield f"{now['model']} from {percent(before['accuracy'])} to {percent(now['accuracy'])}% {where}"


def _turned_verdicts(old: Row, new: Row) -> Iterator[str]:
    for where, before, now in _matched(old, new, "comparisons", "baseline"):
        if before["verdict"] != now["verdict"]:
            was, is_now = (row["verdict"] or "no verdict" for row in (before, now))
            yield f"{now['model']} against {now['baseline']} from {was} to {is_now} {where}"


def _earlier_seeds(old: Row, new: Row) -> list[int]:
    """How many seeds there were at each earlier look at some of the same runs. One seed does not count."""
    trained = {name for name, about in new["models"].items() if about["trained"]}
    kept = {cell["predictions"] for cell in old["cells"]} & {cell["predictions"] for cell in new["cells"]}
    shared = {cell["model"] for cell in new["cells"] if cell["model"] in trained and cell["predictions"] in kept}
    if not shared or not new["comparisons"]:
        return []
    is_planned = old["verdict"]["looks"] > 1 < new["verdict"]["looks"] and _first_seed(old) == _first_seed(new)
    before, now = _seeds(old), _seeds(new)
    counts = {len(before[model]) for model in shared if before[model] != now[model] and old["comparisons"]}
    return sorted({*old["earlier_seeds"], *(() if is_planned else counts - {0, 1})})


def _first_seed(results: Row) -> int:
    return results["provenance"]["config"]["first_seed"]


def _seeds(results: Row) -> dict[str, set[int]]:
    seeds = defaultdict(set)
    for cell in results["cells"]:
        seeds[cell["model"]].add(cell["seed"])
    return seeds


def _of_looking_again(counts: list[int]) -> Iterator[str]:
    if counts:
        yield (
            f"these models were compared before, at {with_and(list(map(str, counts)))} seeds. The intervals do not "
            "allow for looking again, and adding seeds until a verdict appears makes false ones much more likely. "
            "`seeds: auto` allows for it; give it a `first_seed` that you have not used"
        )
