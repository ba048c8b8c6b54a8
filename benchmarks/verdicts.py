"""How often the verdict is right, on simulated per-image results whose truth is known.

python -m benchmarks.verdicts [trials]
"""

import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from anchorprobe.config.settings import LOOKS
from anchorprobe.findings.intervals import Estimate, Scores
from anchorprobe.findings.verdicts import Rule

COLLAPSE = 30
"""The points that a run loses if it collapses."""


class Model(NamedTuple):
    accuracy: float = 75
    sd: float = 1
    """Over seeds, in points."""
    collapses: float = 0
    """The chance that a run does."""

    @property
    def expected(self) -> float:
        return self.accuracy - COLLAPSE * self.collapses


class Scenario(NamedTuple):
    limits: dict[str, tuple[float, float]]
    """Of the fields of `Outcome`, as means over 2,000 trials."""
    models: list[Model]
    """The first is the baseline."""
    looks: tuple[int, ...] = (3,)
    images: int = 2000
    group_size: int = 1
    margin: float = 1


class Outcome(NamedTuple):
    wrong: float
    """100 if any model has a false verdict. The rest is of the second model."""
    power: float
    cover: float
    seeds: float


VALID = {"wrong": (0, 6.5)}
STUDY = [
    Model(69.6, 1.9),
    Model(81.8, 0.4),
    Model(68, 4.5),
    Model(60, 5.4),
    Model(77, 3.4),
    Model(73, 1.7),
    Model(43, 0),
]
SCENARIOS = {
    "null": Scenario({"wrong": (1, 6.5)}, [Model(sd=3)] * 4),
    "null_unequal": Scenario(VALID, [Model(sd=5), Model(), Model(), Model()]),
    "null_collapse": Scenario(VALID, [Model(collapses=0.1)] * 4),
    "null_sequential": Scenario(VALID, [Model(sd=3)] * 4, LOOKS, 1000),
    "study": Scenario({"power": (60, 100)}, STUDY, images=10_000),
    "gain": Scenario({"power": (92, 100)}, [Model(), Model(80), Model(), Model()], (5,)),
    "gain_wild_neighbour": Scenario({"power": (92, 100)}, [Model(), Model(80), Model(collapses=0.3), Model()], (5,)),
    "gain_sequential": Scenario({"power": (97, 100), "seeds": (5, 6.5)}, [Model(75, 2), Model(81, 2)], LOOKS),
    "same": Scenario({"power": (92, 100)}, [Model(sd=0.2)] * 2, (5,), 10_000, margin=1.5),
    "same_at_margin": Scenario(VALID, [Model(75, 0.2), Model(76, 0.2)], (5,), 10_000),
    "patients": Scenario(VALID | {"cover": (93, 97.5)}, [Model(sd=0)] * 2, (1,), 1000, group_size=20),
    "few_errors": Scenario(VALID | {"cover": (94, 100)}, [Model(99, 0), Model(99.9, 0)], (1,), 200, margin=0.5),
}


def simulated(scenario: Scenario, rng: np.random.Generator) -> list[Scores]:
    """An image is right if its difficulty, a standard normal, lies below the quantile of the run's accuracy.

    Of its variance, 70% is the same for all models, 15% is the model's, and 15% the run's. Of the first two, 30% is its
    group's. Models of one seed share 30% of the variance of their luck.
    """
    seeds, groups = scenario.looks[-1], np.arange(scenario.images) // scenario.group_size

    def mixed(shared: np.ndarray, share: float, *shape: int) -> np.ndarray:
        return share**0.5 * shared + (1 - share) ** 0.5 * rng.standard_normal(shape, np.float32)

    def by_image() -> np.ndarray:
        return mixed(rng.standard_normal(groups[-1] + 1, np.float32)[groups], 0.3, len(groups))

    common, shared_luck, found = by_image(), rng.standard_normal(seeds), []
    for model in scenario.models:
        runs = (
            model.accuracy
            + model.sd * mixed(shared_luck, 0.3, seeds)
            - COLLAPSE * (rng.random(seeds) < model.collapses)
        )
        difficulty = 0.7**0.5 * common + 0.3**0.5 * mixed(by_image(), 0.5, seeds, len(groups))
        right = difficulty < ndtri(runs.clip(0, 100) / 100)[:, None]
        found.append(Scores(right[:, None].astype(np.int8), groups, pictures=np.arange(len(groups))))
    return found


def judged(scenario: Scenario, rule: Rule, own: Scores, base: Scores) -> Estimate:
    """At the look where `seeds: auto` would stop."""
    for seeds in scenario.looks:
        one, other = (Estimate.of([side._replace(values=side.values[:seeds])]) for side in (own, base))
        if not rule.wants_seeds(one - other):
            break
    return one - other


def trial(scenario: Scenario, rng: np.random.Generator) -> Outcome:
    (base, *others), outcomes = simulated(scenario, rng), []
    rule = Rule(len(others) * len(scenario.looks), scenario.margin / 100)
    for own, model in zip(others, scenario.models[1:], strict=True):
        gap, truth = judged(scenario, rule, own, base), model.expected - scenario.models[0].expected
        said = rule.verdict(gap)
        is_true = {"better": truth > 0, "worse": truth < 0, "same": abs(truth) < scenario.margin}.get(said)
        covers = abs(gap.mean - truth / 100) <= gap.half_width(rule.comparisons)
        outcomes.append(Outcome(100 * (is_true is False), 100 * bool(is_true), 100 * covers, gap.counts["seeds"]))
    return outcomes[0]._replace(wrong=max(one.wrong for one in outcomes))


def figures(name: str, trials: int) -> Iterator[tuple[str, float, float, float]]:
    """Each that has limits: its name, its value, and those."""
    scenario, rng = SCENARIOS[name], np.random.default_rng(list(name.encode()))
    means = Outcome(*np.mean([trial(scenario, rng) for _ in range(trials)], 0))
    yield from ((figure, getattr(means, figure), *limits) for figure, limits in scenario.limits.items())


def main(trials: str = "2000") -> int:
    missed = 0
    for name in SCENARIOS:
        for figure, value, least, most in figures(name, int(trials)):
            missed += not least <= value <= most
            print(f"| {name} | {figure} | {value:.1f} | {least} to {most} |", flush=True)
    print(f"{missed} missed")
    return missed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
