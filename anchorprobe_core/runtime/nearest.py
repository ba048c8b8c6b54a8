"""Exact search with torch alone, on whatever device was chosen."""

import numpy as np
import torch
from torch import Tensor

from anchorprobe_core.runtime.devices import Device
from anchorprobe_core.runtime.precision import tf32

_PRODUCTS = 1 << 25
"""How many are held at a time."""


class LargestProducts:
    """Finds the `keys` [N, D] with the largest inner products, in float32."""

    def __init__(self, keys: np.ndarray, device: Device) -> None:
        self._device = device
        self._keys = device.put(torch.tensor(keys, dtype=torch.float32))

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Products and rows [Q, k], largest first. Of keys that tie for the last places, the lower rows are taken."""
        blocks = torch.tensor(queries, dtype=torch.float32).split(max(1, _PRODUCTS // len(self._keys)))
        with tf32(allowed=False):
            products, rows = zip(
                *(_largest(self._device.put(block) @ self._keys.T, k) for block in blocks), strict=True
            )
        return torch.cat(products).cpu().numpy(), torch.cat(rows).cpu().numpy()


def _largest(products: Tensor, k: int) -> tuple[Tensor, Tensor]:
    values, rows = products.topk(min(k + 1, products.shape[1]))
    if k < products.shape[1]:  # Each device's `topk` breaks a tie in its own way.
        tied = values[:, k - 1] == values[:, k]
        rows[tied] = products[tied].argsort(dim=1, descending=True, stable=True)[:, : k + 1]
    return values[:, :k], rows[:, :k]
