"""Trying each model on a dummy input, so that a fault of the config comes before any training. Nothing is stored."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from anchorprobe.config.arms import Arm
from anchorprobe.study.evaluations import Evaluation, require_shared_classes
from anchorprobe.study.leaks import Leaks
from anchorprobe.study.plan import Unit
from anchorprobe.study.probes import classifier_classes
from anchorprobe.study.study import Run, Study, Weights
from anchorprobe_core.backbones.checkpoint import ModelCard, References, read_card
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.errors import UserError, first_line, located
from anchorprobe_core.storage.hashes import HASH
from feature_cache.settings import FeatureSettings

Imports = dict[Path, Weights | None]
"""By the file that they are imported to, which the arms of a sweep share."""


@dataclass
class Previews:
    """What each arm's model is, or will be."""

    cards: dict[Arm, ModelCard | None] = field(default_factory=dict)
    """None where the weights need a download, or a training that is not in the plan."""
    stand_ins: dict[Arm, Weights] = field(default_factory=dict)
    """For asking what a checkpoint that does not exist yet will need. Their hash names no store."""


def dry_run(study: Study, runs: list[Run], plan: list[Unit], processes: Callable[[], int]) -> Previews:
    """Try the models that `plan` will train or take in, and check every classifier that is to be scored."""
    previews, untried = Previews(), _runs_to_try(study, plan)
    looked_at: Imports = {}
    card: ModelCard | None
    finished = {run.arm: run for run in runs if study.has_checkpoint(run)}
    for arm in dict.fromkeys(run.arm for run in runs):
        with located(study.experiment.path), located(f"models.{arm.name}"):
            weights = _try(study, untried[arm], processes, looked_at) if arm in untried else None
            if weights:
                previews.stand_ins[arm], card = weights, weights.card
            else:
                card = read_card(study.checkpoint(finished[arm])) if arm in finished else None
            previews.cards[arm] = card
            for name, evaluation in study.evaluations.items():
                if card and not arm.probes[name].needs.fitted:
                    _check_classifier(study, arm, card, evaluation)
    return previews


def _runs_to_try(study: Study, plan: list[Unit]) -> dict[Arm, Run]:
    """One run of each arm that is to be trained, or whose fixed weights are to be imported or used."""
    return {
        run.arm: run
        for unit in plan
        for run in unit.runs
        if unit.stage in (("pretrain",) if run.arm.recipe else ("import", "extract"))
        if not (run.arm.recipe and study.has_checkpoint(run))  # Only a file beside its weights is made again.
    }


def _try(study: Study, run: Run, processes: Callable[[], int], looked_at: Imports) -> Weights | None:
    """The run's weights as they will be, once each of its requests has been found to work with them."""
    weights = (
        _to_be_trained(study, run, processes(), looked_at) if run.arm.recipe else _imported(study, run.arm, looked_at)
    )
    if weights:
        requests = [study.request(run, name, weights) for name in study.evaluations]
        _run_on_dummy_input(weights.card, [request.settings for request in requests])
    return weights


def _imported(study: Study, arm: Arm, looked_at: Imports) -> Weights | None:
    """Our copy of `arm.imports`, or else the user's own files, read in memory. None if they need a download."""
    assert arm.imports is not None
    file = study.imported(arm)
    if file not in looked_at:
        looked_at[file] = study.weights_in(file) if study.is_imported(arm) else _read_in_memory(arm.imports, file)
    return looked_at[file]


def _read_in_memory(settings: WeightsSettings, file: Path) -> Weights | None:
    from anchorprobe_core.backbones.importers.load import NeedsDownload, import_model, references_beside

    try:
        card, _ = import_model(settings, download=False)
    except NeedsDownload:
        return None
    return Weights(file, card, "", references_beside(settings) if card.anchored else None)


def _to_be_trained(study: Study, run: Run, processes: int, looked_at: Imports) -> Weights | None:
    from pretrain.model import card_of, check_batch_norm
    from pretrain.trackers import check_trackers

    training = study.training(run)
    training.check(processes)
    check_trackers(training)
    init = _imported(study, run.arm, looked_at) if training.init else None
    if training.init and init is None:
        return None
    card, references = card_of(training, init.card if init else None), None
    check_batch_norm(training, card, processes)
    if anchoring := training.recipe.anchoring:
        size = min(anchoring.bank_size, len(training.reference_set.distinct()))
        references = References(np.empty(0), np.zeros(size, HASH), card.preprocessing.geometry())
    return Weights(Path(), card, "", references)


def _run_on_dummy_input(card: ModelCard, features: list[FeatureSettings]) -> None:
    import torch

    from anchorprobe_core.backbones.build import create
    from feature_cache.pooling import Pooled

    net, size = create(card).eval(), card.preprocessing.image_size
    models = {(settings.pooling, settings.last_blocks): Pooled(net, settings) for settings in features}
    try:
        with torch.no_grad():
            for model in models.values() or [net]:
                model(torch.zeros(1, 6 if card.anchored else 3, size, size))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise UserError(f"{card.backbone} does not run at image_size {size}: {first_line(error)}") from error


def _check_classifier(study: Study, arm: Arm, card: ModelCard, evaluation: Evaluation) -> None:
    classes = classifier_classes(study, arm, card)
    for target in evaluation.targets:
        require_shared_classes(classes, "the model's classifier", target)
    Leaks(study, {arm: card}).require_taught(arm, evaluation)
