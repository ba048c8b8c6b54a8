"""What each kind of probe needs. Other code asks this table, and never tests a kind's name."""

from dataclasses import dataclass
from typing import Literal

KindName = Literal["linear", "anchored", "knn", "none"]


@dataclass(frozen=True)
class Kind:
    fitted: bool = True
    """It is fitted on the source's train split. If not, it is the checkpoint's own classifier, which needs the
    model's own pooling, and for which the sources only say what is ID."""
    views: bool = False
    """It is fitted on each reference's own and masked feature, so those are extracted too."""
    votes: bool = False
    """Neighbours vote, in place of a linear layer."""

    @property
    def is_solved(self) -> bool:
        """Whether the solver fits it, so that scaling and C apply."""
        return self.fitted and not self.votes


KINDS: dict[KindName, Kind] = {
    "linear": Kind(),
    "anchored": Kind(views=True),
    "knn": Kind(votes=True),
    "none": Kind(fitted=False),
}
