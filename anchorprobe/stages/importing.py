"""The import stage: weights from elsewhere become a checkpoint of our own."""

from collections.abc import Iterable

from anchorprobe.study.plan import Unit, plan_imports
from anchorprobe.study.study import Run, Study
from anchorprobe_core.backbones.checkpoint import damaged_beside, read_card
from anchorprobe_core.errors import located
from anchorprobe_core.runtime.locks import locked
from anchorprobe_core.runtime.terminal import say, say_remade


def import_weights(study: Study, unit: Unit) -> None:
    """A failure here stops the command, since it comes before any work and is the config's to mend."""
    from anchorprobe_core.backbones.importers.load import import_checkpoint

    arm = unit.runs[0].arm
    assert arm.imports is not None
    file = study.imported(arm)
    with located(study.experiment.path), located(f"models.{arm.name}"), locked(file.parent):
        if not study.is_imported(arm):
            for damaged in damaged_beside(file) or [file]:
                say_remade(damaged)
            import_checkpoint(arm.imports, arm.factory, file.parent, lambda: study.place_of_import(arm) == file)
    say(f"imported {unit.subject}")
    origin = read_card(file).origin
    for label, name in (("chosen", "choices"), ("warning", "warnings")):
        for text in origin.get(name, ()):
            say(f"  {label}: {text}")


def import_missing(study: Study, runs: Iterable[Run]) -> None:
    for unit in plan_imports(study, runs):
        import_weights(study, unit)
