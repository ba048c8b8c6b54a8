"""Why an arm differs from the baseline: the classes that move, its confusions, and telling images."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from anchorprobe.findings.scopes import main_setting
from anchorprobe.study.cells import Cell, Row
from anchorprobe.study.data.evaluations import Target
from anchorprobe_core.storage.formats import read_arrays

LISTED = 5
"""Classes or confusions in a list."""
GALLERY = 6
_ALL_GALLERIES = 240
"""Many arms share about this many images of each kind, so that the page stays small."""
_PAIR = 1 << 32
"""A class and a prediction are counted as one number, `class * _PAIR + prediction`."""


def explanations(cells: list[Cell], baseline: str) -> list[Row]:
    """A row for each arm of each evaluation, over its OOD cells if it has any. The baseline's has no comparison.

    The files are read again, an arm at a time, since the cells do not keep every arm's predictions in memory.
    """
    grouped: dict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        grouped[cell.facts["evaluation"]].append(cell)
    arms = len({(cell.facts["evaluation"], cell.facts["model"]) for cell in cells})
    size = max(1, min(GALLERY, _ALL_GALLERIES // max(1, arms)))
    return [row for own in grouped.values() for row in _of_evaluation(own, baseline, size)]


class _Classes:
    """Numbers for the class names of all heads and targets of an evaluation."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.of_target = cache(self._of_target)

    def of(self, names: list[str]) -> np.ndarray:
        return np.array([self.numbers.setdefault(name, len(self.numbers)) for name in names], np.int32)

    def _of_target(self, target: Target) -> np.ndarray:
        return self.of(target.images.classes.tolist())


@dataclass(frozen=True)
class _Answers:
    """One arm's answers for one source and target."""

    cell: Cell
    truth: np.ndarray
    """[N], spelt as the head spells it."""
    guesses: np.ndarray
    correct: np.ndarray
    """These two are [seeds, draws, N]."""
    right: np.ndarray
    confidence: np.ndarray
    spread: np.ndarray | None
    """These three are means over seeds and draws [N]."""

    @classmethod
    def of(cls, seeds: list[Cell], classes: _Classes) -> "_Answers":
        stored = [read_arrays(cell.file, "predictions") for cell in seeds]
        first, header = stored[0]

        def joined(name: str) -> np.ndarray:
            return np.stack([arrays[name] for arrays, _ in stored])

        known, correct = classes.of(header["classes"]), joined("correct")
        truth = np.where(first["label"] >= 0, known[first["label"]], classes.of_target(seeds[0].target))
        right, confidence = correct.mean((0, 1)), joined("confidence").mean((0, 1))
        spread = joined("spread").mean((0, 1)) if "spread" in first else None
        return cls(seeds[0], truth, known[joined("prediction")], correct, right, confidence, spread)

    def usual_guess(self, row: int) -> int:
        """Among its wrong ones, unless it is mostly right."""
        counted = self.correct[..., row] == (self.right[row] > 0.5)
        return Counter(self.guesses[..., row][counted].tolist()).most_common(1)[0][0]


class _Pair(NamedTuple):
    own: _Answers
    base: _Answers
    """The baseline's, or `own` where there is none to compare with."""


def _of_evaluation(cells: list[Cell], baseline: str, size: int) -> Iterator[Row]:
    setting, classes = main_setting(cell.facts["setting"] for cell in cells), _Classes()
    arms: dict[str, dict[tuple[str, str], list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        if cell.facts["setting"] == setting:
            arms[cell.facts["model"]][cell.facts["source"], cell.facts["target"]].append(cell)
    bases = [_Answers.of(seeds, classes) for seeds in arms.get(baseline, {}).values()]
    base_mistakes = _mistakes([_Pair(base, base) for base in bases]) if bases else None
    for model, places in arms.items():
        answers = bases if model == baseline else [_Answers.of(seeds, classes) for seeds in places.values()]
        pairs = [_Pair(*both) for both in zip(answers, bases or answers, strict=True)]
        names, against = list(classes.numbers), baseline if bases and model != baseline else None
        yield {
            **{"evaluation": cells[0].facts["evaluation"], "model": model, "baseline": against, "setting": setting},
            "n": sum(len(own.right) for own in answers),
            "n_fixed": sum(_turned(own, base) for own, base in pairs),
            "n_broken": sum(_turned(base, own) for own, base in pairs),
            **_moved_classes(pairs, names),
            "confusions": _confusions(pairs, base_mistakes, names),
            "galleries": {kind: _gallery(pairs, kind, size, names) for kind in ("fixed", "broken", "spread")},
        }


def _turned(right: _Answers, wrong: _Answers) -> float:
    """How many images the first gets right and the second wrong, as a mean over paired seeds and draws."""
    seeds = min((len(one.correct) for one in (right, wrong) if len(one.correct) > 1), default=1)
    return float((right.correct[:seeds] & ~wrong.correct[:seeds]).sum(2).mean())


def _moved_classes(pairs: list[_Pair], names: list[str]) -> Row:
    truth = np.concatenate([pair.base.truth for pair in pairs])
    sizes = np.bincount(truth)
    own, base = (
        np.bincount(truth, np.concatenate([answers.right for answers in side])) / sizes.clip(1)
        for side in zip(*pairs, strict=True)
    )
    change = np.round(own - base, 12)

    def listed(gain: np.ndarray) -> list[Row]:
        return [
            {"class": names[at], "n": int(sizes[at]), "accuracy": float(own[at]), "baseline_accuracy": float(base[at])}
            for at in np.argsort(-gain, kind="stable")[:LISTED]
            if gain[at] > 0
        ]

    return {"gains": listed(change), "losses": listed(-change)}


def _mistakes(pairs: list[_Pair]) -> pd.Series:
    """How many images have each class and wrong prediction, as a mean over seeds and draws."""
    codes, weights = [], []
    for answers, base in pairs:
        wrong = (base.truth.astype(np.int64) * _PAIR + answers.guesses)[~answers.correct]
        found, counts = np.unique(wrong, return_counts=True)
        codes.append(found)
        weights.append(counts / answers.correct[..., 0].size)
    return pd.Series(np.concatenate(weights)).groupby(np.concatenate(codes)).sum()


def _confusions(pairs: list[_Pair], base_mistakes: pd.Series | None, names: list[str]) -> list[Row]:
    """The commonest, each as a share of its class's images. Without a baseline, the arm stands in for it."""
    sizes = np.bincount(np.concatenate([pair.base.truth for pair in pairs]))
    own, rows = _mistakes(pairs), []
    base = own if base_mistakes is None else base_mistakes
    for code, count in own.nlargest(LISTED).items():
        truth, guess = divmod(code, _PAIR)
        shares = {"share": float(count / sizes[truth]), "baseline_share": float(base.get(code, 0) / sizes[truth])}
        rows.append({"label": names[truth], "prediction": names[guess], **shares})
    return rows


def _scores(pair: _Pair, kind: str) -> np.ndarray:
    """How telling each image is [N]; 0 if it is not of this kind. Among equals, both models should be sure."""
    if kind == "spread":
        return np.zeros(len(pair.own.right)) if pair.own.spread is None else pair.own.spread
    right, wrong = pair if kind == "fixed" else reversed(pair)
    has_turned = (right.right > 0.5) & (wrong.right < 0.5)
    return has_turned * (right.right - wrong.right + 1e-3 * (right.confidence + wrong.confidence))


def _gallery(pairs: list[_Pair], kind: str, size: int, names: list[str]) -> list[Row]:
    """The most telling pictures. Except by spread, every class shows its best one before any shows a second."""
    scores = [_scores(pair, kind) for pair in pairs]
    rows = [np.flatnonzero(own > 0) for own in scores]
    columns = {
        "score": [own[kept] for own, kept in zip(scores, rows, strict=True)],
        "pair": [np.full(len(kept), place) for place, kept in enumerate(rows)],
        "row": rows,
        "truth": [pair.base.truth[kept] for pair, kept in zip(pairs, rows, strict=True)],
        "origin": [pair.own.cell.images.origins[kept] for pair, kept in zip(pairs, rows, strict=True)],
    }
    found = pd.DataFrame({name: np.concatenate(parts) for name, parts in columns.items()})
    found = found.sort_values("score", ascending=False, kind="stable").drop_duplicates("origin")
    if kind != "spread":
        found = found.iloc[np.argsort(found.groupby("truth").cumcount().to_numpy(), kind="stable")]
    return [_example(pairs[place], int(row), names) for place, row in found[["pair", "row"]].to_numpy()[:size]]


def _example(pair: _Pair, row: int, names: list[str]) -> Row:
    own, base = pair
    return {
        "source": own.cell.facts["source"],
        "target": own.cell.facts["target"],
        "row": row,
        "id": own.cell.target.images.ids[row],
        "label": names[base.truth[row]],
        "prediction": names[own.usual_guess(row)],
        "baseline_prediction": names[base.usual_guess(row)],
        "spread": None if own.spread is None else float(own.spread[row]),
    }
