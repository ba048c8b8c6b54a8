"""The models from best to worst, in each evaluation and over all of them, with the ranks that each could have."""

from collections import Counter
from itertools import combinations, islice
from math import inf
from statistics import fmean

import pandas as pd

from anchorprobe.config.pairs import Pairing
from anchorprobe.findings.cells import KIND, MARKS, Scored
from anchorprobe.findings.comparisons import Contest
from anchorprobe.findings.scopes import can_be_averaged, kind_of, main_cells, weighted_places
from anchorprobe.study.cells import Row
from anchorprobe.study.costs import COSTS
from anchorprobe.task.metrics import METRICS

COLUMNS = [
    *("evaluation", "model", "score", "best_rank", "worst_rank", "half_width", "low", "high", "chance", "seeds"),
    *COSTS,
    *MARKS,
    *KIND,
]
"""Of `ranking.csv`."""
MOST_PAIRS = 2000
"""Of more models than have so many, only the pairs of the best are tested. That can only widen a range of ranks."""


def rankings(
    cells: pd.DataFrame, scored: Scored, of_all: Pairing, costs: list[Row], averaged: list[str]
) -> tuple[list[Row], list[Row]]:
    """The models, and the pairs that were tested. Those over the `averaged` evaluations come first, and name none."""
    main = main_cells(cells)
    parts: dict[str | None, pd.DataFrame] = dict(iter(main.groupby("evaluation", sort=False)))
    if len(averaged) > 1 and can_be_averaged(together := main[main["evaluation"].isin(averaged)]):
        parts = {None: together, **parts}
    ranking, pairs = [], []
    for evaluation, own in parts.items():
        pairing = of_all.within(evaluation or averaged[0])
        contest = Contest(scored, pairing, *weighted_places(own))
        own_costs = [row for row in costs if row["evaluation"] in ([evaluation] if evaluation else averaged)]
        rows = [_scored(model, rest, contest) | _cost(model, own_costs) for model, rest in own.groupby("model")]
        # Rounded, since the order of a sum must not break a tie. Names do, having sorted the groups.
        kind = kind_of(own)
        sign = METRICS[kind["metric"]].sign
        rows.sort(key=lambda row: inf if row["score"] is None else -sign * float(f"{row['score']:.12g}"))
        judged, ranks = _tested(rows, contest, pairing)
        # Scores on different unseen images can put a model first that another beats on those that they share.
        leader = next((row for row in rows if ranks.get(row["model"], {}).get("best_rank") == 1), rows[0])
        if leader is not rows[0]:
            rows = [leader, *(row for row in rows if row is not leader)]
            judged, ranks = _tested(rows, contest, pairing)
        ranking += [{"evaluation": evaluation} | row | kind | ranks.get(row["model"], {}) for row in rows]
        pairs += [{"evaluation": evaluation} | row | kind for row in judged]
    return [{name: row.get(name) for name in (*COLUMNS, "by_seed")} for row in ranking], pairs


def _scored(model: str, cells: pd.DataFrame, contest: Contest) -> Row:
    """On its unseen images."""
    row: Row = {"model": model, "score": None, "seeds": cells["seed"].nunique(), "by_seed": []}
    row |= {mark: bool(cells[column].any()) for mark, column in MARKS.items()}
    chance = cells["chance"].astype(float).groupby(cells["evaluation"]).mean().mean()
    row["chance"] = None if pd.isna(chance) else float(chance)
    if found := contest.mean(model):
        low, high = found.scale.bounds(found.mean, found.half_width())
        row |= {"score": found.mean, "half_width": found.half_width(), "low": low, "high": high}
        row["by_seed"] = found.means.mean(1).tolist()
    return row


def _cost(model: str, costs: list[Row]) -> Row:
    """Evaluations may give it other features."""
    own = [row for row in costs if row["model"] == model]
    if not own:
        return {}
    means = {name: fmean(row[name] for row in own) if all(row[name] for row in own) else None for name in COSTS}
    return means | {name: own[0][name] for name in COSTS if len({row[name] for row in own}) == 1}


def _tested(rows: list[Row], contest: Contest, pairing: Pairing) -> tuple[list[Row], dict[str, Row]]:
    """Each model against each before it; and its ranks, from one more than beat it to as many as it does not beat."""
    order = [row["model"] for row in rows if row["score"] is not None]
    tested = [(lower, higher) for higher, lower in islice(combinations(order, 2), MOST_PAIRS)]
    pairs = [contest.judged(pair, pairing.family_in_ranking(pair)) for pair in tested]
    decided = [row for row in pairs if row["verdict"] in ("better", "worse")]
    wins = Counter(row["model" if row["verdict"] == "better" else "baseline"] for row in decided)
    losses = Counter(row["baseline" if row["verdict"] == "better" else "model"] for row in decided)
    return pairs, {model: {"best_rank": 1 + losses[model], "worst_rank": len(order) - wins[model]} for model in order}
