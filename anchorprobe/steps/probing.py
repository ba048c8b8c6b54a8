"""The probe step: a head for each source, and what it makes of each image of each target."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from anchorprobe.steps.keeping import keep_inputs
from anchorprobe.steps.previews import Previews
from anchorprobe.steps.sitting import Sitting
from anchorprobe.steps.speeds import Speeds
from anchorprobe.steps.step import Cost, Step
from anchorprobe.study.models.run import Run
from anchorprobe.study.probes import Probe, awaited_files
from anchorprobe.study.taking_part import features_in, why_left_out
from anchorprobe_core.errors import listing
from anchorprobe_core.runtime.terminal import progress
from anchorprobe_core.storage.hashes import hash_json

_SMALL_ROWS = 20_000
"""What a small probe is fitted on."""
_COPIES = 4
"""Of its float32 features, at the peak of a fit."""
_STREAMED_ROWS = 128
"""Of tokens, only a batch is in memory."""
_USUAL_WIDTH = 1024
"""For precomputed features, which are not opened for this."""
_SOLVES, _SECONDS_OF_A_SOLVE = 10, 0.06
"""A tuned head takes about so many, and each so long however small it is."""
_OF_A_PRODUCT, _OF_A_TOKENS_VALUE = 100, 2000
"""Operations in a solve, by the benchmarks: for each product of a feature and a class's weight, or value of a token."""


class Probing(Step[Run]):
    stage = "probe"
    done = "probed"
    reads_features = True

    def missing(self, probes: list[Probe] | None = None) -> set[Path]:
        return awaited_files(self.probes() if probes is None else probes)

    def cost(self, previews: Previews) -> Cost:
        if not previews.knows(self.runs[0].arm):
            return Cost({})
        probes = self.probes(previews)
        heads, awaited = {file for probe in probes for file in probe.head_files}, self.missing(probes)
        counts = {"heads": len(awaited & heads), "scorings": len(awaited - heads)}
        refits = sum(probe.refits for probe in probes if not awaited.isdisjoint(probe.refits_files.values()))
        return Cost(counts | ({"refits": refits} if refits else {}))

    def seconds(self, previews: Previews, speeds: Speeds) -> float:
        """As if each head were a tuned linear one, or on tokens an attentive one."""
        probes, total = self.probes(previews) if previews.knows(self.runs[0].arm) else [], 0.0
        for probe in (probe for probe in probes if probe.settings.is_fitted):
            awaited, name = self.missing([probe]), probe.evaluation.name
            fits = _SOLVES * len(awaited.intersection(probe.head_files))
            fits += 0 if awaited.isdisjoint(probe.refits_files.values()) else probe.refits
            values = probe.source.size(probe.settings.shots) * _rows_of_an_image(probe.run, name)
            stored = sum(request.store.width() or 0 for request in probe.features.requests)
            values *= stored or _width(probe.run, name, previews)  # Which would have to build the model.
            each = _OF_A_TOKENS_VALUE if probe.settings.pooling == "tokens" else _OF_A_PRODUCT * len(probe.classes)
            total += fits * (_SECONDS_OF_A_SOLVE + speeds.of_operations(values * each))
        return total

    def redone(self) -> Iterator[str]:
        places: dict[str, dict[str, None]] = defaultdict(dict)
        for probe in (probe for probe in self.probes() if not probe.folder.exists()):
            for key, whys in probe.superseded():
                if probe.folder_of(key).exists():
                    places["; ".join(whys)][f"{probe.source.name} in {probe.evaluation.name}"] = None
        for why, own in places.items():
            yield f"the head of {self.subject} on {listing(own)} is made again, and the old one is left as it is: {why}"

    def memory(self, previews: Previews) -> int:
        return max((_bytes_of_a_fit(*fit, previews) for fit in self._fits()), default=0)

    def is_small(self, previews: Previews) -> bool:
        return all(rows <= _SMALL_ROWS for _, _, rows in self._fits())

    def _fits(self) -> Iterator[tuple[Run, str, int]]:
        """For each source, its run, its evaluation and the rows that a head is fitted on."""
        for run, (name, evaluation) in product(self.runs, self.study.data.evaluations.items()):
            is_fitted = run.arm.probes[name].is_fitted and not why_left_out(run.arm, name, None)
            for source in evaluation.sources if is_fitted else ():
                yield run, name, source.size(run.arm.probes[name].shots) * _rows_of_an_image(run, name)

    def run(self) -> int:
        pending, by_features = [probe for probe in self.probes() if self.missing([probe])], defaultdict(list)
        for probe in pending:
            keep_inputs(probe.run, probe.features)
            by_features[hash_json(probe.features.key)].append(probe)
        with progress(f"probe {self.subject}", len(awaited_files(pending))) as advance:
            return sum(Sitting(sharers, advance).complete() for sharers in by_features.values())


def _rows_of_an_image(run: Run, evaluation: str) -> int:
    settings = run.arm.features[evaluation]
    return 2 * settings.references.passes if settings.views else 1


def _bytes_of_a_fit(run: Run, evaluation: str, rows: int, previews: Previews) -> int:
    held = min(rows, _STREAMED_ROWS) if run.arm.features[evaluation].has_tokens else rows
    return _COPIES * held * _width(run, evaluation, previews) * 4


def _width(run: Run, evaluation: str, previews: Previews) -> int:
    card = previews.cards[run.arm]
    return previews.width(run.arm, features_in(run.arm, evaluation, card)) if card else _USUAL_WIDTH
