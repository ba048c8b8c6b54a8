"""`kind: linear`."""

from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, PositiveFloat, PositiveInt

from anchorprobe_core.errors import UserError, unknown
from anchorprobe_core.settings import WasWrong
from probe.heads import Head, LinearHead
from probe.method import Examples, Method, MetricName

if TYPE_CHECKING:
    import numpy as np

PLENTY_OF_IMAGES, PLENTY_OF_SHOTS = 1000, 10
"""From here on, `standardize` serves as well as the form of it for few images. See docs/benchmarks.md."""


def _auto_or_number(value: Any) -> Any:
    if value != "auto" and (isinstance(value, bool) or not isinstance(value, int | float) or not value > 0):
        raise ValueError(f'expected "auto" or a positive number, got {value!r}')
    return value


class Linear(Method):
    """L2-regularised logistic regression on the cached features; for quantities, ridge regression."""

    called = "a linear probe"
    head = LinearHead

    C: Annotated[Literal["auto"] | PositiveFloat, BeforeValidator(_auto_or_number)] = "auto"
    """Inverse L2 strength, as in scikit-learn, whose ridge has `alpha` = 1 / C. `auto` chooses it on a hold-out of
    the source's train split."""
    normalize: Annotated[
        Literal["auto", "standardize", "none", "l2"],
        WasWrong("standardize", "it had normalize: standardize, which scores too low on so few images"),
    ] = "auto"
    """`standardize` scales each column by the source's standard deviation, `none` leaves the features alone, and `l2`
    scales each row. `auto` is `standardize` from 1,000 images and 10 a class on, and below that a form of it
    that suits few images. Precomputed columns in mixed units are always standardised."""
    select_by: Annotated[
        Literal["metric", "nll", MetricName], WasWrong("accuracy", "its C was chosen by accuracy, whatever the metric")
    ] = "metric"
    """`metric`: of the values of C that are not detectably below the best by the evaluation's metric, the one with the
    lowest loss. Another metric's name takes its place, and `nll` goes by the loss alone."""
    class_weight: Literal["balanced"] | None = None
    """`balanced` gives every class the same total weight, and each label's positives that of its negatives."""
    solver: Literal["lbfgs", "sklearn"] = "lbfgs"
    """Our preconditioned solver, on a CUDA GPU if there is one, or scikit-learn's `LogisticRegression`."""
    tol: PositiveFloat = 1e-6
    """Stop at this predicted relative decrease (for `sklearn`, at this gradient size)."""
    max_iter: PositiveInt = 1000
    """Iterations for each value of C. A fit that stops short is flagged."""

    @property
    def heeds_groups(self) -> bool:
        return self.C == "auto" or self.normalize == "auto"

    def require_task(self, task: str, metrics: Collection[str]) -> None:
        if self.select_by not in ("metric", "nll", *metrics):
            raise UserError(f"select_by: {unknown('metric', self.select_by, metrics, f'the task {task}')}")
        if task != "classes" and self.solver == "sklearn":
            raise UserError(f"solver: sklearn is for one class an image, and this task is {task}")
        if task == "regression" and self.class_weight:
            raise UserError("class_weight needs classes or labels, and this task is regression")

    def for_metric(self, metric: str) -> Self:
        """With a fixed C, one head serves every metric."""
        if self.select_by != "metric":
            return self
        return self.model_copy(update={"select_by": metric if self.C == "auto" else "accuracy"})

    @property
    def tuned_for(self) -> str | None:
        return self.select_by if self.C == "auto" and self.select_by != "nll" else None

    def for_images(self, count: int, classes: int) -> Self:
        """`auto` remains only below plenty."""
        if self.normalize == "auto" and count >= max(PLENTY_OF_IMAGES, PLENTY_OF_SHOTS * classes):
            return self.model_copy(update={"normalize": "standardize"})
        return self

    def for_columns(self, values: Callable[[], "np.ndarray"]) -> Self:
        if self.normalize != "auto":
            return self
        from probe.scaling import are_in_mixed_units

        return self.model_copy(update={"normalize": "standardize"}) if are_in_mixed_units(values()) else self

    def choices(self, count: int, classes: int) -> Iterator[str]:
        if self.for_images(count, classes).normalize == "auto":
            yield "normalize: auto shrinks the scaling, for few images,"
        elif self.normalize == "auto":
            yield "normalize: auto is standardize"

    def as_chosen_for(self, head: Head) -> Self:
        return self.model_copy(update={"C": head.fit["C"]})

    def fit(self, examples: Examples) -> LinearHead:
        return examples.task.fit_linear(examples, self)


KIND = Linear
