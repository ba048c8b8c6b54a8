"""The path and the tuned probe beside scikit-learn, on the features of benchmarks/features.yaml."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import anchorprobe
from benchmarks.measure import seconds, side_by_side
from probe import LinearProbe, logistic_path
from probe.selection import held_out_folds

CS = np.logspace(-4, 0, 9)


def path(X: np.ndarray, y: np.ndarray) -> None:
    def objective(head: Any) -> float:
        logits = X.astype(float) @ head.coef_.T + head.intercept_
        return head.C * (logsumexp(logits, 1) - logits[range(len(y)), y]).sum() + np.square(head.coef_).sum() / 2

    (ours,) = side_by_side(3, lambda: logistic_path(X, y, CS, device="cpu"))
    reached = [objective(head) for head in logistic_path(X, y, CS, device="cpu")]
    for warm in (False, True):
        model, total, gaps = LogisticRegression(max_iter=1000, warm_start=warm), 0.0, []
        for C, value in zip(CS, reached, strict=True):
            total += seconds(lambda model=model, C=C: model.set_params(C=C).fit(X, y))
            gaps.append(value / objective(model) - 1)
        print(
            f"path, warm_start={warm}: {ours:.1f} s against {total:.1f} s, {total / ours:.1f}x; "
            f"objective {min(gaps):+.3%} to {max(gaps):+.3%} of the peer's"
        )


def tuned(train: Any, test: Any) -> None:
    folds = [(np.flatnonzero(~held), np.flatnonzero(held)) for held in held_out_folds(train.labels, 0)]
    models = (
        LinearProbe(device="cpu"),
        make_pipeline(StandardScaler(), LogisticRegressionCV(Cs=CS, cv=folds, max_iter=1000)),
    )
    ours, peer = (seconds(lambda model=model: model.fit(train.values, train.labels)) for model in models)
    scores = " against ".join(f"{model.score(test.values, test.labels):.2%}" for model in models)
    print(f"tuned probe: {ours:.1f} s against {peer:.1f} s, {peer / ours:.1f}x; accuracy {scores}")


def real_features(split: str) -> Any:
    return anchorprobe.features(Path(__file__).with_name("features.yaml"), model="dinov2", dataset="cifar", split=split)


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    features = real_features("train")
    path(features.values, features.labels)
    tuned(features, real_features("test"))
