"""The model that a run starts from."""

from typing import Any

from torch import nn

from anchoring.backbones import build
from anchoring.backbones.checkpoint import ModelCard, read_card
from anchoring.files.errors import UserError
from pretrain.job import Job
from pretrain.streams import Stream, seed_globals


def card_of(job: Job) -> ModelCard:
    recipe = job.recipe
    if job.init:
        start = read_card(job.init)
        if start.anchored and recipe.anchoring is None:
            raise UserError(f'init "{recipe.init}" is anchored, so the recipe needs `anchoring`')
    else:
        assert recipe.backbone is not None
        start = ModelCard(
            backbone=recipe.backbone,
            backbone_args=recipe.backbone_args,
            small_stem=recipe.small_stem,
            preprocessing=build.preprocessing_of(build.timm_config(recipe.backbone), recipe),
        )
    own = {
        "num_classes": len(job.classes),
        "classes": job.classes,
        "anchored": recipe.anchoring is not None,
        "origin": {"recipe": recipe.model_dump(mode="json"), "seed": job.seed, "steps": job.steps},
    }
    return start.model_copy(update=own)


def initial_model(job: Job, card: ModelCard) -> Any:
    """For one seed, every arm starts from the same weights apart from the stem."""
    seed_globals(Stream.WEIGHTS.seeds(job.seed)[0])
    args = {"drop_path_rate": job.recipe.drop_path} if job.recipe.drop_path else {}
    if job.init is None:
        net = build.create(card, **args)
    else:
        start, net = build.load_model(job.init, **args)
        if start.num_classes != card.num_classes or start.classes not in (None, card.classes):
            net.reset_classifier(card.num_classes)
            if job.recipe.zero_head:
                _zero_classifier(net)
        if card.anchored and not start.anchored:
            build.anchor_stem(net, warm_start=True)
    if job.recipe.gradient_checkpointing:
        net.set_grad_checkpointing(True)
    return net.train()


def _zero_classifier(net: Any) -> None:
    """Only the output layers: a head may also hold a norm or a hidden layer, and a distilled model has two heads."""
    found = net.get_classifier()
    for head in found if isinstance(found, tuple) else [found]:
        *_, output = (layer for layer in head.modules() if isinstance(layer, nn.Linear | nn.Conv2d))
        for parameter in output.parameters():
            nn.init.zeros_(parameter)
