"""The model that a run starts from."""

from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from anchorprobe_core.backbones import build
from anchorprobe_core.backbones.checkpoint import ModelCard, read_card
from anchorprobe_core.errors import UserError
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
        assert recipe.backbone is not None
        start = ModelCard(
            backbone=recipe.backbone,
            backbone_args=recipe.backbone_args,
            small_stem=recipe.small_stem,
            preprocessing=build.preprocessing_of(build.timm_config(recipe.backbone), recipe),
        ).noting(*build.defaults_taken(recipe, f"timm's defaults for {recipe.backbone}"))
    own = {
        "num_classes": len(training.classes),
        "classes": training.classes,
        "anchored": recipe.anchoring is not None,
        "origin": {
            "recipe": recipe.model_dump(mode="json"),
            "seed": training.seed,
            "steps": training.steps,
            "images": training.train.fingerprint,
        },
    }
    card = start.model_copy(update=own).noting(*start.origin.get("choices", ()))
    if training.init and not training.fits(start):
        card = card.noting(f"training starts a new classifier, since that of {recipe.init} is not for these classes")
    elif training.init:
        order = "" if start.classes else ", taking its outputs for the classes in the order of their ids"
        card = card.noting(f"training goes on with the classifier of {recipe.init}{order}")
    return card.noting(*start.origin.get("warnings", ()), under="warnings")


def check_batch_norm(training: Training, card: ModelCard, processes: int) -> None:
    """Its statistics are those of one pass in one process."""
    recipe = training.recipe
    if recipe.batch_size // (processes * recipe.accumulate) > 1:
        return
    if any(isinstance(layer, _BatchNorm) for layer in build.create(card).modules()):
        raise UserError(
            f"{card.backbone} has batch norm, which needs two or more images in a pass, but batch_size "
            f"{recipe.batch_size} leaves one for each of {processes} process(es) x accumulate {recipe.accumulate}"
        )


def initial_model(training: Training, card: ModelCard) -> Any:
    """For one seed, every arm starts from the same weights apart from the stem."""
    seed_globals(Stream.WEIGHTS.seeds(training.seed)[0])
    args = {"drop_path_rate": training.recipe.drop_path} if training.recipe.drop_path else {}
    if training.init is None:
        net = build.create(card, **args)
    else:
        start, net = build.load_model(training.init, **args)
        if training.classifier_rows:
            for parameter in _output_parameters(net):
                parameter.data = parameter.data[training.classifier_rows]
        elif start.num_classes != card.num_classes or start.classes not in (None, card.classes):
            net.reset_classifier(card.num_classes)
            if training.recipe.zero_head:
                for parameter in _output_parameters(net):
                    nn.init.zeros_(parameter)
        if card.anchored and not start.anchored:
            build.anchor_stem(net, warm_start=True)
    if training.recipe.gradient_checkpointing:
        net.set_grad_checkpointing(True)
    return net.train()


def _output_parameters(net: Any) -> Iterator[nn.Parameter]:
    """Only the output layers: a head may also hold a norm or a hidden layer, and a distilled model has two heads."""
    found = net.get_classifier()
    for head in found if isinstance(found, tuple) else [found]:
        *_, output = (layer for layer in head.modules() if isinstance(layer, nn.Linear | nn.Conv2d))
        yield from output.parameters()
