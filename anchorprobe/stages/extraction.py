"""The extract stage: the features that one checkpoint's missing results are made from."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from anchorprobe.stages.banks import keep_banks
from anchorprobe.stages.failures import Failures, explained
from anchorprobe.stages.team import Team, agreed
from anchorprobe.study.plan import Unit
from anchorprobe.study.probes import Probe, awaited_files, features_behind, probes_of
from anchorprobe.study.study import Study
from anchorprobe_core.runtime.ranks import world_size
from anchorprobe_core.runtime.terminal import say
from feature_cache.missing import Wanted, has_damage, missing_work


def extract(study: Study, unit: Unit, team: Team, failures: Failures) -> int:
    """How many images it has taken through a model: none if the cache turns out to hold everything."""
    probes, awaited = list[Probe](), set[Path]()
    for run in unit.runs:
        with failures.attempt(run):
            own = probes_of(study, run)
            agreed(partial(keep_banks, study, [probe.request for probe in own]))
            awaited |= _awaited(own, unit)
            probes += own
    families = features_behind(probes, awaited)
    return sum(_extract_family(study, unit, probes, family, team, failures) for family in families)


def _awaited(probes: list[Probe], unit: Unit) -> set[Path]:
    return agreed(lambda: awaited_files(probes, everything=unit.everything))


def _extract_family(
    study: Study, unit: Unit, probes: list[Probe], family: Wanted, team: Team, failures: Failures
) -> int:
    """Its stores share their passes. If those fail, each store tries alone, so that only the runs at fault are lost."""
    stores = {request.store for request in family}
    own = replace(unit, runs=tuple(dict.fromkeys(probe.run for probe in probes if probe.request.store in stores)))
    can_split = len(family) > 1 and world_size() == 1 and not failures.debug
    if not can_split:
        with failures.attempt(*own.runs, together=True):
            return _fill(study, own, family, team)
        return 0
    try:
        return _fill(study, own, family, team)
    except Exception as error:
        say(f"{own.subject}: the shared passes failed, so each tries alone: {explained(error, failures.output)}")
    return sum(_extract_family(study, unit, probes, {one: images}, team, failures) for one, images in family.items())


def _fill(study: Study, unit: Unit, family: Wanted, team: Team) -> int:
    count, is_damaged = agreed(lambda: (sum(len(work.images) for work in missing_work(family)), has_damage(family)))
    if not count and not is_damaged:
        return 0
    if team.must_launch(unit):
        team.launch(unit, *(f"--store={request.store.folder.name}" for request in family))
    else:
        extract_family(study, family, str(unit.runs[0]))
    return count


def extract_family(study: Study, family: Wanted, label: str) -> None:
    """In this process, together with the other ranks if it is one."""
    from feature_cache.extract import extract

    extract(family, label, study.pixel_cache(next(iter(family))))


def extract_here(study: Study, unit: Unit, stores: Collection[str]) -> None:
    """One rank's part in filling the named `stores`, which `_fill` has handed to our own launcher."""
    probes = [probe for run in unit.runs for probe in probes_of(study, run)]
    probes = [probe for probe in probes if probe.request.store.folder.name in stores]
    for family in features_behind(probes, _awaited(probes, unit)):
        extract_family(study, family, str(unit.runs[0]))
