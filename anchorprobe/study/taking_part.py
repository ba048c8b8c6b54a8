"""Which models can have an evaluation's head, and what that head reads of them."""

from collections.abc import Mapping

from anchorprobe.config.arms import Arm
from anchorprobe.study.models.text_towers import recorded_tower
from anchorprobe_core.backbones.checkpoint import ModelCard
from feature_cache.settings import FeatureSettings


def why_left_out(arm: Arm, evaluation: str, card: ModelCard | None) -> str | None:
    """None if it takes part, as it is taken to while its `card` is not known."""
    method, layer = arm.probes[evaluation], arm.features[evaluation].layer
    if method.pooling == "tokens" and not arm.origin.has_layers:
        return "there are no patch tokens"
    if method.pooling == "tokens" and arm.factory and layer is None:
        return "a factory's output is pooled already; name a layer with tokens or a map in features.layer"
    if method.needs_text and (not arm.origin.has_layers or (card and not recorded_tower(card))):
        return "there is no text tower that transformers can pair with these features"
    if method.needs_text and layer is not None:
        return "the text tower matches the model's last layer, and features.layer asks for another"
    return None


def evaluations_of(arm: Arm, card: ModelCard | None) -> list[str]:
    return [name for name in arm.probes if not why_left_out(arm, name, card)]


def absent_from(evaluation: str, cards: Mapping[Arm, ModelCard | None]) -> dict[str, str]:
    """The arms that are left out, and why."""
    return {arm.name: why for arm, card in cards.items() if (why := why_left_out(arm, evaluation, card))}


def features_in(arm: Arm, evaluation: str | None, card: ModelCard) -> FeatureSettings:
    """SigLIP's own feature meets its text tower, and CLIP's does after a projection."""
    settings = arm.features[evaluation]
    if evaluation and arm.probes[evaluation].needs_text and card.backbone_args.get("projection"):
        return settings.model_copy(update={"pooling": "projected"})
    return settings
