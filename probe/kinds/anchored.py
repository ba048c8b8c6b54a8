"""`kind: anchored`."""

from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from probe.heads import LinearHead
from probe.kinds.linear import Linear
from probe.method import Examples, Method, Views


class AnchoredLinear(Linear):
    """A linear probe, with its keys, that is fitted on each reference's own view. A standard model gets `linear`."""

    called = "an anchored probe"
    columns = ("mean", "views", "masked_views")

    mask_probability: Annotated[float, Field(ge=0, lt=1)] = 0.4
    """The weight α of the masked views."""
    masked_target: Literal["uniform", "label"] = "uniform"
    """What the masked views are fitted toward."""

    @model_validator(mode="after")
    def _solvable(self) -> Self:
        if (self.kind, self.solver, self.masked_target) == ("anchored", "sklearn", "uniform"):
            raise ValueError("scikit-learn cannot fit a uniform target; use solver: lbfgs")
        return self

    def require_task(self, task: str, metrics: Collection[str]) -> None:
        Method.require_task(self, task, metrics)
        super().require_task(task, metrics)

    def without_views(self) -> Method:
        return Method.of(self._unused | self.model_dump(include=set(Linear.model_fields)) | {"kind": "linear"})

    def fit(self, examples: Examples) -> LinearHead:
        """An image's views share its weight, so C means what it does for a plain probe."""
        plain, alpha = examples.features["views"], self.mask_probability
        rows = np.concatenate([plain, examples.features["masked_views"]], 1) if alpha else plain
        is_masked = np.arange(rows.shape[1]) >= plain.shape[1]
        shares = np.where(is_masked, alpha, 1 - alpha) / plain.shape[1]
        return super().fit(replace(examples, views=Views(rows, shares, is_masked & (self.masked_target == "uniform"))))


KIND = AnchoredLinear
