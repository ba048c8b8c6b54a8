"""A unit of the plan. Every executor takes the same one, and asks it the same questions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from anchorprobe.steps.previews import Previews
from anchorprobe.steps.speeds import Speeds
from anchorprobe.study.models.run import Run
from anchorprobe.study.probes import Probe, probes_of
from anchorprobe.study.study import Study
from anchorprobe_core.errors import listing
from anchorprobe_core.runtime.ranks import world_size
from feature_cache.settings import FeatureSettings
from pretrain.settings import PretrainSettings

R = TypeVar("R", bound=Run, covariant=True)
T = TypeVar("T")
Stagewise = PretrainSettings | FeatureSettings
SMALL_BYTES = 1 << 30
"""What a small step's weights and batch may take."""
FORWARD_PASSES = "forward passes"


class Cost(NamedTuple):
    counts: dict[str, int]
    """By the name of what is counted. Empty where there is nothing to count, or it hangs on a download."""
    disk: int = 0
    """In bytes, roughly."""
    tokens: int = 0
    """The part of those that patch tokens take."""
    download: int = 0
    """And the part that is fetched."""


@dataclass(frozen=True, eq=False)
class Step(ABC, Generic[R]):
    """One stage, for runs that share their weights."""

    stage: ClassVar[str]
    """Its command."""
    takes: ClassVar[type] = Run
    """The runs that go through it."""
    done: ClassVar[str] = ""
    """What is said of it afterwards, as in "pretrained"."""
    computes: ClassVar[bool] = True
    """If not, it needs no device, and its failure stops the command."""
    is_shared: ClassVar[bool] = False
    """Whether all the processes of a launch take part."""
    is_vital: ClassVar[bool] = False
    """Whether it is worth several nodes, and nothing after it can do without it."""
    reads_features: ClassVar[bool] = False
    """If so, it takes its `memory` from the machine even where it computes on a GPU."""

    runs: tuple[R, ...]
    after: tuple["Step[Any]", ...] = ()
    """The steps that it needs."""
    everything: bool = False
    """It was asked for itself, and not for what a later step needs of it."""

    @property
    def study(self) -> Study:
        return self.runs[0].study

    @property
    def arm_names(self) -> str:
        return listing(dict.fromkeys(run.arm.name for run in self.runs), 2)

    @property
    def subject(self) -> str:
        seeds = [run.seed for run in self.runs if run.is_seeded]
        return f"{self.arm_names}, seed {seeds[0]}" if seeds else self.arm_names

    def of(self, runs: Iterable[Any]) -> Self:
        return replace(self, runs=tuple(runs))

    def probes(self, previews: Previews | None = None) -> list[Probe]:
        """With `previews`, also of weights that do not exist yet."""
        return [probe for run in self.runs for probe in probes_of(run, previews.stand_in(run) if previews else None)]

    # What is left

    @abstractmethod
    def missing(self) -> Collection[object]:
        """Its work that is not on disk, or is damaged. The plan, the cost and `run` all go by this."""

    def lacks(self, run: Run) -> bool:
        return bool(self.of([run]).missing())

    def cost(self, previews: Previews) -> Cost:
        return Cost({})

    def redone(self) -> Iterator[str]:
        """A line for each piece of its work that is stored already, but was wrong."""
        yield from ()

    def name(self) -> list[object]:
        """Equal for the steps of any command that would store the same work."""
        return [self.runs[0].identity, str(self.study.experiment.output.resolve()), self.study.experiment.resolved()]

    # What it needs of the machine

    @property
    def passes(self) -> list[Stagewise]:
        """The settings of its passes over images."""
        return []

    @property
    def is_timed(self) -> bool:
        """Then nothing may run beside it."""
        return False

    def seconds(self, previews: Previews, speeds: Speeds) -> float:
        """Roughly, for what is missing."""
        return 0

    def memory(self, previews: Previews) -> int:
        """Roughly the most bytes that its tensors take at once."""
        return 0

    def is_small(self, previews: Previews) -> bool:
        """Whether it gains little from a whole machine."""
        return self.memory(previews) <= SMALL_BYTES

    def load(self, previews: Previews) -> int:
        """A rough measure of its work, to compare with the other steps of its stage."""
        return 0

    def threads(self, previews: Previews, cores: int) -> int | None:
        """If it is small, and its result depends on them."""
        return None

    # Doing it

    def surviving(self, failed: Mapping[Run, str]) -> Self:
        """Without the runs that have `failed`, each for the reason given."""
        return self.of(run for run in self.runs if run not in failed)

    def pieces(self) -> list[Self]:
        """The parts that succeed or fail as one."""
        return [self.of([run]) for run in self.runs]

    def fallback(self) -> list[Self]:
        """What to try in place of a piece that has failed."""
        return []

    def images_left(self) -> int:
        """What `run` will return, for a shared step."""
        return 0

    @abstractmethod
    def run(self) -> int:
        """Do what is missing, in this process and any other ranks. Returns a count of images, if it is to be timed."""


def agreed(decide: Callable[[], T]) -> T:
    """The main process's answer, so that all ranks take the same branch. A process that is alone needs no torch."""
    if world_size() == 1:
        return decide()
    from anchorprobe_core.runtime.processes import decided_by_main

    return decided_by_main(decide)
