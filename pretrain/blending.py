"""Mixing a run's weights with those that it started from."""

import torch

from anchorprobe_core.backbones.build import load_model
from anchorprobe_core.backbones.checkpoint import REFERENCES_FILE, ModelCard, References, damaged_beside, read_card
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.terminal import say_remade
from pretrain.derived import Derived
from pretrain.model import initial_model
from pretrain.saving import save_checkpoint
from pretrain.training import Training


def require_known_start(training: Training, start: ModelCard) -> None:
    if not training.recipe.init and (random := start.origin.get("random")):
        raise UserError(f"blend needs weights to start from, but the factory's are random ({random}); set init")


@torch.no_grad()
def write_blend(derived: Derived) -> None:
    """Batch norm's statistics are mixed as the weights are. A classifier that the start lacked stays as trained."""
    training = derived.training
    assert training.init is not None
    require_known_start(training, init := read_card(training.init))
    trained = load_model(derived.source, training.factory)
    start = initial_model(training, trained.card)
    if not training.fits(init):
        for own, learnt in zip(start.output_layers(), trained.output_layers(), strict=True):
            own.load_state_dict(learnt.state_dict())
    before, after = (one.stored(one.net.state_dict()) for one in (start, trained))
    mixed = {
        name: torch.lerp(before[name], tensor, derived.blend) if tensor.is_floating_point() else tensor
        for name, tensor in after.items()
    }
    references = References.read(derived.source.with_name(REFERENCES_FILE)) if trained.card.anchored else None
    for damaged in damaged_beside(derived.file) or [derived.file]:
        say_remade(damaged)
    save_checkpoint(training, derived.file.parent, trained.card, mixed, references, blend=derived.blend)
