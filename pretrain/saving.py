"""Writing a run's checkpoints, each with the references and the record of seen pictures that travel with it."""

from pathlib import Path
from typing import Any

from anchorprobe_core.backbones.backbone import State
from anchorprobe_core.backbones.build import save_model
from anchorprobe_core.backbones.checkpoint import (
    MODEL_FILE,
    REFERENCES_FILE,
    SEEN_FILE,
    ModelCard,
    References,
    damaged_beside,
    read_card,
)
from anchorprobe_core.backbones.seen import Seen
from anchorprobe_core.runtime.terminal import say_remade
from anchorprobe_core.versions import versions
from pretrain.training import Training


def references_of(training: Training, card: ModelCard) -> References | None:
    if anchoring := training.recipe.anchoring:
        return References.sample(training.reference_set, card.preprocessing, anchoring.bank_size, training.seed)
    return None


def save_checkpoint(
    training: Training, folder: Path, card: ModelCard, state: State, references: References | None, **facts: Any
) -> None:
    """`facts` join the card's origin."""
    if references:
        references.write(folder / REFERENCES_FILE)
    _write_seen(training, folder, card)
    # Last: the weights mark it as whole.
    save_model(folder, card.with_origin(facts | {"versions": versions()}), state)


def mend(training: Training) -> None:
    """What lies beside the weights comes from the training images, which the folder's name vouches for."""
    for file in (training.folder / MODEL_FILE, *training.folder.glob(f"step-*/{MODEL_FILE}")):
        for damaged in damaged_beside(file):
            say_remade(damaged)
            if damaged.name == SEEN_FILE:
                _write_seen(training, file.parent, read_card(file))
            elif references := references_of(training, read_card(file)):
                references.write(damaged)


def _write_seen(training: Training, folder: Path, card: ModelCard) -> None:
    inherited = Seen.of(training.init) if training.init else Seen()
    inherited.trained_on(training.feeds).write(folder, card)
