"""The extract stage: the features that one checkpoint's missing results are made from."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from anchorprobe.stages.failures import Failures, explained
from anchorprobe.stages.team import Team, agreed
from anchorprobe.study.plan import Unit
from anchorprobe.study.probes import Probe, awaited_files, features_behind, probes_of
from anchorprobe.study.study import Study
from anchorprobe_core.runtime.ranks import is_main, world_size
from anchorprobe_core.runtime.terminal import say
from feature_cache.request import Request
from feature_cache.work import Wanted, is_extracted


def extract(study: Study, unit: Unit, team: Team, failures: Failures) -> bool:
    """False if the cache turns out to hold everything."""
    probes: list[Probe] = []
    for run in unit.runs:
        with failures.attempt(run):
            probes += probes_of(study, run)
    for probe in probes if is_main() else ():
        keep_bank(study, probe.request)
    families = [family for family in _wanted(probes, unit) if not agreed(partial(is_extracted, family))]
    for family in families:
        _extract_family(unit, probes, family, team, failures)
    return bool(families)


def _wanted(probes: list[Probe], unit: Unit) -> list[Wanted]:
    return features_behind(probes, agreed(lambda: awaited_files(probes, everything=unit.everything)))


def _extract_family(unit: Unit, probes: list[Probe], family: Wanted, team: Team, failures: Failures) -> None:
    """Its stores share their passes. If those fail, each store tries alone, so that only the runs at fault are lost."""
    stores = {request.store for request in family}
    own = replace(unit, runs=tuple(dict.fromkeys(probe.run for probe in probes if probe.request.store in stores)))
    can_split = len(family) > 1 and world_size() == 1 and not failures.debug
    if not can_split:
        with failures.attempt(*own.runs, together=True):
            _dispatch(own, family, team)
        return
    try:
        _dispatch(own, family, team)
        return
    except Exception as error:
        say(f"{own.subject}: the shared passes failed, so each tries alone: {explained(error, failures.output)}")
    for request, images in family.items():
        _extract_family(unit, probes, {request: images}, team, failures)


def _dispatch(unit: Unit, family: Wanted, team: Team) -> None:
    if team.must_launch():
        team.launch(unit, *(f"--store={request.store.folder.name}" for request in family))
    else:
        from feature_cache.extract import extract

        extract(family, str(unit.runs[0]))


def extract_here(study: Study, unit: Unit, stores: Collection[str]) -> None:
    """One rank's part in filling the named `stores`, which `_dispatch` has handed to our own launcher."""
    from feature_cache.extract import extract

    probes = [probe for run in unit.runs for probe in probes_of(study, run)]
    for family in _wanted([probe for probe in probes if probe.request.store.folder.name in stores], unit):
        extract(family, str(unit.runs[0]))


def keep_bank(study: Study, request: Request) -> None:
    """Save a named bank. The features' key covers its pixels, which another machine may decode differently."""
    chosen = request.settings.references
    if request.references and chosen.bank:
        file = study.bank_file(request.card, chosen.bank, chosen.seed)
        if not file.exists():
            request.references.write(file)
