"""The extract step: the features that one checkpoint's missing results are made from."""

from collections.abc import Callable, Iterable
from functools import partial
from operator import call
from typing import Any, Self

import numpy as np

from anchorprobe.steps.keeping import keep_inputs
from anchorprobe.steps.previews import Previews
from anchorprobe.steps.speeds import Speeds
from anchorprobe.steps.step import FORWARD_PASSES, Cost, Stagewise, Step, agreed
from anchorprobe.study.models.checkpointed import CheckpointedRun
from anchorprobe.study.models.run import Run
from anchorprobe.study.probes import Probe, awaited_files, features_behind
from anchorprobe.study.study import Study
from feature_cache.missing import Wanted, Work, is_extracted, missing_work
from feature_cache.request import Request


class Extraction(Step[CheckpointedRun]):
    stage = "extract"
    done = "extracted"
    takes = CheckpointedRun
    is_shared = True

    def missing(self, probes: list[Probe] | None = None, decide: Callable[[Any], Any] = call) -> list[Wanted]:
        """Families of stores that share their passes. Ranks must `decide` alike, though another job may be writing."""
        probes = self.probes() if probes is None else probes
        families = features_behind(probes, decide(partial(awaited_files, probes, everything=self.everything)))
        return [family for family in families if not decide(partial(is_extracted, family))]

    def cost(self, previews: Previews) -> Cost:
        if not previews.knows(self.runs[0].arm):
            return Cost({})
        probes = self.probes(previews)
        works = _works(self.missing(probes))
        counts = {"images": _images(works), FORWARD_PASSES: sum(len(work.images) * work.passes for work in works)}
        widths = {p.request: previews.width(p.run.arm, p.request.settings) for p in probes}
        rows = [(len(work.images), request) for work in works for request in work.requests]
        sizes = [(request.settings.has_tokens, count * _row_bytes(request, widths[request])) for count, request in rows]
        return Cost(counts, sum(size for _, size in sizes), sum(size for has_tokens, size in sizes if has_tokens))

    def seconds(self, previews: Previews, speeds: Speeds) -> float:
        if not previews.knows(self.runs[0].arm):
            return 0
        each = max(previews.sizes(run.arm).operations for run in self.runs)
        return seconds_of_works(self.study, _works(self.missing(self.probes(previews))), each, speeds)

    @property
    def passes(self) -> list[Stagewise]:
        return [run.arm.features[evaluation] for run in self.runs for evaluation in run.arm.probes]

    @property
    def has_tokens(self) -> bool:
        return any(settings.has_tokens for run in self.runs for settings in run.arm.features.values())

    def memory(self, previews: Previews) -> int:
        return max(bytes_of_a_pass(run, previews) for run in self.runs)

    def load(self, previews: Previews) -> int:
        """For one image, since all have the same images."""
        card = previews.cards[self.runs[0].arm]
        passes = max(settings.references.passes for run in self.runs for settings in run.arm.features.values())
        deepest = max(previews.sizes(run.arm).operations for run in self.runs)
        return deepest * (passes if card and card.anchored else 1)

    def pieces(self) -> list[Self]:
        return [self]

    def fallback(self) -> list[Self]:
        """So that only the runs at fault are lost."""
        return super().pieces() if len(self.runs) > 1 else []

    def images_left(self) -> int:
        return _images(_works(self.missing()))

    def run(self) -> int:
        probes = self.probes()
        for probe in probes:
            agreed(partial(keep_inputs, probe.run, probe.features))
        families = self.missing(probes, agreed)
        count = _images(_works(families))
        for family in families:
            extract_family(next(probe.run for probe in probes if probe.request in family), family)
        return count


def extract_family(run: Run, family: Wanted) -> None:
    """In this process, together with the other ranks if it is one."""
    from feature_cache.extract import extract

    extract(family, str(run), run.study.pixels_for(next(iter(family))))


def seconds_of_works(study: Study, works: list[Work], operations: float, speeds: Speeds) -> float:
    """For a model whose pass has about so many `operations`."""
    total = 0.0
    for work in works:
        request, count = work.requests[0], len(work.images) * work.passes
        passes = speeds.of_passes(count, operations, request.card, request.factory, request.settings)
        decoding = speeds.of_decoding(work.images, request.card.preprocessing, study.pixels_for(request))
        total += speeds.together(passes, decoding)
    return total


def bytes_of_a_pass(run: Run, previews: Previews) -> int:
    sizes, batch = previews.sizes(run.arm), max(settings.batch_size for settings in run.arm.features.values())
    return sizes.weight_bytes + batch * sizes.activation_bytes // 4  # A pass frees most as it goes.


def _works(families: Iterable[Wanted]) -> list[Work]:
    return [work for family in families for work in missing_work(family)]


def _images(works: Iterable[Work]) -> int:
    return sum(len(work.images) for work in works)


def _row_bytes(request: Request, width: int) -> int:
    """One image's features on disk."""
    vectors = 1 + 2 * request.passes if request.views else 1
    return vectors * width * np.dtype(request.settings.storage).itemsize
