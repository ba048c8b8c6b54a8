"""The tuned heads for several labels and for quantities, beside scikit-learn's searches on the same grid and hold-out.

python -m benchmarks.other_heads labels|ridge
python -m benchmarks.other_heads memory labels|ridge ROWS
"""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import average_precision_score, r2_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from anchorprobe.task.metrics import METRICS
from anchorprobe.task.values import Labels, Quantities
from anchorprobe_core.dividing import rarest_labels
from benchmarks.measure import peak_memory, seconds, side_by_side
from benchmarks.solver_scale import synthetic
from probe.heads import Head
from probe.kinds.linear import Linear
from probe.method import Examples
from probe.selection import held_out_folds

ROWS, LABELS = 20_000, 80
CS = np.logspace(-4, 0, 9)
TASKS = {"labels": Labels(METRICS["average_precision"]), "ridge": Quantities(METRICS["r2"])}


def sample(task: str, rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Features with a real ViT's spectrum, and targets that are noisy linear functions of them."""
    X, width = synthetic(rows, seed)[0], LABELS if task == "labels" else 1
    usual, directions = synthetic(2000, 9)[0], np.random.default_rng(0).standard_normal((768, width), np.float32)
    signal = (X @ directions - (usual @ directions).mean(0)) / (usual @ directions).std(0)
    values = 0.8 * signal + 0.6 * np.random.default_rng(seed).standard_normal(signal.shape)
    return X, (values < ndtri(np.geomspace(0.3, 0.005, LABELS))).astype(float) if task == "labels" else values


def ours(task: str, X: np.ndarray, Y: np.ndarray) -> Head:
    alone, no_model = np.arange(len(X)), None
    examples = Examples(list(map(str, range(Y.shape[1]))), {"mean": X}, Y, alone, alone, TASKS[task], no_model)  # type: ignore[arg-type]
    return Linear().for_metric(TASKS[task].metric.name).fit(examples)


def beside(
    task: str, peer: Callable[[np.ndarray], Any], answer: str, metric: Callable[..., float], rounds: int
) -> None:
    (X, Y), (tests, truth) = sample(task, ROWS, 1), sample(task, ROWS, 2)
    model, heads = make_pipeline(StandardScaler(), peer(Y)), [ours(task, X[:500], Y[:500, :3])]
    own, theirs = side_by_side(rounds, lambda: heads.append(ours(task, X, Y)), lambda: model.fit(X, Y))
    scores = metric(truth, heads[-1].logits(tests)), metric(truth, getattr(model, answer)(tests))
    times = f"{own:.2f} s against {theirs:.2f} s, {theirs / own:.1f}x"
    print(f"{task}: {times}; score {scores[0]:.4f} against {scores[1]:.4f}")


def one_against_rest(Y: np.ndarray) -> Any:
    folds = [(np.flatnonzero(~held), np.flatnonzero(held)) for held in held_out_folds(rarest_labels(Y), 0)]
    return OneVsRestClassifier(LogisticRegressionCV(Cs=CS, cv=folds, scoring="average_precision", max_iter=1000))


def memory(task: str, rows: int) -> None:
    """With the features and the targets, and without the libraries."""
    ours(task, *sample(task, 2000, 3))
    with peak_memory() as used:
        X, Y = sample(task, rows, 1)
        made, took = len(used), seconds(lambda: ours(task, X, Y))
    print(f"{task}, {rows:,} rows: {took:.1f} s, peak {(max(used[made:]) - used[0]) / 1e6:,.0f} MB")


def main(part: str, *more: str) -> None:
    warnings.simplefilter("ignore", FutureWarning)
    if part == "labels":
        beside(part, one_against_rest, "decision_function", average_precision_score, 1)
    elif part == "ridge":
        beside(part, lambda _: RidgeCV(alphas=1 / CS), "predict", r2_score, 5)
    else:
        memory(more[0], int(more[1]))


if __name__ == "__main__":
    main(*sys.argv[1:])
