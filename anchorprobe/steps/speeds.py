"""How long the parts of the work take on this machine, by short trials. Work too small to matter has none."""

import multiprocessing
import timeit
from collections.abc import Callable, Hashable
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial

from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.data.pixels.store import PixelCache, StoredPixels
from anchorprobe_core.runtime.pace import timeout
from anchorprobe_core.runtime.ranks import is_rank
from anchorprobe_core.runtime.starting import exit_with_parent, users_files_hidden
from feature_cache.settings import FeatureSettings
from pretrain.settings import PretrainSettings
from pretrain.training import Training

_OPERATIONS_OF_A_CORE = 1e11
"""In a second."""
_WORTH_A_TRIAL = 1e10
_MANY_IMAGES = 1000
_TRIED_IMAGES = 16
_CORES_OF_A_GPU = 100
"""That it is worth, in fitting a large head."""


class Speeds(ExitStack):
    """Each answer is in seconds, for the cores that this process has when it asks, or for `processes` GPUs.

    If the GPUs are `for_others`, the trials have a process of their own, since a GPU that was used stays held.
    """

    def __init__(self, processes: int = 1, *, for_others: bool = False) -> None:
        from anchorprobe_core.runtime.devices import chosen_device

        super().__init__()
        self.on_gpu = chosen_device(processes=processes).is_gpu
        self._processes = processes if self.on_gpu or is_rank() else 1
        self._known, self._decoded = dict[Hashable, float](), set[Hashable]()
        self._trials: dict[Hashable, tuple[float, int]] = {}
        self._apart: Executor | None = None
        if self.on_gpu and for_others:
            self._apart = self.enter_context(
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), exit_with_parent)
            )

    def of_operations(self, count: float) -> float:
        return count / _OPERATIONS_OF_A_CORE / (_CORES_OF_A_GPU if self.on_gpu else _cores())

    def of_passes(
        self, count: int, each: float, card: ModelCard, factory: Factory | None, how: PretrainSettings | FeatureSettings
    ) -> float:
        """Over `count` images of about `each` operations. For a recipe, with the backward passes."""
        from anchorprobe.steps.trials import tried_speed

        if count * each < _WORTH_A_TRIAL:
            return self.of_operations(count * each)
        rows = (
            how.batch_size // how.accumulate // self._processes if isinstance(how, PretrainSettings) else how.batch_size
        )
        manner = how.precision, max(1, rows), isinstance(how, PretrainSettings)
        key = str(card.model_dump(exclude={"origin"})), factory and factory.name, _cores(), *manner
        if key not in self._trials:
            if self._apart and not (factory and factory.live):
                with users_files_hidden():
                    trial = self._apart.submit(tried_speed, card, factory and Factory(factory.name), *manner)
                self._trials[key] = trial.result(timeout())
            else:
                self._trials[key] = tried_speed(card, factory, *manner)
        seconds, operations = self._trials[key]
        return count * seconds * min(1, each / operations) / self._processes  # A pass may end at an early layer.

    def of_decoding(self, images: Images, preprocessing: Preprocessing, cache: PixelCache) -> float:
        """Those that are not in the `cache`, and that no earlier step will have put there."""
        store = cache.store(preprocessing)
        if len(images) < _MANY_IMAGES or (store, images.fingerprint) in self._decoded:
            return 0
        if cache.feeding(gpu=self.on_gpu).room() >= len(images) * preprocessing.image_bytes:
            self._decoded.add((store, images.fingerprint))
        rows = range(0, len(images), len(images) // _TRIED_IMAGES)
        each = self._again((store, images.fingerprint), partial(preprocessing.pixels, images, rows)) / len(rows)
        return int(StoredPixels(store, images, preprocessing).missing.sum()) * each / _cores()

    def of_augmenting(self, count: int, training: Training, preprocessing: Preprocessing) -> float:
        from pretrain.batches import Batches

        if count < _MANY_IMAGES:
            return 0
        recipe = training.recipe
        shares, key = max(1, recipe.batch_size // _TRIED_IMAGES), (recipe.dataset, recipe.augmentation, preprocessing)
        each = self._again(str(key), partial(Batches(training, preprocessing, shares), 0))
        return count * each / (recipe.batch_size // shares) / _cores()

    def together(self, passes: float, feeding: float) -> float:
        """The cores feed a GPU while it works."""
        return max(passes, feeding) if self.on_gpu else passes + feeding

    def _again(self, key: Hashable, work: Callable[[], object]) -> float:
        if key not in self._known:
            self._known[key] = timeit.repeat(work, number=1, repeat=2)[1]
        return self._known[key]


def _cores() -> int:
    from anchorprobe_core.runtime.shares import usable_cores

    return usable_cores()
