"""The scikit-learn face of the solver."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax
from sklearn import preprocessing
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_consistent_length, check_X_y, column_or_1d
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from anchorprobe_core.runtime.devices import chosen_device
from anchorprobe_core.runtime.precision import tf32
from probe.kinds.linear import Linear
from probe.objective import Targets
from probe.paths import NativePath, Solved, basis_for
from probe.scaling import FEWEST_FEATURES
from probe.tuning import fit_linear

_FLOATS = [np.float64, np.float32]


def _encoded(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    check_classification_targets(y)
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"a probe needs at least 2 classes, but y holds only one class: {classes[0]!r}")
    return classes, labels


def _as_sklearn(head: Solved, C: float) -> tuple[np.ndarray, np.ndarray]:
    if not head.converged:
        message = f"the solver stopped short at C={C:g}, after {head.iterations} iterations; raise max_iter or tol"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    if len(head.coef) == 2:
        return np.diff(head.coef, axis=0), np.diff(head.intercept)
    return head.coef, head.intercept


class LinearProbe(ClassifierMixin, BaseEstimator):
    """L2-regularised logistic regression, with scikit-learn's objective and a choice of C built in.

    Parameters
    ----------
    C : "auto" or float
        Inverse L2 strength. "auto" chooses it on a stratified hold-out, then refits on all rows.
    normalize : "auto", "standardize", "none" or "l2"
        "auto" is "standardize", which scales each column, made safe where X is a few rows of a network's features.
        "l2" scales each row.
    class_weight : "balanced", dict or None
        As in scikit-learn.
    select_by : "accuracy" or "nll"
        What chooses C on the hold-out.
    solver : "lbfgs" or "sklearn"
        Our preconditioned solver, or scikit-learn's.
    tol : float
        Stop at this predicted relative decrease.
    max_iter : int
        Or after this many iterations, with a warning.
    random_state : int
        Seed of the hold-out.
    device : "auto" or a torch device name
        Where large problems are solved.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        Weights on the features as given (on unit rows for "l2"); standardisation is folded in.
    classes_ : ndarray
        The classes, in the order of the logits.
    C_, n_iter_, converged_ : float, int, bool
        The C that was used, the iterations that it took, and whether they were enough.

    Examples
    --------
    ```python
    from probe import LinearProbe
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    probe = LinearProbe().fit(X[:1000], y[:1000])
    print(probe.C_, probe.score(X[1000:], y[1000:]))
    ```
    """

    def __init__(
        self,
        C: float | str = "auto",
        normalize: str = "auto",
        *,
        class_weight: str | Mapping[Any, float] | None = None,
        select_by: str = "accuracy",
        solver: str = "lbfgs",
        tol: float = 1e-6,
        max_iter: int = 1000,
        random_state: int = 0,
        device: str = "auto",
    ) -> None:
        self.C = C
        self.normalize = normalize
        self.class_weight = class_weight
        self.select_by = select_by
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.device = device

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Choose C, unless it is given, and fit on all rows.

        Parameters
        ----------
        X, y
            Features [N, D] and classes [N].
        groups
            Rows with the same value [N], such as one patient's, stay on one side of the hold-out that chooses C.

        Returns
        -------
        LinearProbe
            Itself.
        """
        shared = {name: value for name, value in self.get_params().items() if name in Linear.model_fields}
        settings = Linear.model_validate(shared | {"class_weight": None, "seed": self.random_state})
        if self.select_by not in ("accuracy", "nll"):
            raise ValueError(f'select_by must be "accuracy" or "nll", got {self.select_by!r}')
        features, truth = validate_data(self, X, y, dtype=_FLOATS)
        self.classes_, labels = _encoded(truth)
        weights = compute_sample_weight(self.class_weight, truth).astype(np.float64)
        check_consistent_length(labels, groups)
        copies = None if groups is None else column_or_1d(groups)
        if self.normalize == "auto" and features.shape[1] < FEWEST_FEATURES:
            settings = settings.model_copy(update={"normalize": "standardize"})
        distinct = len(labels) if copies is None else len(np.unique(copies))
        settings = settings.for_images(distinct, len(self.classes_)).for_columns(lambda: features)
        tuned = fit_linear(features, labels, weights, settings, chosen_device(self.device), pictures=copies)
        self.coef_, self.intercept_ = _as_sklearn(tuned.head, tuned.C)
        self.C_, self.n_iter_, self.converged_ = tuned.C, tuned.head.iterations, tuned.head.converged
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Logits [N, C], or [N] for two classes."""
        check_is_fitted(self)
        features = validate_data(self, X, dtype=_FLOATS, reset=False)
        if self.normalize == "l2":
            features = preprocessing.normalize(features)
        logits = features @ self.coef_.T + self.intercept_
        return logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        logits = self.decision_function(X)
        return softmax(logits, 1) if logits.ndim == 2 else expit(np.stack([-logits, logits], 1))

    def predict(self, X: ArrayLike) -> np.ndarray:
        logits = self.decision_function(X)
        return self.classes_[logits.argmax(1) if logits.ndim == 2 else (logits > 0).astype(int)]


@dataclass(frozen=True)
class PathHead:
    """One point of a path, shaped as scikit-learn shapes it."""

    C: float
    classes_: np.ndarray
    coef_: np.ndarray
    intercept_: np.ndarray
    n_iter_: int
    converged_: bool


def logistic_path(
    X: ArrayLike, y: ArrayLike, Cs: Iterable[float], *, tol: float = 1e-5, max_iter: int = 1000, device: str = "auto"
) -> list[PathHead]:
    """Fit a logistic regression for each of several values of C, which is faster than one by one.

    Parameters
    ----------
    X, y
        Features [N, D], which are not scaled, and classes [N].
    Cs
        Inverse L2 strengths, as in scikit-learn.
    tol
        Stop at this predicted relative decrease.
    max_iter
        Or after this many iterations, with a warning.
    device
        A torch device's name, or `"auto"`.

    Returns
    -------
    list
        A head for each of `Cs`, in their order, with `C`, `classes_`, `coef_`, `intercept_`, `n_iter_` and
        `converged_`.

    Examples
    --------
    ```python
    from probe import logistic_path
    from sklearn.datasets import load_digits

    for head in logistic_path(*load_digits(return_X_y=True), Cs=[0.001, 0.1]):
        print(head.C, abs(head.coef_).max())
    ```
    """
    features, truth = check_X_y(X, y, dtype=_FLOATS)
    classes, labels = _encoded(truth)
    values = [float(C) for C in Cs]
    if not all(0 < C < np.inf for C in values):
        raise ValueError(f"every C must be positive and finite, got {values}")
    targets = Targets(labels, len(classes), np.ones(len(labels)), np.zeros(len(labels), bool))
    heads = {}
    with tf32(allowed=False):
        basis = basis_for(features, np.ones(features.shape[1]), len(classes), tol, chosen_device(device))
        path = NativePath(basis, features, np.arange(len(labels)), targets, tol, max_iter)
        for C in sorted(set(values)):
            head = path.solve(C)
            heads[C] = PathHead(C, classes, *_as_sklearn(head, C), head.iterations, head.converged)
    return [heads[C] for C in values]
