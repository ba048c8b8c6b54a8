"""What `features.precision: auto` comes to. The first machine that needs features decides it for the whole study."""

from anchorprobe.config.experiment import Experiment
from anchorprobe_core.storage.damage import is_sound
from anchorprobe_core.storage.formats import read_document

PRECISION_FILE = "precision.json"


def precisions_asked(experiment: Experiment) -> set[str]:
    arms = (arm for arm in experiment.arms.values() if arm.origin.has_model)
    return {arm.features[evaluation].precision for arm in arms for evaluation in (None, *arm.probes)}


def stored_precision(experiment: Experiment) -> str | None:
    file = experiment.output / PRECISION_FILE
    return read_document(file, "precision")["precision"] if is_sound(file, read_document, "precision") else None


def precision_here(experiment: Experiment) -> str:
    """If any arm names one, the machine has no say: it must not decide how that arm differs from the rest."""
    if precisions_asked(experiment) != {"auto"}:
        return "fp32"
    from anchorprobe_core.runtime.devices import chosen_device

    return chosen_device().automatic_precision
