"""Counting and timing each model's pass. It is done for all models together, while nothing else of the study runs."""

import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch.backends import mha
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from anchorprobe.steps.measuring_passes import features_of, hardware
from anchorprobe.steps.trials import timed_batch
from anchorprobe.study.costs import ModelCost
from anchorprobe.study.timings import stored_timing
from anchorprobe_core.errors import first_line
from anchorprobe_core.runtime.allocator import keeping_freed_memory
from anchorprobe_core.runtime.devices import chosen_device
from anchorprobe_core.runtime.terminal import say
from anchorprobe_core.storage.formats import write_document
from anchorprobe_core.storage.hashes import HASH
from feature_cache.extract import make_extractor
from feature_cache.extractor import Extractor
from feature_cache.request import Request


def measure_costs(costs: list[ModelCost]) -> None:
    """Those that are missing, and any that were timed on other hardware and so could not be compared with them."""
    here = hardware(chosen_device())
    for cost in costs:
        if stored_timing(cost.file).get("on") != here:
            try:
                _measure(cost, here)
            except Exception as error:  # No score hangs on it.
                say(f"warning: the cost of {cost.run.arm.name} could not be measured: {first_line(error)}")


def _measure(cost: ModelCost, here: str) -> None:
    request = cost.request
    uncompiled = replace(request, settings=request.settings.model_copy(update={"compile": False}))
    extractor = make_extractor(uncompiled, chosen_device())
    counted = {"parameters": _parameters(extractor), "flops": _flops(extractor) * request.passes or None}
    rows, seconds = _timed(extractor, request)
    record = {"stage": "cost", "of": cost.run.arm.name, "seconds": seconds, "images": rows, "on": here}
    write_document(cost.file, "timing", record | counted)


def _parameters(extractor: Extractor) -> int:
    """Without its classifier, which a probe replaces."""
    backbone = extractor.backbone
    own = set(backbone.net.parameters()).difference(*(layer.parameters() for layer in backbone.output_layers()))
    return sum(parameter.numel() for parameter in own)


def _flops(extractor: Extractor) -> int:
    """For one pass of one image. torch does not count inside its fused kernels, so they are turned off."""
    extractor.backbone.tried(extractor.model, 1)  # An adapter may make passes of its own, to learn about the model.
    was_fused = mha.get_fastpath_enabled()
    mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            extractor.backbone.tried(extractor.model, 1)
    finally:
        mha.set_fastpath_enabled(was_fused)
    return counter.get_total_flops()


def _timed(extractor: Extractor, request: Request) -> tuple[int, float]:
    """The rows of a batch of noise, and its best time of three after the first."""
    rng, shape = np.random.default_rng(0), (*request.card.preprocessing.shape, 3)

    def batch_of(rows: int) -> Callable[[], object]:
        pixels = torch.from_numpy(rng.integers(256, size=(rows, *shape), dtype=np.uint8))
        return partial(features_of, extractor, request, pixels, np.zeros(rows, HASH))

    with keeping_freed_memory():
        rows, seconds = timed_batch(batch_of, extractor.rows)
        return rows, min(seconds, *timeit.repeat(batch_of(rows), number=1, repeat=2))
