"""Everything that can be found wrong before any training starts."""

from collections.abc import Callable

from anchorprobe.cells import classifier_classes
from anchorprobe.study import Run, Study
from anchorprobe.tasks import Task, require_shared_classes
from anchorprobe_core.backbones.checkpoint import ModelCard, read_card
from anchorprobe_core.errors import UserError, first_line, located
from feature_cache.request import check_bank_size
from feature_cache.settings import FeatureSettings


def preflight(study: Study, runs: list[Run], processes: Callable[[], int]) -> None:
    """Open the data, import the fixed weights, and try each unfinished model on a dummy input."""
    _ = study.manifests, study.tasks
    for run in {run.arm: run for run in runs}.values():
        with located(study.experiment.path), located(f"models.{run.arm.name}"):
            if run.arm.weights:
                requests = list(study.wanted(run))
                card = read_card(study.checkpoint(run))
                if not all(request.store.shards() for request in requests):
                    _try_model(card, [request.settings for request in requests])
            elif pending := [r for r in runs if r.arm is run.arm and not study.training(r).finished]:
                card = _check_training(study, pending[0], processes())
            else:
                card = read_card(study.checkpoint(run))
            for name, task in study.tasks.items():
                if run.arm.probes[name].kind == "none":
                    _check_classifier(study, run, card, task)


def _check_classifier(study: Study, run: Run, card: ModelCard, task: Task) -> None:
    for target in task.targets:
        require_shared_classes(classifier_classes(study, run, card), "the model's classifier", target)
    recipe = run.arm.recipe
    for source in task.sources:
        if (
            recipe
            and recipe.domains
            and recipe.dataset == source.manifest.name
            and set(source.domains) - set(recipe.domains)
        ):
            raise UserError(f'its classifier is not trained on the source "{source.name}", so that is not ID')


def _check_training(study: Study, run: Run, processes: int) -> ModelCard:
    training = study.training(run)
    training.check(processes)
    features = [run.arm.features[name] for name in study.tasks]
    if anchoring := training.recipe.anchoring:
        own = min(anchoring.bank_size, len(training.reference_set.distinct()))
        for references in (settings.references for settings in features):
            bank = references.bank
            check_bank_size(references, min(bank.size, len(study.bank_images(bank).distinct())) if bank else own)
    from pretrain.loop import check_trackers
    from pretrain.model import card_of

    check_trackers(training)
    card = card_of(training)
    _try_model(card, features)
    return card


def _try_model(card: ModelCard, features: list[FeatureSettings]) -> None:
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
