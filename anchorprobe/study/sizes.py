"""Whether a model is run near the size that its weights were made for. Far from it, one can lose half its accuracy."""

from anchorprobe.study.earlier_imports import own_size_in_0_1
from anchorprobe_core.backbones.checkpoint import ModelCard

_FAR = 4 / 3
"""Makers test at up to this many times the size that they train at, as at 288 px after 224."""
_DINOV2 = (224, 518)
"""It was trained at both, and its files state one or the other."""


def missed_size(card: ModelCard | None) -> int | None:
    """Its own size, if that is known and it is run far from it."""
    own = card and card.origin.get("own_size", own_size_in_0_1(card))
    if card is None or not own:
        return None
    known = (own, *_DINOV2) if "dinov2" in card.backbone.lower() and own in _DINOV2 else (own,)
    size = card.preprocessing.image_size
    if min(known) / _FAR <= size <= max(known) * _FAR:
        return None
    return min(known, key=lambda one: abs(one - size))
