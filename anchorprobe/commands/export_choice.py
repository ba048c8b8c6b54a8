"""Which model and head `export` takes where it is not told. What it chooses, it says."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from anchorprobe.config.experiment import load_experiment
from anchorprobe.config.shots import series_of
from anchorprobe.report.tables import select, with_and
from anchorprobe.running.comparing import CONFIG_FILE
from anchorprobe.steps.importing import import_missing
from anchorprobe.steps.plan import make_plan
from anchorprobe.steps.seeds import seeds_called_for
from anchorprobe.study.data.evaluations import Evaluation
from anchorprobe.study.data.sources import Source
from anchorprobe.study.models.run import Run
from anchorprobe.study.probes import Probe
from anchorprobe.study.repeats import repeated_evaluations
from anchorprobe.study.report_inputs import report_inputs
from anchorprobe.study.study import Study
from anchorprobe.study.taking_part import evaluations_of, why_left_out
from anchorprobe_core.errors import UserError, listing, located, run_first, unknown
from anchorprobe_core.runtime.terminal import say

ALL_SOURCES = "all"


def study_in(config: Path, overrides: Sequence[str]) -> Study:
    if config.is_dir() and not (config / CONFIG_FILE).exists():
        raise UserError(f'"{config}" holds no {CONFIG_FILE}; give the experiment file')
    return Study(load_experiment(config / CONFIG_FILE if config.is_dir() else config, overrides))


def chosen_probe(
    study: Study, model: str | None, seed: int | None, evaluation: str | None, source: str | None
) -> Probe:
    if evaluation is not None and evaluation not in study.data.evaluations:
        raise UserError(unknown("evaluation", evaluation, study.data.evaluations))
    if model is None:
        model, evaluation = _winner(study, evaluation)
    run = study.run(model, study.experiment.settings.every_seed[0] if seed is None else seed)
    import_missing([run])
    with located(run):
        chosen = study.data.evaluations[evaluation or _main_evaluation(study, evaluations_of(run.arm, run.card()))]
        request = run.request(chosen.name)
        if why := why_left_out(run.arm, chosen.name, run.card()):
            raise UserError(f'it is left out of "{chosen.name}", since {why}')
    return Probe(run, chosen, _source(run, chosen, source), request)


def _winner(study: Study, evaluation: str | None) -> tuple[str, str | None]:
    """With the evaluation in which it leads."""
    from anchorprobe.findings.document import gather

    arms = study.experiment.arms
    if len(arms) == 1:
        return next(iter(arms)), evaluation
    study.seed_counts = seeds_called_for(study)
    if not study.data.evaluations or make_plan(study, study.runs(), ["probe", "measure"]):
        raise UserError(f"not all models are scored; choose one with --model ({listing(arms)}), or {run_first('run')}")
    report = gather(report_inputs(study, study.runs()))  # The one on disk may be of another config.
    evaluation = evaluation or _main_evaluation(study, report["evaluations"])
    ranked = [row for row in select(report["ranking"], evaluation=evaluation) if row["score"] is not None]
    usable = [row for row in ranked if arms[row["model"]].origin.has_model]
    if not usable:
        raise UserError(f'no model that has weights has a score in "{evaluation}"')
    best, *others = usable
    if best is not ranked[0]:
        say(f"chosen: {best['model']}, the best with weights in {evaluation}; {ranked[0]['model']} is only features")
        return best["model"], evaluation
    rivals = [row["model"] for row in others if row["best_rank"] == 1]
    doubt = f", though {with_and(rivals[:3])} may be as good" if rivals else ""
    say(f"chosen: {best['model']}, which leads in {evaluation}{doubt}")
    return best["model"], evaluation


def _main_evaluation(study: Study, names: Collection[str]) -> str:
    """Those that only repeat it with fewer shots, or with another head, do not count."""
    every = {name: study.experiment.settings.evaluations[name] for name in names}
    if not every:
        raise UserError("it takes part in no evaluation, so it has no head")
    repeats = repeated_evaluations(study.data.evaluations[name] for name in every)
    firsts = [name for name in every if name not in repeats]
    if len({series_of(name, every) for name in firsts}) > 1:
        raise UserError(f"choose one with --evaluation: {listing(every)}")
    main = max(firsts, key=lambda name: every[name].probe.get("shots") or float("inf"))
    if others := [name for name in every if name != main]:
        say(f"chosen: the head of {main}; --evaluation takes another: {listing(others)}")
    return main


def _source(run: Run, evaluation: Evaluation, wanted: str | None) -> Source:
    """Folds are for scoring. A head for use is fitted on all of their images."""
    sources = {source.name: source for source in evaluation.sources}
    first, domains = evaluation.sources[0], dict.fromkeys(name for one in sources.values() for name in one.domains)
    if wanted in sources:
        source = sources[wanted]
    elif wanted is None and (len(sources) == 1 or not run.arm.probes[evaluation.name].is_fitted):
        source = first
    elif wanted == ALL_SOURCES or (wanted is None and evaluation.settings.leave_one_out):
        source = Source(first.manifest, tuple(domains), first.folds)
    elif wanted is None:
        raise UserError(f"choose one with --source: {listing(sources)}; or {ALL_SOURCES}, to fit on them together")
    else:
        raise UserError(unknown("source", wanted, [*sources, ALL_SOURCES]))
    return replace(source, folds=None, is_whole=True, _partitions={}) if source.folds else source


def export_command(study: Study) -> str | None:
    """For the winner of a finished `compare`, with the options that it would otherwise ask for."""
    first, *others = study.data.evaluations.values()
    if not any(arm.origin.has_model for arm in study.experiment.arms.values()):
        return None
    words = ["anchorprobe", "export", str(study.experiment.output)]
    if any(other.settings.dataset != first.settings.dataset for other in others):
        alike = (one for one in (first, *others) if one.settings.dataset == first.settings.dataset)
        words += ["--evaluation", next((one for one in alike if not one.settings.probe.get("shots")), first).name]
    if len(first.sources) > 1 and not first.settings.leave_one_out:
        words += ["--source", ALL_SOURCES]
    return f"{shlex.join(words)} --to <folder>"
