"""An experiment joined to its data, and the places where each run's work is or will be."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from anchorprobe.config.arms import Arm
from anchorprobe.config.experiment import Experiment, dataset_mentions
from anchorprobe.study.copies import Copies
from anchorprobe.study.evaluations import Evaluation, Source, resolve_evaluation
from anchorprobe.study.folds import Folds, dealt
from anchorprobe.study.imports import name_of_import
from anchorprobe.study.joins import joined, uses_in
from anchorprobe_core.backbones.checkpoint import (
    MODEL_FILE,
    REFERENCES_FILE,
    ModelCard,
    References,
    damaged_beside,
    is_whole,
    read_card,
    weights_hash,
)
from anchorprobe_core.backbones.seen import Feed, Seen
from anchorprobe_core.data.load import load_manifest
from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.data.pixels.store import PixelCache
from anchorprobe_core.errors import UserError, located, run_first, unknown
from anchorprobe_core.storage.damage import is_sound
from anchorprobe_core.storage.hashes import among, find_rows, hash_array, hash_json, short_hashes
from feature_cache.precomputed import Precomputed
from feature_cache.request import Request
from feature_cache.settings import BankSettings, ReferenceSettings
from pretrain.derived import Derived
from pretrain.training import Training
from probe.settings import ProbeSettings


@dataclass(frozen=True)
class Run:
    """One arm at one pretraining seed. Fixed weights have a single run, under seed 0."""

    arm: Arm
    seed: int

    def __str__(self) -> str:
        return f"{self.arm.name}, seed {self.seed}" if self.arm.recipe else self.arm.name


@dataclass(frozen=True, eq=False)
class Weights:
    """A checkpoint, as far as the keys of its features depend on it."""

    file: Path
    card: ModelCard
    hash: str
    references: References | None
    """Those that were saved with it."""


class Study:
    """Answers where things are and whether they exist. It makes none of them."""

    def __init__(self, experiment: Experiment, imported: dict[str, Path] | None = None) -> None:
        """`imported` is where another process has placed arms' weights, by name; their files may have changed since."""
        self.experiment = experiment
        self.memory = experiment.cache_dir / "hashes"
        self.manifest = cache(self._manifest)
        self.training_images = cache(self._training_images)
        self.training = cache(self._training)
        self.imported = cache(lambda arm: (imported or {}).get(arm.name) or self.place_of_import(arm))
        self.origins_in = cache(self._origins_in)
        self.copies = cache(self._copies)
        self.folds = cache(self._folds)
        self.folds_of = cache(self._folds_of)
        self.groupings = cache(self._groupings)
        self.feeds = cache(self._feeds)
        self._seen_beside = cache(Seen.of)
        self._seen_in_training = cache(Seen.trained_on)
        self.request = cache(self._request)
        self.precomputed = cache(self._precomputed)
        self.weights_in = cache(self._weights_in)
        self._banks: dict[Path, References] = {}

    def runs(self, model: str | None = None, seed: int | None = None) -> list[Run]:
        """All runs, or those of one arm or sweep and one seed."""
        experiment, arms = self.experiment, list(self.experiment.arms.values())
        if model is not None:
            arms = [arm for arm in arms if arm.model == model] or [experiment.arm(model)]
        seeds = experiment.settings.seeds
        if seed is not None and seed not in seeds and any(arm.recipe for arm in arms):
            raise UserError(unknown("seed", seed, seeds))
        chosen = seeds if seed is None else [seed]
        return [Run(arm, one) for arm in arms for one in (chosen if arm.recipe else [0])]

    def run(self, model: str, seed: int) -> Run:
        return self.runs(self.experiment.arm(model).name, seed)[0]

    # The data

    def open_data(self) -> tuple[list[Manifest], dict[str, Evaluation]]:
        """Open now what is otherwise opened on first use, so that its faults come before any work."""
        return self.manifests, self.evaluations

    def _manifest(self, name: str) -> Manifest:
        datasets = self.experiment.datasets
        if name not in datasets:
            raise UserError(unknown("dataset", name, datasets))
        with located(f"datasets.{name}"):
            return load_manifest(name, datasets[name], self.memory, self.manifest)

    @cached_property
    def manifests(self) -> list[Manifest]:
        """Of the data sets in use."""
        with located(self.experiment.path):
            return [self.manifest(name) for name in dict.fromkeys(n for _, n in dataset_mentions(self.experiment))]

    @cached_property
    def evaluations(self) -> dict[str, Evaluation]:
        evaluations = {}
        with located(self.experiment.path):
            for name, settings in self.experiment.settings.evaluations.items():
                kinds = {arm.probes[name].needs for arm in self.experiment.arms.values()}
                evaluations[name] = resolve_evaluation(name, settings, self.manifest, kinds)
        return evaluations

    def split_of(self, dataset: str, domains: tuple[str, ...], split: str) -> Images:
        manifest = self.manifest(dataset)
        return Images.pool([manifest.part(domain, split) for domain in manifest.domains_meant(domains, split)])

    def _training_images(self, dataset: str, domains: tuple[str, ...]) -> Images:
        """A train split for pretraining or a bank, without copies of any test image of the experiment."""
        images = self.split_of(dataset, domains, "train")
        scored = [part.hashes for evaluation in self.evaluations.values() for part in evaluation.held_out]
        tests = np.concatenate([*(manifest.test_hashes for manifest in self.manifests), *scored])
        images = images.take(find_rows(tests, images.hashes) < 0)
        if not len(images):
            raise UserError(f'every training image of "{dataset}" is also a test image of this experiment')
        return images

    def _feeds(self, dataset: str, domains: tuple[str, ...]) -> tuple[Feed, ...]:
        """What each domain gives to `training_images`."""
        manifest, used = self.manifest(dataset), self.training_images(dataset, domains).pictures
        given = {name: manifest.part(name, "train").pictures for name in manifest.domains_meant(domains, "train")}
        return tuple(Feed(f'{name} of "{dataset}"', own[among(used, own)]) for name, own in given.items())

    def _origins_in(self, evaluation: Evaluation, source: Source) -> np.ndarray:
        """Which picture each of its training images is [N]. No target has a say, since a head's key covers this."""
        parts = source.parts("train")
        copies = Copies(parts, (), evaluation.same_name_is_copy, self.memory, source.pooled())
        return np.concatenate([copies.origins[part] for part in parts.values()])

    def _copies(self, evaluation: Evaluation) -> Copies:
        """Among the targets, and between them and anything that may have been trained on."""
        trains = [part for data in self.manifests for (_, split), part in data.parts.items() if split == "train"]
        widest = {target.name: target for target in sorted(evaluation.targets, key=lambda target: target.is_whole)}
        pooled = {
            target.images: self.manifest(target.dataset).splits_of(target.domain)
            for target in widest.values()
            if target.is_whole
        }
        pooled |= {whole: splits for source in evaluation.sources for whole, splits in source.pooled().items()}
        targets = {target.name: widest[target.name].images for target in evaluation.targets}
        return Copies(targets, trains, evaluation.same_name_is_copy, self.memory, pooled)

    def traced(self, evaluation: Evaluation, source: Source) -> np.ndarray:
        """Which picture each of its training images is [N], in the terms of the evaluation's targets."""
        return np.concatenate([self.copies(evaluation).origins[part] for part in source.parts("train").values()])

    def _folds(self, evaluation: Evaluation, source: Source) -> Folds:
        assert source.folds
        origins, seed = self.origins_in(evaluation, source), source.manifest.seed
        if (pictures := len(np.unique(origins))) < source.folds:
            raise UserError(f'folds: "{source.name}" has {pictures} distinct images, too few for {source.folds} folds')
        folds = dealt(source.train, origins, source.folds, seed)
        if any(
            len(set(source.train.classes[folds != fold])) < 2 <= len(source.classes) for fold in range(source.folds)
        ):
            raise UserError(f'folds: without one of its folds, "{source.name}" is left with a single class')
        return Folds(source.train, folds, source.folds, seed)

    def _folds_of(self, evaluation: Evaluation, source: Source, scored: Images) -> np.ndarray:
        """The fold whose head scores each image [N]."""
        origins = self.copies(evaluation).origins.get(scored)
        origins = short_hashes(scored.origins) if origins is None else origins
        return self.folds(evaluation, source).of(scored, origins, self.traced(evaluation, source))

    def _groupings(self, evaluation: Evaluation, source: Source, settings: ProbeSettings) -> list[str]:
        """A hash of which rows are copies of which, for each draw that has any."""
        origins, found = self.origins_in(evaluation, source), []
        for draw in range(settings.repeats) if len(np.unique(origins)) < len(origins) else ():
            rows = slice(None) if source.folds else source.drawn(settings, draw)  # Each fold has a draw of its own.
            _, first, inverse = np.unique(origins[rows], return_index=True, return_inverse=True)
            if len(first) < len(inverse):
                found.append(hash_array(first[inverse].astype("<i8")))
        return found

    # The weights

    def place_of_import(self, arm: Arm) -> Path:
        """Our own copy of `arm.imports`."""
        return self.experiment.checkpoint_dir / name_of_import(arm, self.memory) / MODEL_FILE

    def is_imported(self, arm: Arm) -> bool:
        return is_whole(self.imported(arm), self.memory)

    def _training(self, run: Run) -> Training:
        recipe = run.arm.recipe
        assert recipe is not None
        manifest, domains = self.manifest(recipe.dataset), tuple(recipe.domains or ())
        with located("pretrain.domains"):
            train = self.training_images(recipe.dataset, domains)
        watched = [
            manifest.parts.get((domain, "val"), manifest.parts.get((domain, "test")))
            for domain in manifest.domains_meant(domains, "train")
        ]
        present = [part for part in watched if part is not None]
        validation = Images.pool(present) if present else None
        init = self.imported(run.arm) if run.arm.imports else None
        classes, parent = manifest.classes_of(train), self.experiment.checkpoint_dir
        ids, feeds = [manifest.class_ids[name] for name in classes], self.feeds(recipe.dataset, domains)
        pixel_cache = self._pixel_cache(len(self._snapshots) * len(self.experiment.settings.seeds) > 1)
        more = pixel_cache, run.arm.factory, frozenset(self._snapshots[_twins(run.arm)])
        return Training(recipe, run.seed, train, validation, classes, ids, feeds, parent, init, self.memory, *more)

    @cached_property
    def _snapshots(self) -> dict[str, set[float]]:
        """Whichever arm trains a run keeps them for all that share it."""
        wanted: dict[str, set[float]] = defaultdict(set)
        for arm in self.experiment.arms.values():
            if arm.recipe:
                wanted[_twins(arm)] |= {arm.snapshot, *arm.recipe.keep_at}
        return wanted

    def derived(self, run: Run) -> Derived:
        training = self.training(run)
        return Derived(training, training.step_at(run.arm.snapshot), run.arm.blend)

    def seen_by(self, arm: Arm) -> Seen:
        """By the arm's weights, whether they exist yet or not. It is the same at every seed."""
        start = None
        if arm.imports:
            start = self.imported(arm) if self.is_imported(arm) else arm.imports.local_file()
        seen = self._seen_beside(start) if start else Seen()
        if arm.recipe:
            return self._seen_in_training(seen, self.feeds(arm.recipe.dataset, tuple(arm.recipe.domains or ())))
        return seen

    def seen_with_bank(self, arm: Arm, evaluation: str, anchored: bool) -> Seen:
        bank = arm.features[evaluation].references.bank if anchored else None
        return self.seen_by(arm).with_bank(self.feeds(bank.dataset, tuple(bank.domains or ())) if bank else ())

    def has_checkpoint(self, run: Run) -> bool:
        if run.arm.recipe:
            return self.derived(run).exists
        return not run.arm.precomputed and self.is_imported(run.arm)

    def checkpoint(self, run: Run) -> Path:
        if run.arm.precomputed:
            raise UserError("its features are precomputed, so it has no model")
        if not self.has_checkpoint(run):
            done, command = ("pretrained", "pretrain") if run.arm.recipe else ("imported", "import")
            raise UserError(f"it is not {done} yet; {run_first(command)}")
        return self.derived(run).file if run.arm.recipe else self.imported(run.arm)

    def weights(self, run: Run) -> Weights:
        file = self.checkpoint(run)
        if run.arm.recipe and not is_sound(file, weights_hash, self.memory):
            raise UserError(f"{file} is damaged; restore it from a backup, or delete it to train again")
        if run.arm.recipe and (damaged := damaged_beside(file)):
            raise UserError(f"{damaged[0]} is damaged; {run_first('pretrain')}")
        return self.weights_in(file)

    def card(self, run: Run) -> ModelCard | None:
        return None if run.arm.precomputed else self.weights(run).card

    def _weights_in(self, file: Path) -> Weights:
        card, beside = read_card(file), file.with_name(REFERENCES_FILE)
        references = References.read(beside) if card.anchored and beside.exists() else None
        return Weights(file, card, weights_hash(file, self.memory), references)

    # The features

    def features(self, run: Run, evaluation: str, stand_in: Weights | None = None) -> Request | Precomputed:
        return self.precomputed(run.arm)[evaluation] if run.arm.precomputed else self.request(run, evaluation, stand_in)

    def _precomputed(self, arm: Arm) -> dict[str, Precomputed]:
        """By evaluation."""
        uses = {name: list(uses_in(evaluation)) for name, evaluation in self.evaluations.items()}
        return joined(arm.precomputed or {}, uses, self.manifests, self.memory)

    def _request(self, run: Run, evaluation: str | None, stand_in: Weights | None = None) -> Request:
        """The run's features in `evaluation`; with `stand_in`, as they would be if those were its weights."""
        weights, settings = stand_in or self.weights(run), run.arm.features[evaluation]
        references = self._references(weights, settings.references) if weights.card.anchored else None
        cache_dir = self.experiment.cache_dir
        return Request(weights.file, weights.card, weights.hash, references, settings, cache_dir, run.arm.factory)

    def pixel_cache(self, request: Request) -> PixelCache:
        """Pixels are stored only if other passes of the study may want them too."""
        return self._pixel_cache(any(self._may_share_pixels(run, request) for run in self.runs()))

    def _pixel_cache(self, is_shared: bool) -> PixelCache:
        budget = int(self.experiment.settings.pixel_cache_gb * 1e9)
        return PixelCache(self.experiment.cache_dir, budget if is_shared else 0)

    def _may_share_pixels(self, run: Run, request: Request) -> bool:
        """Without its weights, or without running its factory, only the config tells an arm's geometry."""
        geometry, inputs = request.card.preprocessing.geometry(), run.arm.recipe or run.arm.weights
        if run.arm.factory in (None, request.factory):
            with suppress(UserError):
                others = [self.request(run, name) for name in run.arm.probes]
                alike = (one for one in others if one.card.preprocessing.geometry() == geometry)
                return any(one.family != request.family for one in alike)
        return inputs is not None and inputs.image_size in (None, geometry["image_size"])

    def _references(self, weights: Weights, settings: ReferenceSettings) -> References:
        if settings.bank is None:
            if weights.references is None:
                raise UserError("these anchored weights have no references; set features.references.bank")
            return weights.references
        file = self.bank_file(weights.card, settings.bank, settings.seed)
        if file not in self._banks:
            images, preprocessing = self._bank_images(settings.bank), weights.card.preprocessing
            self._banks[file] = (
                References.read(file)
                if is_sound(file, References.read)
                else References.sample(images, preprocessing, settings.bank.size, settings.seed)
            )
        return self._banks[file]

    def bank_file(self, card: ModelCard, bank: BankSettings, seed: int) -> Path:
        """Where a named bank is kept. Until a stage saves it, it is drawn in memory."""
        key = hash_json([self._bank_images(bank).fingerprint, card.preprocessing.geometry(), bank.size, seed])
        return self.experiment.output / "banks" / f"{key[:12]}.safetensors"

    def _bank_images(self, bank: BankSettings) -> Images:
        with located("features.references.bank"):
            return self.training_images(bank.dataset, tuple(bank.domains or ()))


def _twins(arm: Arm) -> str:
    """Equal for trained arms that may share their runs."""
    assert arm.recipe is not None
    return json.dumps([arm.recipe.key(), arm.imports and arm.imports.name], sort_keys=True)
