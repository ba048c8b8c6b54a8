"""Features marginalised over references, for one batch of decoded images."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anchoring.method.wrapper import anchor
from anchorprobe_core.backbones.backbone import Backbone, agree
from anchorprobe_core.backbones.build import Normalise
from anchorprobe_core.errors import UserError, first_line
from anchorprobe_core.runtime.devices import TO_CHOOSE_THE_CPU, Device, is_out_of_memory
from anchorprobe_core.runtime.pace import note_step
from anchorprobe_core.runtime.precision import autocast, tf32
from anchorprobe_core.runtime.terminal import say
from feature_cache.bank import Bank
from feature_cache.pooling import Pooled
from feature_cache.settings import FeatureSettings

Columns = dict[str, Tensor]


class Extractor:
    def __init__(self, backbone: Backbone, settings: FeatureSettings, bank: Bank | None, device: Device) -> None:
        self.backbone, self.settings, self.bank, self.device = backbone, settings, bank, device
        self.rows = settings.batch_size
        self.normalise = Normalise(backbone.card.preprocessing, device)
        self.model: Any = Pooled(backbone, settings).eval()
        self.memory_format = backbone.memory_format if device.takes_channels_last else torch.contiguous_format
        on_cpu = None if device.is_trusted else backbone.tried(self.model)
        backbone.on(device)
        if on_cpu is not None:
            self._require_agreement(on_cpu)
        if settings.compile:
            self.model = torch.compile(self.model, dynamic=False)
        if bank and bank.settings.is_shared:
            self.shared = self.normalise(torch.from_numpy(bank.pixels[bank.shared]))
        elif bank:
            self.pool = device.put(torch.from_numpy(bank.pixels))

    def _require_agreement(self, on_cpu: Tensor) -> None:
        try:
            with torch.no_grad():
                found = self.model(self.backbone.dummy_input()).cpu()
            fault = None if agree(found, on_cpu) else "gives other features than on the CPU"
        except (RuntimeError, TypeError) as error:
            fault = f"does not run ({first_line(error)})"
        if fault:
            raise UserError(f"on the {self.device.name}, {self.backbone.card.backbone} {fault}; {TO_CHOOSE_THE_CPU}")

    @torch.no_grad()
    def __call__(
        self, pixels: Tensor, hashes: np.ndarray, counts: Collection[int], views: int = 0
    ) -> dict[int, Columns]:
        """For each K in `counts`, the columns of `pixels` [B, H, W, 3], left on the device.

        They are `mean` [B, D]; `spread` [B] if K > 1; `views` and `masked_views` [B, K, D] if K <= `views`.
        """
        while True:
            try:
                with tf32(self.settings.precision == "tf32"):
                    cuts = [slice(start, start + self.rows) for start in range(0, len(pixels), self.rows)]
                    parts = [self._marginalise(pixels[cut], hashes[cut], counts, views) for cut in cuts]
                return {k: joined([part[k] for part in parts]) for k in counts}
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
    ) -> dict[int, Columns]:
        x = self.normalise(pixels)
        if self.bank is None:
            return {1: {"mean": self._forward(x)}}
        if not self.bank.settings.is_shared:
            chosen = self.device.put(torch.from_numpy(self.bank.choose(pixels.numpy(), hashes)))
        result, plain, masked = {}, [], []
        mean = squares = torch.zeros((), device=self.device.place)
        for k in range(1, max(counts) + 1):
            is_shared = self.bank.settings.is_shared
            reference = self.shared[k - 1 : k] if is_shared else self.normalise(self.pool[chosen[:, k - 1]])
            features = self._forward(anchor(x, reference))
            step = features - mean  # Welford's update, which keeps a small spread accurate.
            mean = mean + step / k
            squares = squares + (step * (features - mean)).mean(1)
            if k <= views:
                plain.append(features)
                masked.append(self._forward(anchor(x, reference, masked=True)))
            if k in counts:
                result[k] = {"mean": mean}
                if k > 1:
                    result[k]["spread"] = (squares / (k - 1)).sqrt()
                if k <= views:
                    result[k] |= {"views": torch.stack(plain, 1), "masked_views": torch.stack(masked, 1)}
        return result

    def _forward(self, x: Tensor) -> Tensor:
        size = len(x)
        if self.settings.compile and size < self.rows:  # One shape, so one compilation.
            x = torch.cat([x, x[:1].expand(self.rows - size, -1, -1, -1)])
        with autocast(self.device, self.settings.precision):
            features = self.model(x.contiguous(memory_format=self.memory_format))
        note_step()
        # A copy, since a class token is a view that would keep every token of the batch alive.
        return features[:size].to(torch.float32, copy=True)


def joined(parts: list[Columns]) -> Columns:
    return parts[0] if len(parts) == 1 else {name: torch.cat([p[name] for p in parts]) for name in parts[0]}
