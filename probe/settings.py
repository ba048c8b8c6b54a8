"""Settings of the probes."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from anchorprobe_core.settings import Seed, Settings
from probe.kinds import KINDS, Kind, KindName

PLENTY_OF_IMAGES, PLENTY_OF_SHOTS = 1000, 10
"""From here on, `standardize` serves as well as the form of it for few images. See docs/benchmarks.md."""


def _auto_or_number(value: Any) -> Any:
    if value != "auto" and (isinstance(value, bool) or not isinstance(value, int | float) or not value > 0):
        raise ValueError(f'expected "auto" or a positive number, got {value!r}')
    return value


class ProbeSettings(Settings):
    """The head that is fitted on a source's train split."""

    kind: KindName = "linear"
    """`anchored` fits on each reference's own view (a standard model gets `linear`); `none` is the model's
    pretrained classifier."""
    C: Annotated[Literal["auto"] | PositiveFloat, BeforeValidator(_auto_or_number)] = "auto"
    """Inverse L2 strength, as in scikit-learn. `auto` chooses it on a hold-out of the source's train split."""
    normalize: Literal["auto", "standardize", "none", "l2"] = "auto"
    """`standardize` scales each column by the source's standard deviation, `none` leaves the features alone, and `l2`
    scales each row. `auto` is `standardize` from 1,000 images and 10 a class on, and below that a form of it
    that suits few images."""
    select_by: Literal["accuracy", "nll"] = "accuracy"
    """`accuracy`: the lowest NLL among the values of C whose accuracy is not detectably below the best."""
    class_weight: Literal["balanced"] | None = None
    """`balanced` gives every class the same total weight."""
    solver: Literal["lbfgs", "sklearn"] = "lbfgs"
    """Our preconditioned solver, on a GPU if there is one, or scikit-learn's `LogisticRegression`."""
    tol: PositiveFloat = 1e-6
    """Stop at this predicted relative decrease (for `sklearn`, at this gradient size)."""
    max_iter: PositiveInt = 1000
    """Iterations for each value of C. A fit that stops short is flagged."""
    mask_probability: Annotated[float, Field(ge=0, lt=1)] = 0.4
    """`anchored`: the weight α of the masked views."""
    masked_target: Literal["uniform", "label"] = "uniform"
    """`anchored`: what the masked views are fitted toward."""
    neighbours: Annotated[int, Field(ge=1, le=2048)] = 20
    """`knn`: how many neighbours vote."""
    temperature: PositiveFloat = 0.07
    """`knn`: a vote weighs exp(cosine / temperature)."""
    shots: PositiveInt | None = None
    """Fit on this many images of each class. A list makes an evaluation `<name>(shots=<n>)` of each value, and `null`
    in it stands for all images. On a model, a list is a sweep."""
    draws: Annotated[int, Field(ge=1, le=10_000)] = 5
    """With `shots`: how many draws, which all models share."""
    seed: Seed = 0
    """Seed of the hold-out and of the draws."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.needs.views and (self.solver, self.masked_target) == ("sklearn", "uniform"):
            raise ValueError("scikit-learn cannot fit a uniform target; use solver: lbfgs")
        if not self.needs.fitted and self.shots:
            raise ValueError(f"kind: {self.kind} fits nothing, so it takes no shots")
        return self

    @property
    def needs(self) -> Kind:
        return KINDS[self.kind]

    @property
    def repeats(self) -> int:
        """How many heads are fitted."""
        return self.draws if self.shots else 1

    def for_images(self, count: int, classes: int) -> "ProbeSettings":
        """What these settings come to on `count` distinct images of `classes`. `auto` remains only below plenty."""
        has_plenty = count >= max(PLENTY_OF_IMAGES, PLENTY_OF_SHOTS * classes)
        if self.normalize == "auto" and (has_plenty or not self.needs.is_solved):
            return self.model_copy(update={"normalize": "standardize"})
        return self

    def key(self) -> dict[str, Any]:
        """Their part of a head's key, which leaves out `standardize`, the default of the first release."""
        scaling = {} if self.normalize == "standardize" else {"normalize": self.normalize}
        return self.identity("normalize") | scaling

    def without_views(self) -> "ProbeSettings":
        """What these settings come to for a model that has no references."""
        if not self.needs.views:
            return self
        return ProbeSettings(**self.model_dump(exclude={"kind", "mask_probability", "masked_target"}))
