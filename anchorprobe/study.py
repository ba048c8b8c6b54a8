"""An experiment joined to its data and to its places on disk. Looking things up here needs no torch."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from anchorprobe.experiment import Arm, Experiment, dataset_mentions
from anchorprobe.tasks import Task, resolve_task
from anchorprobe_core.backbones.checkpoint import (
    MODEL_FILE,
    REFERENCES_FILE,
    ModelCard,
    References,
    hash_weights,
    read_card,
)
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.data.load import load_manifest
from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.errors import UserError, located, run_first, unknown
from anchorprobe_core.storage.atomic import locked
from anchorprobe_core.storage.hashes import find_rows, hash_json, remembered_hashes
from feature_cache.request import Request
from feature_cache.settings import BankSettings
from feature_cache.work import Wanted
from pretrain.training import Training


@dataclass(frozen=True)
class Run:
    """One arm at one pretraining seed. Fixed weights have a single run, under seed 0."""

    arm: Arm
    seed: int

    def __str__(self) -> str:
        return f"{self.arm.name}, seed {self.seed}" if self.arm.recipe else self.arm.name


class Study:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.memory = experiment.cache_dir / "hashes"
        self.manifest = cache(self._manifest)
        self.training_images = cache(self._training_images)
        self.training = cache(self._training)
        self.request = cache(self._request)
        self._references = cache(References.read)

    def runs(self, model: str | None = None, seed: int | None = None) -> list[Run]:
        """All runs, or those of one arm or sweep and one seed."""
        experiment, arms = self.experiment, list(self.experiment.arms.values())
        if model is not None:
            arms = [arm for arm in arms if arm.model == model] or [experiment.arm(model)]
        seeds = experiment.settings.seeds
        if seed is not None and seed not in seeds and any(arm.recipe for arm in arms):
            raise UserError(unknown("seed", seed, seeds))
        return [Run(arm, s) for arm in arms for s in ((seeds if seed is None else [seed]) if arm.recipe else [0])]

    def run(self, model: str, seed: int) -> Run:
        return self.runs(self.experiment.arm(model).name, seed)[0]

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
    def tasks(self) -> dict[str, Task]:
        tasks = {}
        with located(self.experiment.path):
            for name, settings in self.experiment.settings.evaluations.items():
                kinds = {arm.probes[name].kind for arm in self.experiment.arms.values()}
                tasks[name] = resolve_task(name, settings, self.manifest, kinds)
        return tasks

    def split_of(self, dataset: str, domains: tuple[str, ...], split: str) -> Images:
        manifest = self.manifest(dataset)
        names = domains or manifest.domains(split) or manifest.domains()
        return Images.join([manifest.part(domain, split) for domain in dict.fromkeys(names)])

    def _training_images(self, dataset: str, domains: tuple[str, ...]) -> Images:
        """A train split for pretraining or a bank, without copies of any test image of the experiment."""
        images = self.split_of(dataset, domains, "train")
        scored = [part.hashes for task in self.tasks.values() for part in task.images(fitted=False)]
        tests = np.concatenate([*(manifest.test_hashes for manifest in self.manifests), *scored])
        images = images.take(find_rows(tests, images.hashes) < 0)
        if not len(images):
            raise UserError(f'every training image of "{dataset}" is also a test image of this experiment')
        return images

    def _training(self, run: Run) -> Training:
        recipe = run.arm.recipe
        assert recipe is not None
        manifest, domains = self.manifest(recipe.dataset), tuple(recipe.domains or ())
        with located("pretrain.domains"):
            train = self.training_images(recipe.dataset, domains)
        watched = [
            part
            for domain in domains or manifest.domains("train")
            if (part := manifest.parts.get((domain, "val"), manifest.parts.get((domain, "test")))) is not None
        ]
        init = key = None
        if start := recipe.start():
            init = self._imported(start)
            key = hash_json([self._weights_hash(init), read_card(init).preprocessing.model_dump()])
        validation, folder = Images.join(watched) if watched else None, self.experiment.checkpoint_dir
        return Training(recipe, run.seed, train, validation, manifest.classes_of(train), folder, init, key)

    def _imported(self, settings: WeightsSettings) -> Path:
        """Our own copy of the weights. A hub name is pinned by its first use; local files count by content."""
        path, identity = Path(settings.weights).expanduser(), settings.identity()
        if path.exists():
            near = [path, *(path.parent / n for n in (REFERENCES_FILE, "config.json", "preprocessor_config.json"))]
            kinds = (".safetensors", ".json", ".bin")
            files = [file for file in sorted(path.iterdir()) if file.suffix in kinds] if path.is_dir() else near
            names = [str(file.resolve()) for file in files]
            identity["weights"] = remembered_hashes(names, self.memory / "imports").astype(str).tolist()
        folder = self.experiment.checkpoint_dir / f"imported-{hash_json(identity)[:12]}"
        if not (folder / MODEL_FILE).exists():
            from anchorprobe_core.backbones.importers.load import import_checkpoint

            with locked(folder):
                if not (folder / MODEL_FILE).exists():
                    import_checkpoint(settings, folder)
        return folder / MODEL_FILE

    def _weights_hash(self, file: Path) -> str:
        return remembered_hashes([str(file.resolve())], self.memory / "weights", hash_weights)[0].decode()

    def checkpoint(self, run: Run) -> Path:
        """Where the run's weights are, or will be."""
        return self._imported(run.arm.weights) if run.arm.weights else self.training(run).folder / MODEL_FILE

    def card(self, run: Run) -> ModelCard:
        """What the run's model is, or will be. Only an unfinished one needs torch."""
        if (checkpoint := self.checkpoint(run)).exists():
            return read_card(checkpoint)
        from pretrain.model import card_of

        return card_of(self.training(run))

    def _request(self, run: Run, evaluation: str | None) -> Request:
        checkpoint, settings = self.checkpoint(run), run.arm.features[evaluation]
        if not checkpoint.exists():
            raise UserError(f"it is not pretrained yet; {run_first('pretrain')}")
        card, references = read_card(checkpoint), None
        if card.anchored:
            if bank := settings.references.bank:
                references = self._references(self._bank_file(bank, checkpoint, settings.references.seed))
            elif (beside := checkpoint.with_name(REFERENCES_FILE)).exists():
                references = self._references(beside)
            else:
                raise UserError("these anchored weights have no references; set features.references.bank")
        return Request(
            checkpoint, card, self._weights_hash(checkpoint), references, settings, self.experiment.cache_dir
        )

    def bank_images(self, bank: BankSettings) -> Images:
        with located("features.references.bank"):
            return self.training_images(bank.dataset, tuple(bank.domains or ()))

    def _bank_file(self, bank: BankSettings, checkpoint: Path, seed: int) -> Path:
        images, preprocessing = self.bank_images(bank), read_card(checkpoint).preprocessing
        key = hash_json([images.fingerprint, preprocessing.geometry(), bank.size, seed])
        file = self.experiment.output / "banks" / f"{key[:12]}.safetensors"
        if not file.exists():
            References.sample(images, preprocessing, bank.size, seed).write(file)
        return file

    def needed_images(self, run: Run, evaluation: str) -> list[Images]:
        return list(self.tasks[evaluation].images(fitted=run.arm.probes[evaluation].kind != "none"))

    def wanted(self, run: Run) -> Wanted:
        return {self.request(run, name): self.needed_images(run, name) for name in self.tasks}
