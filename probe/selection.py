"""Choosing C, or a learning rate, on the source's own training images."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from anchorprobe_core import dividing
from anchorprobe_core.storage.hashes import first_rows

_FOLDS = 5
_SMALL = 2500
"""Below this many images one fold is too noisy to choose by, and all five are used."""
_GRID, _LIMITS = range(-8, 1), (-16, 8)
"""In half decades from the unit: 1e-4 to 1, which may extend as far as 1e-8 and 1e4."""
_DEFAULT_STEP = -4
SELECTION_TOL = 1e-5
Merit = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From some images' labels and logits to a value for each [N], whose mean is a metric."""
T = TypeVar("T")


class Score(NamedTuple):
    loss: float
    hits: np.ndarray
    """For each held-out group, its part in the metric: for accuracy, the weight of its images that are right."""

    @classmethod
    def of(cls, loss: float, hits: np.ndarray, groups: np.ndarray) -> "Score":
        """From each image's part [N]."""
        return cls(loss, np.bincount(np.unique(groups, return_inverse=True)[1], hits))

    @classmethod
    def joined(cls, folds: Sequence["Score"]) -> "Score":
        return cls(sum(fold.loss for fold in folds), np.concatenate([fold.hits for fold in folds]))

    def trails(self, other: "Score") -> bool:
        """Whether its metric is lower by more than two paired standard errors."""
        gaps = other.hits - self.hits
        return bool(gaps.sum() > 2.000001 * np.linalg.norm(gaps))


def held_out_folds(
    labels: np.ndarray, seed: int, pictures: np.ndarray | None = None, groups: np.ndarray | None = None
) -> list[np.ndarray]:
    """Flags [N] of each stratified fold to hold out. Equal `pictures` stay together, and so do equal `groups`.

    No fold holds all of a class.
    """
    pictures = np.arange(len(labels)) if pictures is None else first_rows(pictures)
    groups = pictures if groups is None else first_rows(groups)
    folds = (_of_pictures if np.array_equal(groups, pictures) else _of_subjects)(labels, groups, seed)
    used = np.unique(folds[folds >= 0])
    return [folds == fold for fold in used[: _FOLDS if len(np.unique(pictures)) < _SMALL else 1]]


def _of_pictures(labels: np.ndarray, first_of_row: np.ndarray, seed: int) -> np.ndarray:
    """The fold of each row [N]; -1 for a class's only image, and for one whose copies differ in label."""
    images = np.setdiff1d(first_of_row, first_of_row[labels != labels[first_of_row]])
    classes = labels[images]
    order = np.lexsort((np.random.default_rng(seed).random(len(images)), classes))
    order = images[order[np.bincount(classes)[classes[order]] > 1]]
    folds = np.full(len(labels), -1)
    folds[order] = np.arange(len(order)) % _FOLDS
    return folds[first_of_row]


def _of_subjects(labels: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """The fold of each row [N]; -1 for one group of each class that would lie in a single fold."""
    folds, first = dividing.folds(labels, groups, _FOLDS, seed), first_rows(labels)
    confined = np.setdiff1d(first, first[folds != folds[first]])
    return np.where(np.isin(groups, groups[confined]), -1, folds)


def chosen_C(
    folds: Sequence[tuple[Callable[[float], T], Callable[[T], Score]]], unit: float, by: str
) -> tuple[float, T | None, bool]:
    """Each fold fits a head at a C, and scores it. Also returns the last fold's head, and whether C is cut off."""
    heads: dict[int, T] = {}

    def score(step: int) -> Score:
        parts = []
        for solve, held_out in folds:
            heads[step] = solve(unit * 10 ** (step / 2))
            parts.append(held_out(heads[step]))
        return Score.joined(parts)

    step, at_edge = search(score, by) if folds else (_DEFAULT_STEP, False)
    return unit * 10 ** (step / 2), heads.get(step), at_edge


def best_of(scores: Mapping[T, Score], by_loss: bool = False) -> T:
    """Of those whose metric does not trail the best, the one with the lowest loss."""
    # A metric is flat over decades of C. Left to its noise, the choice would make calibration a lottery.
    top = max(scores.values(), key=lambda one: (round(one.hits.sum(), 6), -one.loss))
    return min(scores, key=lambda at: (not by_loss and scores[at].trails(top), scores[at].loss))


def search(score: Callable[[int], Score], by: str) -> tuple[int, bool]:
    """Walk the grid from strong regularisation to weak; return the best step and whether it is cut off."""
    scores: dict[int, Score] = {}

    def best() -> int:
        return best_of(scores, by_loss=by == "nll")

    step = _GRID[0]
    while step in _GRID or (best() == step - 1 and step <= _LIMITS[1]):
        scores[step] = score(step)
        if best() <= step - 2 and scores[step].loss > scores[step - 1].loss > scores[step - 2].loss:
            break  # Validation has turned, and weaker regularisation only costs more iterations.
        step += 1
    while best() == min(scores) > _LIMITS[0]:
        scores[min(scores) - 1] = score(min(scores) - 1)
    chosen = best()
    neighbour = scores[chosen + 1 if chosen == min(scores) else chosen - 1]
    has_settled = abs(neighbour.loss - scores[chosen].loss) < 1e-4 * scores[chosen].loss and by in ("r2", "mae")
    return chosen, chosen in _LIMITS and neighbour.trails(scores[chosen]) and not has_settled
