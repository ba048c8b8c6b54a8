"""Dividing rows into a split or into folds, with each group on one side and each class as even as that allows.

Each group has a luck of its own, and stands in line with the others of its rarest class. So the rows' order has no say,
and a new group pushes at most a neighbour over each border.
"""

from collections.abc import Sequence

import numpy as np

_SLACK = 0.05
"""Of a side's due of a class. A smaller excess is not worth moving a group for."""
_CANDIDATES = 256


def held_out(classes: np.ndarray, groups: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Flags [N] of about `share` of each class. A class keeps a group on the other side. Both columns are integers."""
    line = _Line(classes, groups, seed)
    is_test = ((line.places < share) | line.is_first) & ~line.is_last
    is_test[line.needed_outside(is_test)] = False
    return line.evened(is_test.astype(np.int64), [1 - share, share])[line.group_of] == 1


def folds(classes: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The fold of each row [N]. None is empty if there are `count` groups."""
    line = _Line(classes, groups, seed)
    turns = (_mixed(line.rarest, seed) % np.uint64(count)).astype(np.int64)  # Or all small classes fill the same folds.
    found = line.evened(((line.places * count).astype(np.int64) + turns) % count, [1 / count] * count)
    for empty in np.setdiff1d(np.arange(min(count, len(found))), found):
        found[np.argmax(found == np.bincount(found).argmax())] = empty
    return found[line.group_of]


def rarest_labels(values: np.ndarray) -> np.ndarray:
    """A class [N] for rows with several labels [N, L]: the rarest that each has, or L if it has none."""
    present = np.column_stack([values == 1, np.ones(len(values), bool)])
    order = np.argsort(present.sum(0), kind="stable")
    return order[present[:, order].argmax(1)]


def _mixed(numbers: np.ndarray, seed: int) -> np.ndarray:
    """SplitMix64's finaliser, which unlike a generator gives each number its own luck."""
    mixed = numbers.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


class _Line:
    """The groups [G]. Each one's `places` is the share of its rarest class that stands before its middle."""

    def __init__(self, classes: np.ndarray, groups: np.ndarray, seed: int) -> None:
        numbers, self.group_of = np.unique(groups, return_inverse=True)
        names, class_of, self._sizes = np.unique(classes, return_inverse=True, return_counts=True)
        cells, self._counts = np.unique(self.group_of * len(names) + class_of, return_counts=True)
        self._groups, self._classes = np.divmod(cells, len(names))
        by_rarity = np.lexsort((self._sizes[self._classes], self._groups))
        rarest = by_rarity[np.unique(self._groups, return_index=True)[1]]
        lines, weights = self._classes[rarest], self._counts[rarest]
        order, totals = np.lexsort((_mixed(numbers, seed), lines)), np.bincount(lines, weights)
        ends = np.empty(len(numbers))
        ends[order] = np.cumsum(weights[order])
        ends -= (np.cumsum(totals) - totals)[lines]
        self.rarest, self.places = names[lines], (ends - weights / 2) / totals[lines]
        self.is_first, self.is_last = ends == weights, ends == totals[lines]

    def needed_outside(self, flags: np.ndarray) -> np.ndarray:
        """A group of each class that only flagged groups [G] hold, as when they all stand in other classes' lines."""
        first = np.unique(self._classes, return_index=True)[1]
        return self._groups[first[np.bincount(self._classes, ~flags[self._groups]) == 0]]

    def evened(self, sides: np.ndarray, shares: Sequence[float]) -> np.ndarray:
        """`sides` [G], after the moves and swaps that help the classes that mixed or large groups have left uneven."""
        have = np.zeros((len(shares), len(self._sizes)))
        np.add.at(have, (sides[self._groups], self._classes), self._counts)
        due = np.outer(shares, self._sizes)
        slack = np.maximum(_SLACK * due, self._sizes / np.bincount(self._classes) / 2).clip(1)
        is_open = np.ones(len(self._sizes), bool)
        while len(uneven := np.flatnonzero(is_open & (abs(have - due) > slack).any(0))):
            holders = self._groups[self._classes == uneven[0]][:_CANDIDATES]
            held, counts = self._held_by(holders)
            moves = _best_moves(counts, sides[holders], have[:, held], due[:, held])
            is_open[uneven[0]] = bool(moves)
            for place, side in moves:
                have[sides[holders[place]], held] -= counts[place]
                have[side, held] += counts[place]
                sides[holders[place]] = side
        return sides

    def _held_by(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The classes [C] that `groups` have, and how many rows of each [G, C]."""
        starts, ends = (np.searchsorted(self._groups, groups, side) for side in ("left", "right"))
        cells = np.concatenate(list(map(np.arange, starts, ends)))
        held, columns = np.unique(self._classes[cells], return_inverse=True)
        counts = np.zeros((len(groups), len(held)))
        counts[np.repeat(np.arange(len(groups)), ends - starts), columns] = self._counts[cells]
        return held, counts


def _best_moves(counts: np.ndarray, sides: np.ndarray, have: np.ndarray, due: np.ndarray) -> list[tuple[int, int]]:
    """The move or the swap, as groups and their new sides, that most lowers the squared excess of the classes' shares.

    `counts` is [G, C], and `have` and `due` are [sides, C]. No side loses the last of a class.
    """
    shares, excess = counts / have.sum(0), (have - due) / have.sum(0)
    pull, overlap = shares @ excess.T, shares @ shares.T
    moves = pull - pull[np.arange(len(sides)), sides, None] + overlap.diagonal()[:, None]
    swaps = moves[:, sides] + moves[:, sides].T - 2 * overlap
    is_last = (counts > 0) & (counts == have[sides])
    empties = is_last.astype(float) @ (counts == 0).T > 0
    moves[is_last.any(1)], swaps[empties | empties.T] = 0, 0
    moves, swaps = moves.round(12), swaps.round(12)  # So that rounding breaks no tie.
    if min(moves.min(), swaps.min()) >= 0:
        return []
    if moves.min() <= swaps.min():
        return [divmod(int(moves.argmin()), moves.shape[1])]
    first, second = divmod(int(swaps.argmin()), len(sides))
    return [(first, sides[second]), (second, sides[first])]
