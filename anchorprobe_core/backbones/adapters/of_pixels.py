"""The floor that any backbone should beat: a thumbnail as the feature."""

from torch import nn

from anchorprobe_core.backbones.adapters.headed import Headed, HeadedBackbone
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.errors import UserError

MAX_SIZE = 64
"""A probe's memory grows with the square of the width, which is 12,288 here."""


class PixelsBackbone(HeadedBackbone):
    def __init__(self, card: ModelCard) -> None:
        self.card, self.body = card, nn.Flatten()
        self.net = Headed(self.body)


def card_of(settings: WeightsSettings) -> ModelCard:
    if settings.backbone_args:
        raise UserError("pixels take no backbone_args")
    whole = {"image_size": 32, "crop_pct": 1.0, "crop_mode": "squash"}
    preprocessing = Preprocessing.model_validate(whole | settings.preprocessing())
    if (size := preprocessing.image_size) > MAX_SIZE:
        raise UserError(f"image_size is {size}, and the limit for pixels is {MAX_SIZE}")
    card = ModelCard(library="pixels", backbone="pixels", preprocessing=preprocessing)
    return card.noting(f"its features are the {3 * size**2:,} values of a thumbnail")
