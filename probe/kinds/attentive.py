"""`kind: attentive`."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from probe.heads import Head
from probe.method import Examples, Method

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class AttentiveHead(Head):
    """Each query averages an image's tokens with weights of its own, and a linear layer reads the averages."""

    queries: np.ndarray
    """[M, D]."""
    values: np.ndarray
    """Each query's slice of the value projection [M, D, W]."""
    coef: np.ndarray
    """[C, M * W]."""
    intercept: np.ndarray

    def logits(self, X: np.ndarray) -> np.ndarray:
        """From tokens [N, L, D], a few images at a time."""
        from probe.attention import outputs_of

        return outputs_of(self.module(), X, self.device)

    def module(self) -> "nn.Module":
        from probe.modules import AttentivePooling

        return AttentivePooling(self.queries, self.values, self.coef, self.intercept)


class Attentive(Method):
    """Learned queries [pool the patch tokens](../method/probes.md#attentive), and a linear layer follows."""

    called = "an attentive probe"
    head = AttentiveHead
    pooling = "tokens"

    queries: Annotated[int, Field(ge=1, le=256)] | None = None
    """How many; if unset, one for every 64 channels, and at least 8."""
    learning_rates: Annotated[list[PositiveFloat], Field(min_length=1, max_length=16)] = [1e-3, 3e-3, 1e-2, 3e-2]  # noqa: RUF012
    """AdamW's peak rates to try. The best on a hold-out of the source's training images is then trained on them all."""
    weight_decay: NonNegativeFloat = 0.05
    """AdamW's."""
    epochs: PositiveInt | None = None
    """If unset, as many as make 200 steps, but from 10 to 50."""

    @property
    def heeds_groups(self) -> bool:
        return len(self.learning_rates) > 1

    def require_task(self, task: str, metrics: Collection[str]) -> None:
        """It takes any."""

    def as_chosen_for(self, head: Head) -> Self:
        return self.model_copy(update={"learning_rates": [head.fit["learning_rate"]]})

    def fit(self, examples: Examples) -> AttentiveHead:
        from probe.attention import attentive_head

        return attentive_head(examples, self)


KIND = Attentive
