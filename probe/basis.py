"""Features centred, scaled and rotated into their covariance's eigenbasis, where the solver works."""

import numpy as np
import torch
from torch import Tensor

_CHUNK = 8192


class Basis:
    """A rotation leaves the L2 penalty as it is, so only the solver's speed depends on how good it is."""

    def __init__(self, X: np.ndarray, scale: np.ndarray, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype, self.device = dtype, device
        self.mean, self.scale = X.mean(0, dtype=np.float64), scale
        sample = self._centred(X[:: max(1, len(X) // max(4096, 8 * X.shape[1]))])
        if len(sample) == len(X) < X.shape[1]:  # The solution lies in the span of the rows.
            self.rotation = torch.linalg.svd(sample, full_matrices=False).Vh.T
        else:
            self.rotation = torch.linalg.eigh(sample.T @ sample).eigenvectors

    def _centred(self, X: np.ndarray) -> Tensor:
        rows = torch.tensor(np.ascontiguousarray(X), device=self.device)
        mean, scale = (torch.as_tensor(values, device=self.device) for values in (self.mean, self.scale))
        return (rows - mean).div_(scale).to(self.dtype)

    def project(self, X: np.ndarray, rows: np.ndarray) -> Tensor:
        """`X[rows]` in this basis, with a last column of ones for the intercept."""
        out = torch.ones(len(rows), self.rotation.shape[1] + 1, dtype=self.dtype, device=self.device)
        for start in range(0, len(rows), _CHUNK):
            out[start : start + _CHUNK, :-1] = self._centred(X[rows[start : start + _CHUNK]]) @ self.rotation
        return out

    def restore(self, weights: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """From weights [D + 1, K] in this basis to coefficients [K, D] and intercepts [K] on the features."""
        coef = (self.rotation @ weights[:-1]).T.double().cpu().numpy() / self.scale
        return coef, weights[-1].double().cpu().numpy() - coef @ self.mean
