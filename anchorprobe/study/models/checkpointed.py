"""What trained and imported runs share: a checkpoint, and features that are extracted with it."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from anchorprobe.study.models.joins import Use
from anchorprobe.study.models.run import Run, Weights
from anchorprobe.study.taking_part import evaluations_of, features_in
from anchorprobe_core.backbones.checkpoint import ModelCard, References
from anchorprobe_core.backbones.seen import Seen
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels.depth import PixelRange
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.errors import UserError, located
from anchorprobe_core.storage.damage import is_sound
from anchorprobe_core.storage.hashes import hash_json
from feature_cache.request import Features, Request
from feature_cache.settings import BankSettings, ReferenceSettings


class CheckpointedRun(Run):
    @property
    @abstractmethod
    def _image_size(self) -> int | None:
        """As far as the config says."""

    @abstractmethod
    def _final_weights(self) -> Path | None:
        """Those that its checkpoint is, or is derived from, if they exist."""

    def weights(self) -> Weights:
        return self.study.weights_in(self.checkpoint())

    def card(self) -> ModelCard:
        return self.weights().card

    def sharing(self) -> Hashable:
        """By the weights where those exist. Snapshots and blends go with the run that they are of."""
        if file := self._final_weights():
            with suppress(UserError):
                weights = self.study.weights_in(file)
                return weights.hash, weights.card.preprocessing
        return self.identity

    def features(self, evaluation: str, stand_in: Weights | None = None) -> Request:
        return self.request(evaluation, stand_in)

    def features_of(self, use: Use, evaluation: str | None) -> Request:
        if evaluation is not None:
            return self.request(evaluation)
        return self.study.once(self._request, None, None, self.study.data.manifest(use.dataset).pixel_range)

    def request(self, evaluation: str | None, stand_in: Weights | None = None) -> Request:
        pixel_range = None if evaluation is None else self.study.data.evaluations[evaluation].pixel_range
        return self.study.once(self._request, evaluation, stand_in, pixel_range)

    def _request(self, evaluation: str | None, stand_in: Weights | None, pixel_range: PixelRange | None) -> Request:
        weights = stand_in or self.weights()
        settings = self.study.resolved(features_in(self.arm, evaluation, weights.card))
        references = self._references(weights, settings.references) if weights.card.anchored else None
        fed = weights.card.preprocessing
        if pixel_range and evaluation and self.arm.probes[evaluation].is_classifier:
            pixel_range = fed.pixel_range or pixel_range  # That head was trained with the model.
        card = weights.card.model_copy(update={"preprocessing": fed.ranged(pixel_range)})
        cache_dir = self.study.experiment.cache_dir
        return Request(weights.file, card, weights.hash, references, settings, cache_dir, self.arm.factory)

    def may_share_pixels(self, request: Request) -> bool:
        """Without its weights, or without running its factory, only the config tells its geometry."""
        geometry = request.card.preprocessing.geometry()
        if self.arm.factory in (None, request.factory):
            with suppress(UserError):
                own = [self.request(name) for name in evaluations_of(self.arm, self.card())]
                alike = (one for one in own if one.card.preprocessing.geometry() == geometry)
                return any(one.family != request.family for one in alike)
        return self._image_size in (None, geometry["image_size"])

    def _references(self, weights: Weights, settings: ReferenceSettings) -> References:
        if settings.bank is None:
            if weights.references is None:
                raise UserError("these anchored weights have no references; set features.references.bank")
            return weights.references
        file, images = self._bank_file(weights.card, settings.bank, settings.seed), self._bank_images(settings.bank)
        fed = self._for_bank(weights.card, settings.bank)
        return self.study.once(_bank, file, images, fed, settings.bank.size, settings.seed)

    def unsaved_banks(self, features: Features) -> dict[Path, References]:
        banks = {
            self._bank_file(request.card, chosen.bank, chosen.seed): request.references
            for request in features.requests
            if request.references and (chosen := request.settings.references).bank
        }
        return {file: bank for file, bank in banks.items() if not is_sound(file, References.read)}

    def _bank_file(self, card: ModelCard, bank: BankSettings, seed: int) -> Path:
        key = hash_json([self._bank_images(bank).fingerprint, self._for_bank(card, bank).geometry(), bank.size, seed])
        return self.study.experiment.output / "banks" / f"{key[:12]}.safetensors"

    def _for_bank(self, card: ModelCard, bank: BankSettings) -> Preprocessing:
        return card.preprocessing.ranged(self.study.data.manifest(bank.dataset).pixel_range)

    def _bank_images(self, bank: BankSettings) -> Images:
        with located("features.references.bank"):
            return self.study.data.training_images(bank)

    def _is_anchored(self, card: ModelCard | None) -> bool:
        return card is not None and card.anchored

    def seen_in(self, evaluation: str, card: ModelCard | None) -> Seen:
        bank = self.arm.features[evaluation].references.bank if self._is_anchored(card) else None
        return self.seen().with_bank(self.study.data.feeds(bank) if bank else ())

    def choices(self, card: ModelCard | None) -> Iterator[str]:
        if card is None:
            return
        fed = card.preprocessing
        shape = "squashed" if fed.squashes else "padded" if fed.crop_mode == "border" else "centred"
        size = f"{fed.image_size} high and {fed.image_width} px wide" if fed.image_width else f"{fed.image_size} px"
        mean, std = (", ".join(f"{value:g}" for value in values) for values in (fed.mean, fed.std))
        yield (
            f"images are {size} ({fed.interpolation}, {shape}, crop_pct {fed.crop_pct:.3g}), "
            f"and normalised with mean [{mean}] and std [{std}]"
        )
        yield from card.origin.get("choices", ())
        if self.imports and "choices" not in card.origin:
            yield f"{self.imports.name} was imported with no record of its choices; `anchorprobe inspect` shows them"

    def warnings(self, card: ModelCard | None) -> Iterator[str]:
        if card:
            yield from (f"{self.arm.model}: {text}" for text in card.origin.get("warnings", ()))

    def provenance(self) -> dict[str, Any]:
        weights = self.weights()
        evaluations = evaluations_of(self.arm, weights.card)
        return {
            "checkpoint": weights.file.parent.relative_to(self.study.experiment.checkpoint_dir).as_posix(),
            "weights": weights.hash,
            **{name: weights.card.origin.get(name) for name in ("trained_on", "recipe", "versions", "commit")},
            "preprocessing": weights.card.preprocessing.model_dump(mode="json"),
            "precision": {name: self.request(name).settings.precision for name in evaluations},
            "features": {name: self.request(name).store.folder.name for name in evaluations},
        }


def _bank(file: Path, images: Images, preprocessing: Preprocessing, size: int, seed: int) -> References:
    """Until a step saves it, it is drawn in memory."""
    if is_sound(file, References.read):
        return References.read(file)
    return References.sample(images, preprocessing, size, seed)
