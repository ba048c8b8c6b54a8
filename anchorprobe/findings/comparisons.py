"""One model against another, on the images that neither has seen, corrected for the number of tries."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pandas as pd

from anchorprobe.config.pairs import Pair, Pairing
from anchorprobe.findings.cells import KIND, MARKS, Place, Scored, over_seeds
from anchorprobe.findings.frames import frame_of, with_any_names
from anchorprobe.findings.intervals import Estimate, on_unseen
from anchorprobe.findings.scopes import MEANS, kind_of, main_cells, main_setting, scopes_of, weighted_places
from anchorprobe.findings.verdicts import Rule
from anchorprobe.study.cells import Cell, Row
from anchorprobe_core.storage.hashes import hash_array

FEWEST_GROUPS = 6
"""For a verdict. Between equal models, five groups all favour one of them more often than one time in twenty."""
_OUTCOME = ("difference", "half_width", "corrected_half_width", "comparisons", "seeds", "verdict", "holds_for")
_SCORES = ("score_unseen", "baseline_score_unseen")
_NEEDED = ("seeds_needed", "draws_needed", "images_needed")
JUDGED = ("model", "baseline", *_OUTCOME, *_SCORES, "looks", "images", *_NEEDED, *KIND)
COLUMNS = [
    *("evaluation", "model", "baseline", "scope", "source", "target", *_OUTCOME, *MARKS, *_SCORES),
    *("in_answer", "looks", "images", *_NEEDED, *KIND),
]
"""Of `comparisons.csv`."""


class Contest:
    """The models over some cells. A model's mean is worked out once for all rivals that have seen the same images."""

    def __init__(
        self, scored: Scored, pairing: Pairing, places: Sequence[Place], weights: Sequence[float] | None = None
    ) -> None:
        self._cells = {model: [own[place] for place in places] for model, own in scored.items() if places[0] in own}
        self._pairing, self._weights = pairing, weights
        self._terms: dict[str, Hashable] = {}
        self._means: dict[Hashable, Estimate | None] = {}

    def mean(self, model: str, rival: str | None = None) -> Estimate | None:
        """On the images and the seeds that the two can be compared on. None if there are no such images."""
        rival = model if rival is None else rival
        if rival not in self._terms:
            self._terms[rival] = tuple(
                (len(cell.values), hash_array(np.asarray(cell.seen)), hash_array(np.asarray(cell.overlap)))
                for cell in self._cells[rival]
            )
        if (key := (model, self._terms[rival])) not in self._means:
            cells = [own.beside(other) for own, other in zip(self._cells[model], self._cells[rival], strict=True)]
            self._means[key] = on_unseen(cells, self._weights)
        return self._means[key]

    def sides(self, pair: Pair) -> tuple[Estimate | None, Estimate | None]:
        return self.mean(*pair), self.mean(*reversed(pair))

    def judged(self, pair: Pair, family: int) -> Row:
        return judged(pair, *self.sides(pair), family, self._pairing)


def _gap(own: Estimate | None, base: Estimate | None) -> Estimate | None:
    """None where too few images are left for a verdict."""
    return own - base if own and base and len(own.pulls) == len(base.pulls) >= FEWEST_GROUPS else None


def _rule(pair: Pair, family: int, pairing: Pairing) -> Rule:
    return Rule(family * pairing.looks_at(pair), pairing.margin)


def judged(pair: Pair, own: Estimate | None, base: Estimate | None, family: int, pairing: Pairing) -> Row:
    """The columns `JUDGED`, for one of a `family` of comparisons. Those of `KIND` are left empty."""
    row: Row = dict.fromkeys(JUDGED) | {"model": pair[0], "baseline": pair[1]}
    row |= {"comparisons": family, "looks": pairing.looks_at(pair)}
    row |= {column: side and side.mean for column, side in zip(_SCORES, (own, base), strict=True)}
    if (gap := _gap(own, base)) is None:
        return row
    rule, seeds = _rule(pair, family, pairing), gap.counts["seeds"]
    trained = "new seeds" if seeds > 1 else "these runs only"
    row |= {
        "difference": gap.mean,
        "half_width": gap.half_width(),
        "corrected_half_width": gap.half_width(rule.comparisons),
        "seeds": seeds,
        "verdict": rule.verdict(gap),
        "holds_for": trained if any(map(pairing.seeded.get, pair)) else "these weights",
        "images": gap.counts["images"],
    }
    needed = rule.needed(gap) if row["verdict"] == "undecided" else {}
    return row | {f"{sampled}_needed": count for sampled, count in needed.items()}


def comparisons(cells: pd.DataFrame, scored: Scored, of_all: Pairing) -> list[Row]:
    """A row for each evaluation, each pair that the config lists, and each scope."""
    marked = cells.groupby(["model", "evaluation", "source", "target"])[list(MARKS.values())].any()
    flags = dict(zip(marked.index, marked.to_numpy(), strict=True))
    rows: list[Row] = []
    for evaluation, own in cells.groupby("evaluation", sort=False):
        kind, pairing = kind_of(own), of_all.within(evaluation)
        pairs = [pair for pair in pairing.listed if scored.keys() >= set(pair)]
        by_pair: dict[Pair, list[Row]] = {pair: [] for pair in pairs}
        for names, places, families, asked in _scopes_and_families(own, pairing) if pairs else ():
            contest = Contest(scored, pairing, places)
            for pair in pairs:
                marks = np.any([flags[model, *place] for model in pair for place in places], 0).tolist()
                row = names | contest.judged(pair, families[pair]) | dict(zip(MARKS, marks, strict=True))
                by_pair[pair].append(row | kind | {"evaluation": evaluation, "in_answer": pair in asked})
        rows += [{name: row[name] for name in COLUMNS} for listed in by_pair.values() for row in listed]
    return rows


def _scopes_and_families(
    cells: pd.DataFrame, pairing: Pairing
) -> Iterator[tuple[Row, list[Place], dict[Pair, int], set[Pair]]]:
    """Of one evaluation. Each scope comes with the size of each pair's family, and with the answer's pairs.

    The answer's comparisons are a family of their own. The other means are a second, and the rest a third. A cell that
    is a whole mean stays in that one's family, so that one difference has one verdict.
    """
    scopes, listed, main = scopes_of(cells), pairing.listed, f"mean {main_setting(cells['setting'])}"
    means = {tuple(places): names["scope"] for names, places in scopes if names["scope"] in MEANS}
    if pairing.ranks:
        own = {pair: pairing.family_in_ranking(pair) for pair in listed}
        asked = set(filter(pairing.is_contested, listed))
    else:
        own, asked = dict.fromkeys(pairing.asked, len(pairing.asked)), set(pairing.asked)
    rest = sum(tuple(places) not in means for _, places in scopes)
    for names, places in scopes:
        mean = means.get(tuple(places))
        sizes = dict.fromkeys(listed, len(listed) * len(means) - len(own) if mean else len(listed) * rest)
        yield names, places, sizes | (own if mean == main else {}), asked if names["scope"] == main else set()


@with_any_names
def wanting_seeds(cells: list[Cell], pairs: list[Pair], pairing: Pairing) -> list[Pair]:
    """Those of the answer's `pairs` that more seeds might decide, in any evaluation."""
    main = main_cells(frame_of([cell.facts | {"cell": cell} for cell in cells]))
    scored = over_seeds(main["cell"])
    wanting = set()
    for evaluation, own in main.groupby("evaluation"):
        contest, asked = Contest(scored, pairing, *weighted_places(own)), pairing.within(evaluation).asked
        for pair in set(pairs).intersection(asked):
            gap = _gap(*contest.sides(pair))
            if gap is not None and _rule(pair, len(asked), pairing).wants_seeds(gap):
                wanting.add(pair)
    return [pair for pair in pairs if pair in wanting]
