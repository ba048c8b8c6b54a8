"""What is saved once work comes to depend on it, and never by a mere look."""

from anchorprobe.study.defaults import DEFAULTS_FILE
from anchorprobe.study.models.run import Run
from anchorprobe.study.study import Study
from anchorprobe_core.runtime.terminal import say, say_remade
from anchorprobe_core.storage.damage import is_damaged
from anchorprobe_core.storage.formats import read_document, write_document
from feature_cache.request import Features


def keep_defaults(study: Study) -> None:
    if study.beginning.is_new:
        file = study.experiment.output / DEFAULTS_FILE
        if is_damaged(file, read_document, "defaults"):
            say(f"warning: {file} is damaged, so the study goes on with today's defaults")
        write_document(file, "defaults", {"defaults": study.beginning.defaults})


def keep_banks(run: Run, features: Features) -> None:
    """The keys of features and heads cover a named bank's pixels, which another machine may decode differently."""
    for file, bank in run.unsaved_banks(features).items():
        say_remade(file)
        bank.write(file)
