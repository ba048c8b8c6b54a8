"""What is saved once work comes to depend on it, and never by a mere look."""

from anchorprobe.study.defaults import DEFAULTS_FILE
from anchorprobe.study.models.run import Run
from anchorprobe.study.precision import PRECISION_FILE, precisions_asked, stored_precision
from anchorprobe.study.study import Study
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.locks import locked
from anchorprobe_core.runtime.terminal import say, say_remade
from anchorprobe_core.storage.damage import is_damaged
from anchorprobe_core.storage.formats import read_document, write_document
from feature_cache.request import Features


def keep_defaults(study: Study) -> None:
    if study.beginning.is_new:
        file = study.experiment.output / DEFAULTS_FILE
        if is_damaged(file, read_document, "defaults"):
            say(f"warning: {file} is damaged, so the experiment goes on with today's defaults")
        write_document(file, "defaults", {"defaults": study.beginning.defaults})


def keep_precision(study: Study) -> None:
    """Also if the config names fp32, in case that line goes. Of jobs that begin at once, the first decides."""
    experiment, file = study.experiment, study.experiment.output / PRECISION_FILE
    asked = precisions_asked(experiment)
    is_open, names_fp32 = "auto" in asked, asked == {"fp32"} and "features.precision" in study.beginning.defaults
    if stored_precision(experiment) is None and (is_open or names_fp32):
        with locked(file):
            if stored_precision(experiment) is None:
                say_remade(file)
                write_document(file, "precision", {"precision": study.precision})
    if is_open and (stored := stored_precision(experiment)) != study.precision:
        raise UserError(
            f"another job has just begun this experiment's features in {stored}; run this again to follow it"
        )


def keep_inputs(run: Run, features: Features) -> None:
    """What is in the keys of `features`, and might come out otherwise elsewhere: the precision, and a bank's pixels."""
    if features.requests:
        keep_precision(run.study)
    for file, bank in run.unsaved_banks(features).items():
        say_remade(file)
        bank.write(file)
