"""Trying a recipe, so that its faults come before any training. Nothing is stored."""

import numpy as np

from anchorprobe_core.backbones.backbone import Backbone
from anchorprobe_core.backbones.checkpoint import ModelCard, References
from anchorprobe_core.storage.hashes import HASH
from pretrain.blending import require_known_start
from pretrain.derived import Derived
from pretrain.model import card_of, trial_model
from pretrain.trackers import check_trackers
from pretrain.training import Training


def check_recipe(training: Training, processes: int) -> None:
    """As far as that needs no weights."""
    training.check(processes)
    check_trackers(training)


def tried(derived: Derived, start: ModelCard | None, processes: int) -> tuple[ModelCard, References | None, Backbone]:
    """Its card, a blank bank of the size of its own, and its model with any weights."""
    training, references = derived.training, None
    if start and derived.blend < 1:
        require_known_start(training, start)
    card = card_of(training, start)
    if anchoring := training.recipe.anchoring:
        size = min(anchoring.bank_size, len(training.reference_set.distinct()))
        references = References(np.empty(0), np.zeros(size, HASH), card.preprocessing.geometry())
    return card, references, trial_model(training, card, processes)
