"""Which models are compared with which, and which of those comparisons answer the question."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import comb

from anchorprobe.config.arms import Arm
from anchorprobe.config.settings import ExperimentSettings
from anchorprobe_core.errors import UserError, listing, unknown

Pair = tuple[str, str]
"""A model, and its baseline."""


@dataclass(frozen=True)
class Pairing:
    """It counts every arm of the config, so that one that fails changes no verdict."""

    seeded: dict[str, bool]
    """Whether each arm has a model for each seed."""
    floors: list[str]
    baseline: str
    named: list[Pair]
    ranks: bool
    """Whether the answer is a ranking, and not a comparison with a baseline."""
    margin: float
    """As a fraction."""
    looks: int
    is_named: bool
    """Whether the answer is about `named` alone, even where no such pair takes part."""
    absent: dict[str, list[str]] = field(default_factory=dict)
    """By evaluation, the arms that cannot have its head."""

    def within(self, evaluation: str) -> "Pairing":
        """Of the arms that take part. The first of them stands in for a baseline that does not."""
        if not (absent := set(self.absent.get(evaluation, ()))):
            return self
        seeded = {name: own for name, own in self.seeded.items() if name not in absent}
        return replace(
            self,
            seeded=seeded,
            floors=[name for name in self.floors if name in seeded],
            baseline=self.baseline if self.baseline in seeded else next(iter(seeded)),
            named=[pair for pair in self.named if absent.isdisjoint(pair)],
        )

    @cached_property
    def listed(self) -> list[Pair]:
        """Those that are compared in every cell."""
        with_baseline = [(name, self.baseline) for name in self.seeded if name != self.baseline]
        return list(dict.fromkeys([*(pair for pair in with_baseline if pair[::-1] not in self.named), *self.named]))

    @cached_property
    def asked(self) -> list[Pair]:
        """The answer's comparisons, unless it `ranks`. A floor is among them only if nothing else is."""
        if self.is_named:
            return self.named
        return [pair for pair in self.listed if pair[0] not in self.floors] or self.listed

    def family_in_ranking(self, pair: Pair) -> int:
        """The pairs without a floor are one family, and those with one another."""
        without = comb(len(self.seeded) - len(self.floors), 2)
        return without if set(pair).isdisjoint(self.floors) else comb(len(self.seeded), 2) - without

    def is_contested(self, pair: Pair) -> bool:
        """Whether it is among the answer's comparisons, if that `ranks`."""
        return set(pair).isdisjoint(self.floors) or len(self.seeded) - len(self.floors) < 2

    def looks_at(self, pair: Pair) -> int:
        return self.looks if any(map(self.seeded.get, pair)) else 1


def pairing_of(settings: ExperimentSettings, arms: Mapping[str, Arm]) -> Pairing:
    given, seeded = settings.verdict, {name: arm.origin.is_seeded for name, arm in arms.items()}
    baseline = next(iter(arms)) if given.baseline is None else _arm("verdict.baseline", given.baseline, arms)
    named = [(_arm("verdict.pairs", one, arms), _arm("verdict.pairs", other, arms)) for one, other in given.pairs]
    for place, (one, other) in enumerate(named):
        if one == other:
            raise UserError(f"verdict.pairs: {one} is compared with itself")
        if {(one, other), (other, one)} & set(named[:place]):
            raise UserError(f"verdict.pairs: {one} and {other} are compared twice")
    floors = [name for name, arm in arms.items() if arm.origin.is_floor]
    ranks = not (named or given.baseline is not None or any(seeded.values()))
    return Pairing(seeded, floors, baseline, named, ranks, given.margin / 100, len(settings.looks), bool(named))


def _arm(place: str, name: str, arms: Mapping[str, Arm]) -> str:
    if name in arms:
        return name
    if swept := [f'"{arm.name}"' for arm in arms.values() if arm.model == name]:
        raise UserError(f"{place}: {name} is a sweep; name one of {listing(swept)}")
    raise UserError(f"{place}: {unknown('model', name, arms)}")
