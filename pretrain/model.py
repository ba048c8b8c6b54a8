"""The model that a run starts from."""

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from anchorprobe_core.backbones import build
from anchorprobe_core.backbones.backbone import Backbone
from anchorprobe_core.backbones.checkpoint import ModelCard, read_card
from anchorprobe_core.errors import UserError, listing
from pretrain.streams import Stream, seed_globals
from pretrain.training import Training


def card_of(training: Training, init: ModelCard | None = None) -> ModelCard:
    """What the run's model will be. `init` is the card of starting weights that are not imported yet."""
    recipe = training.recipe
    if training.init:
        start = init or read_card(training.init)
        if start.anchored and recipe.anchoring is None:
            raise UserError(f'init "{recipe.init}" is anchored, so the recipe needs `anchoring`')
    else:
        start = build.untrained_card(recipe, small_stem=recipe.small_stem)
    own: dict[str, object] = {
        "num_classes": len(training.classes),
        "classes": training.classes,
        "preprocessing": start.preprocessing.ranged(training.pixel_range),
        "anchored": recipe.anchoring is not None,
        "origin": {
            "recipe": recipe.model_dump(mode="json"),
            "seed": training.seed,
            "steps": training.steps,
            "images": training.train.fingerprint,
        }
        | {key: start.origin[key] for key in ("commit", "layout", "text_tower") if key in start.origin},
    }
    card = start.model_copy(update=own).noting(*start.origin.get("choices", ()))
    if recipe.label_noise:
        count = f"{training.wrong_labels:,} of {len(training.train):,}"
        card = card.noting(f"{count} labels are changed for pretraining; validation and probes have the true ones")
    if card.anchored and not start.anchored and start.stem and not recipe.stem:
        card = card.noting(f"it is anchored at {listing(start.stem)}, the first layer of a pass")
    if training.init and not recipe.init:
        random = start.origin.get("random")
        drawn = f"; each seed draws those that are random ({random})" if random else ", the same for every seed"
        card = card.noting(f"training starts from the factory's own weights{drawn}")
    elif training.init and not training.fits(start):
        card = card.noting(f"training starts a new classifier, since that of {recipe.init} is not for these classes")
    elif training.init:
        order = "" if start.classes else ", taking its outputs for the classes in the order of their ids"
        card = card.noting(f"training goes on with the classifier of {recipe.init}{order}")
    return card.noting(*start.origin.get("warnings", ()), under="warnings")


def trial_model(training: Training, card: ModelCard, processes: int) -> Backbone:
    """The run's model with any weights, once it is known to allow all that the recipe asks."""
    recipe = training.recipe
    backbone = build.create(card.model_copy(update={"anchored": False}), None, training.factory, recipe.drop_path)
    if card.anchored:
        backbone.try_anchoring()
    _prepare(backbone, training)
    is_alone = recipe.batch_size // (processes * recipe.accumulate) <= 1
    if is_alone and any(isinstance(layer, _BatchNorm) for layer in backbone.net.modules()):
        raise UserError(  # Its statistics are those of one pass in one process.
            f"{card.backbone} has batch norm, which needs two or more images in a pass, but batch_size "
            f"{recipe.batch_size} leaves one for each of {processes} process(es) x accumulate {recipe.accumulate}"
        )
    backbone.net.eval()
    return backbone


def initial_model(training: Training, card: ModelCard) -> Backbone:
    """For one seed, every arm starts from the same weights apart from the stem."""
    seed_globals(Stream.WEIGHTS.seeds(training.seed)[0])
    if training.init is None:
        backbone = build.create(card, drop_path=training.recipe.drop_path)
    else:
        backbone = build.load_model(training.init, training.factory, training.recipe.drop_path)
        is_cold = not training.recipe.init and backbone.redraw()
        _fit_classifier(backbone, training, card, is_zero=training.recipe.zero_head and not is_cold)
        if card.anchored and not backbone.card.anchored:
            backbone.anchor(warm_start=not is_cold)
    _prepare(backbone, training)
    backbone.net.train()
    return backbone


def _fit_classifier(backbone: Backbone, training: Training, card: ModelCard, is_zero: bool) -> None:
    start = backbone.card
    if training.classifier_rows:
        for parameter in _output_parameters(backbone):
            parameter.data = parameter.data[training.classifier_rows]
    elif start.num_classes != card.num_classes or start.classes not in (None, card.classes):
        backbone.reset_classifier(card.num_classes)
        for parameter in _output_parameters(backbone) if is_zero else ():
            nn.init.zeros_(parameter)


def _output_parameters(backbone: Backbone) -> list[nn.Parameter]:
    return [parameter for layer in backbone.output_layers() for parameter in layer.parameters()]


def _prepare(backbone: Backbone, training: Training) -> None:
    recipe = training.recipe
    backbone.prepare_training(checkpointing=recipe.gradient_checkpointing, layer_decay=recipe.layer_decay is not None)
