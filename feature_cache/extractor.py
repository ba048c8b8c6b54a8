"""Features marginalised over references, for one batch of decoded images."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anchoring.method.wrapper import anchor
from anchorprobe_core.backbones.backbone import ROUNDING, Backbone, agree
from anchorprobe_core.backbones.build import Normalise
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.errors import UserError, first_line
from anchorprobe_core.runtime.devices import TO_CHOOSE_THE_CPU, Device, is_out_of_memory
from anchorprobe_core.runtime.frozen import Frozen, can_freeze, rows_in_cache
from anchorprobe_core.runtime.pace import note_step
from anchorprobe_core.runtime.precision import autocast, inferring, tf32
from anchorprobe_core.runtime.terminal import say
from feature_cache.bank import Bank
from feature_cache.pooling import Readouts
from feature_cache.settings import FeatureSettings

Columns = dict[str, Tensor]


def may_freeze(card: ModelCard, precision: str) -> bool:
    """Never a factory: a trace would fix what its code decides by an image, and no trial is sure to show that."""
    return card.library in ("timm", "transformers") and precision not in ("bf16", "fp16") and can_freeze()


class Extractor:
    def __init__(
        self,
        backbone: Backbone,
        settings: FeatureSettings,
        bank: Bank | None,
        device: Device,
        others: Sequence[FeatureSettings] = (),
    ) -> None:
        """Its passes are also read out as `others` ask."""
        self.backbone, self.settings, self.bank, self.device = backbone, settings, bank, device
        self._rows_of_a_core = min(settings.batch_size, rows_in_cache(backbone.card.preprocessing.shape))
        self.normalise = Normalise(backbone.card.preprocessing, device)
        self.memory_format = backbone.memory_format if device.takes_channels_last else torch.contiguous_format
        self._ways: dict[str, FeatureSettings] = {}
        self.read_out([settings, *others])
        on_cpu = None if device.is_trusted else backbone.tried(self.readouts)
        backbone.on(device)
        if on_cpu is not None:
            self._require_agreement(on_cpu)
        if bank and bank.settings.is_shared:
            self.shared = self.normalise(torch.from_numpy(bank.pixels[bank.shared]))
        elif bank:
            self.pool = device.put(torch.from_numpy(bank.pixels))

    def read_out(self, ways: Sequence[FeatureSettings]) -> None:
        """From now on in these `ways` alone, so that a pass may end at the last layer that they need."""
        distinct = {str(way.readout()): way for way in ways}
        if distinct.keys() == self._ways.keys():
            return
        self._ways, self.readouts = distinct, Readouts(self.backbone, list(distinct.values())).eval()
        self.model: Any = torch.compile(self.readouts, dynamic=False) if self.settings.compile else self.readouts
        self.rows = self.settings.batch_size
        """How many images it takes at once."""
        if not self.device.is_gpu:
            self.rows = min(self.rows, self._rows_of_a_core * torch.get_num_threads())

    @property
    def is_frozen(self) -> bool:
        return isinstance(self.model, Frozen)

    def freeze(self) -> bool:
        """Take the CPU's fast path if the model allows it and gives the same features. Weights may then not change."""
        if self.is_frozen:
            return True
        if self.device.is_gpu or self.settings.compile or not may_freeze(self.backbone.card, self.settings.precision):
            return False
        x = self.backbone.dummy_input(self._rows_of_a_core).contiguous(memory_format=self.memory_format)
        other = x[-1:].flip(-1).contiguous(memory_format=self.memory_format)
        with torch.no_grad(), tf32(False):
            expected = self.readouts(other)  # First, since a model may fill caches of its own.
            try:
                frozen = Frozen(self.readouts, x)
                is_right = all(map(partial(agree, tolerance=ROUNDING), frozen(other), expected))
            except Exception:  # The model is only slower without.
                return False
        if is_right:
            self.model, self.rows = frozen, self._rows_of_a_core * torch.get_num_threads()
        return is_right

    def _require_agreement(self, on_cpu: list[Tensor]) -> None:
        try:
            with torch.no_grad():
                found = [one.cpu() for one in self.readouts(self.backbone.dummy_input())]
            fault = None if all(map(agree, found, on_cpu)) else "gives other features than on the CPU"
        except (RuntimeError, TypeError) as error:
            fault = f"does not run ({first_line(error)})"
        if fault:
            raise UserError(f"on the {self.device.name}, {self.backbone.card.backbone} {fault}; {TO_CHOOSE_THE_CPU}")

    def __call__(
        self, pixels: Tensor, hashes: np.ndarray, counts: Collection[int], views: int = 0
    ) -> dict[int, Columns]:
        """For each K in `counts`, the columns of `pixels` [B, H, W, 3], left on the device.

        They are `mean` [B, D], or [B, L, D] for tokens; `spread` [B] if K > 1; `views` and `masked_views` [B, K, D] if
        K <= `views`.
        """
        return {k: own for (way, k), own in self.every_way(pixels, hashes, counts, views).items() if way == 0}

    def way_of(self, settings: FeatureSettings) -> int:
        return list(self._ways).index(str(settings.readout()))

    @torch.no_grad()
    def every_way(
        self, pixels: Tensor, hashes: np.ndarray, counts: Collection[int], views: int
    ) -> dict[tuple[int, int], Columns]:
        """The same by the way of reading out, and by K."""
        while True:
            try:
                with tf32(self.settings.precision == "tf32"):
                    cuts = [slice(start, start + self.rows) for start in range(0, len(pixels), self.rows)]
                    parts = [dict(self._marginalise(pixels[cut], hashes[cut], counts, views)) for cut in cuts]
                return {key: joined([part[key] for part in parts]) for key in parts[0]}
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if self.rows == 1:
                    raise UserError("out of memory with a single image") from error
            self.rows = max(1, min(self.rows, len(pixels)) // 2)
            say(f"out of memory; going on with {self.rows} rows at a time")

    def as_stored(self, features: Tensor) -> np.ndarray:
        """As a head would read them from the cache. Taking them from the device waits for it."""
        return features.to(getattr(torch, self.settings.storage)).float().cpu().numpy()

    def _marginalise(
        self, pixels: Tensor, hashes: np.ndarray, counts: Collection[int], views: int
    ) -> Iterator[tuple[tuple[int, int], Columns]]:
        x = self.normalise(pixels)
        if self.bank is None:
            yield from (((way, 1), {"mean": features}) for way, features in enumerate(self._forward(x)))
            return
        if not self.bank.settings.is_shared:
            chosen = self.device.put(torch.from_numpy(self.bank.choose(pixels.numpy(), hashes)))
        averages = [_Average(self.device) for _ in self._ways]
        for k in range(1, max(counts) + 1):
            is_shared = self.bank.settings.is_shared
            reference = self.shared[k - 1 : k] if is_shared else self.normalise(self.pool[chosen[:, k - 1]])
            plain = self._forward(anchor(x, reference))
            masked = self._forward(anchor(x, reference, masked=True)) if k <= views else None
            for way, average in enumerate(averages):
                average.add(plain[way], masked[way] if masked else None)
                if k in counts:
                    yield (way, k), average.columns()

    def _forward(self, x: Tensor) -> list[Tensor]:
        size = len(x)
        if self.settings.compile and size < self.rows:  # One shape, so one compilation.
            x = torch.cat([x, x[:1].expand(self.rows - size, -1, -1, -1)])
        with (autocast if self.settings.compile else inferring)(self.device, self.settings.precision):
            found = self.model(x.contiguous(memory_format=self.memory_format))
        note_step()
        # A copy, since a class token is a view that would keep every token of the batch alive.
        return [features[:size].to(torch.float32, copy=True) for features in found]


class _Average:
    """Of one batch's features, over the references so far."""

    def __init__(self, device: Device) -> None:
        self._mean = self._squares = torch.zeros((), device=device.place)
        self._count, self._views = 0, list[tuple[Tensor, Tensor]]()

    def add(self, features: Tensor, masked: Tensor | None) -> None:
        """With its `masked` view, a vector is kept too."""
        self._count += 1
        step = features - self._mean  # Welford's update, which keeps a small spread accurate.
        self._mean = self._mean + step / self._count
        self._squares = self._squares + (step * (features - self._mean)).flatten(1).mean(1)
        if masked is not None and features.ndim == 2:
            self._views.append((features, masked))

    def columns(self) -> Columns:
        found = {"mean": self._mean}
        if self._count > 1:
            found["spread"] = (self._squares / (self._count - 1)).sqrt()
        if len(self._views) == self._count:
            plain, masked = zip(*self._views, strict=True)
            found |= {"views": torch.stack(plain, 1), "masked_views": torch.stack(masked, 1)}
        return found


def joined(parts: list[Columns]) -> Columns:
    return parts[0] if len(parts) == 1 else {name: torch.cat([p[name] for p in parts]) for name in parts[0]}
