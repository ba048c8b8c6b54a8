"""Extraction as plain torch parts, for a user's own loop."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from anchoring.method.wrapper import anchor
from anchorprobe_core.backbones.build import Normalise
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.data.sources.loose import One, one_by_one, opened
from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.hashes import HASH
from feature_cache.bank import Bank


@dataclass(frozen=True)
class Transform:
    """Prepares one image as the study's were."""

    preprocessing: Preprocessing

    def __call__(self, image: One) -> Tensor:
        first, *others = one_by_one(image)
        if others:
            raise UserError(f"the transform takes one image, and got {1 + len(others):,}")
        small = self.preprocessing.resize(opened(first, self.preprocessing.pixel_range).image)
        return Normalise(self.preprocessing)(torch.from_numpy(np.array(small))[None])[0].contiguous()


class AveragedOverReferences(nn.Module):
    """An anchored model that takes images [B, 3, H, W]. It holds its references."""

    def __init__(self, anchored: nn.Module, bank: Bank, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.anchored, self.preprocessing = anchored, preprocessing
        self.bank = None if bank.settings.is_shared else bank
        pixels = bank.pixels if self.bank else bank.pixels[bank.shared]
        self.references = nn.Buffer(Normalise(preprocessing)(torch.from_numpy(pixels)).contiguous())

    def forward(self, x: Tensor) -> Tensor:
        references = self._chosen(x, self.bank) if self.bank else self.references[:, None]
        return torch.stack([self.anchored(anchor(x, reference)) for reference in references]).mean(0)

    def _chosen(self, x: Tensor, bank: Bank) -> Tensor:
        """Each image's own [K, B, 3, H, W], which go by its pixels."""
        levels = x.detach().float().cpu().permute(0, 2, 3, 1).numpy() * self.preprocessing.std + self.preprocessing.mean
        rows = bank.choose((255 * levels).round().clip(0, 255).astype(np.uint8), np.full(len(x), "", HASH))
        return self.references[torch.from_numpy(rows.T).to(x.device)]
