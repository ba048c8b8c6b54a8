"""Timing a model for a moment, on batches just large enough to tell its speed."""

import math
import timeit
from collections.abc import Callable
from contextlib import nullcontext

import torch

from anchorprobe_core.backbones.build import create
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.effort import effort_of
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.runtime.allocator import keeping_freed_memory
from anchorprobe_core.runtime.devices import chosen_device
from anchorprobe_core.runtime.frozen import rows_in_cache
from anchorprobe_core.runtime.precision import autocast, inferring, tf32
from anchorprobe_core.runtime.shares import limited_to
from feature_cache.extractor import may_freeze

_LONG_ENOUGH = 0.1
"""Seconds. A batch grows until it takes half of that."""
_GAIN_OF_FREEZING = 1.25
"""Over the plain module on such a batch. It was 1.1 to 1.6."""


def timed_batch(batch_of: Callable[[int], Callable[[], object]], most: int, rows: int = 1) -> tuple[int, float]:
    """The rows of a batch, from `rows` up to `most`, and its seconds when it is run again."""
    while True:
        (batch := batch_of(rows))()
        seconds = timeit.timeit(batch, number=1)
        if rows >= most or 2 * seconds > _LONG_ENOUGH:
            return rows, seconds
        rows = min(most, rows * 2 ** int(math.log2(_LONG_ENOUGH / seconds)))


def tried_speed(card: ModelCard, factory: Factory | None, precision: str, most: int, learns: bool) -> tuple[float, int]:
    """An image's seconds, in batches of at `most` so many on one GPU or this process's threads; and its operations."""
    device, model = chosen_device(), create(card, None, factory, blank=True)
    operations = effort_of(model, model.features).operations
    layout = model.memory_format if device.takes_channels_last else torch.contiguous_format
    net, threads = model.on(device).train(learns), torch.get_num_threads()
    if learns:
        from pretrain.learner import spare_narrow_convolutions

        spare_narrow_convolutions(net)

    def batch_of(rows: int) -> Callable[[], None]:
        x = model.dummy_input(1).repeat(rows, 1, 1, 1).contiguous(memory_format=layout)

        def batch() -> None:
            with torch.set_grad_enabled(learns), tf32(precision == "tf32"):
                with (autocast if learns else inferring)(device, device.precision(precision)):
                    features = model.features(x)
                if learns:
                    features.sum().backward()
            device.wait()

        return batch

    is_on_each_core = not (learns or device.is_gpu)  # As extraction is.
    most = min(most, rows_in_cache(card.preprocessing.shape)) if is_on_each_core else most
    with keeping_freed_memory(), limited_to(1) if is_on_each_core else nullcontext():
        rows, seconds = timed_batch(batch_of, most, 2 if learns else 1)  # Batch norm learns from two or more.
    gain = _GAIN_OF_FREEZING if is_on_each_core and may_freeze(card, precision) else 1
    return seconds / rows / gain / (threads if is_on_each_core else 1), operations
