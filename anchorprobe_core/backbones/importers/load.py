"""Turning weights from anywhere into a checkpoint of our own."""

from collections.abc import Callable
from pathlib import Path

import timm

from anchorprobe_core.backbones import build
from anchorprobe_core.backbones.adapters import of_pixels
from anchorprobe_core.backbones.adapters.headed import HeadedBackbone
from anchorprobe_core.backbones.backbone import Backbone, agree
from anchorprobe_core.backbones.checkpoint import MODEL_FILE, REFERENCES_FILE, SEEN_FILE, ModelCard, References
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.backbones.importers import files, from_factory, from_timm, hub
from anchorprobe_core.backbones.importers.normalisation import require_no_guess
from anchorprobe_core.backbones.importers.state_files import Found
from anchorprobe_core.backbones.seen import Seen
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.errors import UserError, changed_meanwhile, located, require_path
from anchorprobe_core.versions import versions

_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")


class NeedsDownload(Exception):
    """The weights are not on this machine, and `import_model` was told not to fetch them."""


def import_checkpoint(
    settings: WeightsSettings, factory: Factory | None, folder: Path, is_unchanged: Callable[[], bool], may_guess: bool
) -> None:
    """Write the weights to `folder`, with the references and the record of seen pictures that lie beside them.

    `folder` is named after the user's files. `is_unchanged` says, once they are read, whether that name still holds.
    """
    backbone = import_model(settings, factory, may_guess=may_guess)
    references = references_beside(settings) if backbone.card.anchored else None
    file = settings.local_file()
    seen = Seen.of(file) if file and file.with_name(SEEN_FILE).exists() else None
    if not is_unchanged():
        raise UserError(changed_meanwhile(settings.name))
    if references:
        references.write(folder / REFERENCES_FILE)
    if seen:
        seen.write(folder, backbone.card)
    card = backbone.card.with_origin({"imported_with": versions(), "importer": 2})
    build.save_model(folder, card, backbone.stored(backbone.net.state_dict()))


def references_beside(settings: WeightsSettings) -> References | None:
    weights = settings.local_file()
    file = weights.with_name(REFERENCES_FILE) if weights else None
    return References.read(file) if file and file.exists() else None


def import_model(
    settings: WeightsSettings, factory: Factory | None = None, *, download: bool = True, may_guess: bool = False
) -> Backbone:
    """The weights, loaded strictly, at the size asked for, in evaluation mode. It `may_guess` their mean and std."""
    found, state = _find(settings, factory, download)
    with located(settings.name):
        card = _as_asked(found, settings)
        if card.library == "timm":
            backbone: Backbone = from_timm.fitted(card, state, settings)
        else:
            backbone = build.create(card, state, factory)
        for name in settings.stems():
            backbone.submodule(name)
        if isinstance(backbone, HeadedBackbone):
            _examine(backbone)
        if not may_guess:
            require_no_guess(backbone.card)
    return backbone


def _find(settings: WeightsSettings, factory: Factory | None, download: bool) -> Found:
    name, path = settings.name, Path(settings.name).expanduser()
    if factory and settings.weights is None:
        files.require_no_part(settings)
        return from_factory.found_in(None, factory, settings)
    if settings.are_pixels and not factory:
        return of_pixels.card_of(settings), {}
    if path.is_dir():
        return files.from_folder(path, settings, factory)
    if factory or path.suffix in _FILE_SUFFIXES or path.is_file():
        if require_path(path, "file").name == MODEL_FILE and (path.parent / "config.json").exists():
            return files.from_folder(path.parent, settings, factory)
        return files.from_file(path, settings, factory)
    if len(path.parts) > 2 or path.is_absolute() or name.startswith("."):
        require_path(path)
    files.require_no_part(settings)
    fetch = hub.download_of(settings)
    if not download:
        raise NeedsDownload(name)
    return fetch()


def _as_asked(card: ModelCard, settings: WeightsSettings) -> ModelCard:
    if settings.backbone and settings.backbone.partition(".")[0] != card.backbone.partition(".")[0]:
        raise UserError(f'these weights are a {card.backbone}, but backbone is "{settings.backbone}"')
    unless_known = {} if "recipe" in card.origin else {"weights": settings.name, "own_size": None}
    changes = {
        # Those of a transformers model have gone into its config.
        "backbone_args": card.backbone_args | ({} if card.library == "transformers" else settings.backbone_args),
        "stem": settings.stems() or card.stem,
        "preprocessing": card.preprocessing.changed(settings.preprocessing()),
        "origin": unless_known | card.origin,
    }
    card = card.model_copy(update=changes)
    if card.num_classes == 1000 and (card.classes is None or card.classes[0] == "tench, Tinca tinca"):
        text = "its 1,000-way classifier is taken for ImageNet's, and its classes are named by their WordNet ids"
        card = card.model_copy(update={"classes": timm.data.ImageNetInfo().label_names()}).noting(text)
    return card


def _examine(backbone: HeadedBackbone) -> None:
    """What holds for all of timm's models is tried for any other."""
    together = backbone.tried(backbone.features, 3)
    if not together.isfinite().all():
        raise UserError("its features of a dummy input are not finite")
    if not agree(backbone.tried(backbone.features, 1), together[:1]):
        raise UserError(
            "an image's features change with its batch or from pass to pass, even in evaluation mode. Look for dropout "
            "or masking that is always on, and for batch norm without running statistics"
        )
    card = backbone.card.model_copy(update={"stem": backbone.card.stem or backbone.first_layer()})
    if card.library == "factory" and together.shape[1] in (1000, getattr(backbone.body, "num_classes", None)):
        text = f"its {together.shape[1]:,} features may be a classifier's logits; if so, take off its last layer"
        card = card.noting(text, under="warnings")
    backbone.card = card
