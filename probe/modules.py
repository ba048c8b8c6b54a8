"""Heads as torch modules, for an export."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn


def linear_layer(coef: np.ndarray, intercept: np.ndarray) -> nn.Linear:
    layer = nn.Linear(coef.shape[1], len(coef), device="meta")
    layer.weight, layer.bias = _parameter(coef), _parameter(intercept)
    return layer


def _parameter(values: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.tensor(values, dtype=torch.float32))


class UnitRows(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(features, dim=-1)


def attended(tokens: Tensor, queries: Tensor) -> Tensor:
    """Each of `queries` [M, D] averages `tokens` [B, L, D] by the softmax of its products with them: [B, M, D]."""
    return F.linear(tokens, queries).mT.softmax(-1) @ tokens


class AttentivePooling(nn.Module):
    """From tokens [B, L, D] to logits."""

    def __init__(self, queries: np.ndarray, values: np.ndarray, coef: np.ndarray, intercept: np.ndarray) -> None:
        super().__init__()
        self.queries, self.values = _parameter(queries), _parameter(values)
        self.linear = linear_layer(coef, intercept)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.linear(torch.einsum("bmd,mdw->bmw", attended(tokens, self.queries), self.values).flatten(1))


class InNumPy(nn.Module):
    """For a head that is no network, such as a vote. No gradient passes through it."""

    def __init__(self, logits: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__()
        self.logits = logits

    def forward(self, features: Tensor) -> Tensor:
        return torch.from_numpy(self.logits(features.detach().float().cpu().numpy())).to(features)
