"""The passes behind a landscape or an inference time, in one process and on one device."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch

from anchorprobe.study.measurements import TIMED_BATCHES, InferenceTime, Landscape
from anchorprobe_core.backbones.classifier import weights_of_classifier
from anchorprobe_core.backbones.plane import Plane
from anchorprobe_core.errors import counted, located
from anchorprobe_core.runtime.devices import Device, chosen_device
from anchorprobe_core.runtime.loading import cut, load_batches
from anchorprobe_core.runtime.terminal import say_remade
from anchorprobe_core.storage.formats import write_document
from feature_cache.extract import make_extractor
from feature_cache.extractor import Extractor
from feature_cache.request import Request
from probe.heads import LinearHead
from probe.scoring import score

Advance = Callable[[int], None]


def measure(wanted: list[Landscape | InferenceTime], advance: Advance) -> None:
    """Those of one run."""
    planes = defaultdict(list)
    for one in wanted:
        if isinstance(one, InferenceTime):
            _time(one, advance)
        else:
            planes[one.probe.evaluation.name].append(one)
    for evaluation, landscapes in planes.items():
        with located(f"evaluations.{evaluation}"):
            _survey(landscapes, advance)


def features_of(extractor: Extractor, request: Request, pixels: torch.Tensor, hashes: np.ndarray) -> np.ndarray:
    return extractor.as_stored(extractor(pixels, hashes, {request.passes})[request.passes]["mean"])


def _time(wanted: InferenceTime, advance: Advance) -> None:
    """From resized pixels to features, so with any search for references, and with neither decoding nor the head."""
    request, images, passes = wanted.probe.request, wanted.images, wanted.passes_left
    extractor = make_extractor(request, chosen_device())
    extractor.rows = len(images)  # Or a compiled model would pad a short batch.
    pixels = torch.from_numpy(request.card.preprocessing.pixels(images, range(len(images))))
    seconds = []
    for _ in range(1 + TIMED_BATCHES):
        start = time.perf_counter()
        features_of(extractor, request, pixels, images.hashes)
        seconds.append(time.perf_counter() - start)
    record = {"stage": "inference", "of": str(wanted.probe.run), "seconds": statistics.median(seconds[1:])}
    conditions = {"images": len(images), "batch": extractor.rows, "on": hardware(extractor.device)}
    write_document(wanted.file, "timing", record | conditions)
    advance(passes)


def hardware(device: Device) -> str:
    if device.is_gpu:
        return f"one {device.name}"
    return f"the CPU, with {counted(torch.get_num_threads(), 'thread')}"


def _survey(landscapes: list[Landscape], advance: Advance) -> None:
    """Those of one run and evaluation, which lie in one plane."""
    extractor = make_extractor(landscapes[0].probe.request, chosen_device())
    plane = Plane(extractor.backbone.net, landscapes[0].seed)
    for one in landscapes:
        _fill(one, extractor, plane, advance)


def _fill(landscape: Landscape, extractor: Extractor, plane: Plane, advance: Advance) -> None:
    """A batch is decoded once and visits every point. The counts are stored after each, so a kill costs one."""
    probe, images, request = landscape.probe, landscape.target.images, landscape.probe.request
    stored = landscape.stored()
    correct, labels = np.array(stored["correct"]), images.labels(probe.classes)
    allowed = np.unique(labels) if landscape.target.restricted else None
    cuts = cut(range(stored["images"], len(images)), request.settings.batch_size)
    if not stored["images"]:
        say_remade(landscape.file)
    decode = partial(request.card.preprocessing.pixels, images)
    with load_batches(decode, cuts, extractor.device, request.settings.workers) as batches:
        for rows, pixels in zip(cuts, batches, strict=True):
            for (row, y), (column, x) in product(enumerate(landscape.settings.steps()), repeat=2):
                plane.move_to(x, y)
                head = LinearHead(probe.output_names, *weights_of_classifier(extractor.backbone))
                features = {"mean": features_of(extractor, request, pixels, images.hashes[rows])}
                with np.errstate(all="ignore"):  # Far from the centre a pass may overflow, and is then wrong.
                    correct[row, column] += score(head, features, labels[rows], allowed)["correct"].sum()
                advance(len(rows) * request.passes)
            write_document(landscape.file, "landscape", {"images": rows.stop, "correct": correct.tolist()})
