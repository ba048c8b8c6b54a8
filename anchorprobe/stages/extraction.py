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
from feature_cache.missing import Wanted, is_extracted


def extract(study: Study, unit: Unit, team: Team, failures: Failures) -> bool:
    """False if the cache turns out to hold everything."""
    probes, awaited = list[Probe](), set[Path]()
    for run in unit.runs:
        with failures.attempt(run):
            own = probes_of(study, run)
            agreed(partial(keep_banks, study, [probe.request for probe in own]))
            awaited |= _awaited(own, unit)
            probes += own
    worked = [_extract_family(unit, probes, family, team, failures) for family in features_behind(probes, awaited)]
    return any(worked)


def _awaited(probes: list[Probe], unit: Unit) -> set[Path]:
    return agreed(lambda: awaited_files(probes, everything=unit.everything))


def _extract_family(unit: Unit, probes: list[Probe], family: Wanted, team: Team, failures: Failures) -> bool:
    """Its stores share their passes. If those fail, each store tries alone, so that only the runs at fault are lost."""
    stores = {request.store for request in family}
    own = replace(unit, runs=tuple(dict.fromkeys(probe.run for probe in probes if probe.request.store in stores)))
    can_split = len(family) > 1 and world_size() == 1 and not failures.debug
    if not can_split:
        with failures.attempt(*own.runs, together=True):
            return _fill(own, family, team)
        return False
    try:
        return _fill(own, family, team)
    except Exception as error:
        say(f"{own.subject}: the shared passes failed, so each tries alone: {explained(error, failures.output)}")
    worked = [_extract_family(unit, probes, {request: images}, team, failures) for request, images in family.items()]
    return any(worked)


def _fill(unit: Unit, family: Wanted, team: Team) -> bool:
    if agreed(lambda: is_extracted(family)):
        return False
    if team.must_launch(unit):
        team.launch(unit, *(f"--store={request.store.folder.name}" for request in family))
    else:
        from feature_cache.extract import extract

        extract(family, str(unit.runs[0]))
    return True


def extract_here(study: Study, unit: Unit, stores: Collection[str]) -> None:
    """One rank's part in filling the named `stores`, which `_fill` has handed to our own launcher."""
    from feature_cache.extract import extract

    probes = [probe for run in unit.runs for probe in probes_of(study, run)]
    probes = [probe for probe in probes if probe.request.store.folder.name in stores]
    for family in features_behind(probes, _awaited(probes, unit)):
        extract(family, str(unit.runs[0]))
