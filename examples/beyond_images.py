"""Anchoring in your own loop: vectors, a 1-D signal, token embeddings and graph node features."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from anchoring import Anchored, draw_mask, draw_references, masked_loss, widen_stem


def fit(model: nn.Module, inputs: Callable[[], Tensor], y: Tensor, **extra: Any) -> float:
    """Train on the first half of the rows; return accuracy on the rest, marginalised over four references."""
    half, optimizer = len(y) // 2, torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(200):
        x, masked = inputs(), draw_mask(len(y), 0.2, per="sample")
        logits = model(x, draw_references(x[:half], len(x)), masked=masked, **extra)
        optimizer.zero_grad()
        masked_loss(logits[:half], y[:half], masked[:half]).backward()
        optimizer.step()
    with torch.no_grad():
        x = inputs()
        logits = torch.stack([model(x, reference[None], **extra) for reference in x[:4]]).mean(0)
    return float((logits.argmax(1) == y)[half:].float().mean())


def vectors() -> float:
    """Which quadrant is a point in?"""
    x = torch.randn(600, 2)
    net = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 4))
    widen_stem(net[0], warm_start=False)
    return fit(Anchored(net), lambda: x, 2 * (x[:, 0] > 0) + (x[:, 1] > 0))


def signal() -> float:
    """Is a noisy wave slow or fast? Channels are axis 1."""
    y = torch.randint(2, (300,))
    x = torch.sin(torch.arange(32) * (0.3 + y[:, None]) + 6 * torch.rand(300, 1)) + 0.2 * torch.randn(300, 32)
    net = nn.Sequential(nn.Conv1d(2, 16, 5), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(16, 2))
    return fit(Anchored(net), lambda: x[:, None], y)


def tokens() -> float:
    """Does a sequence hold token 0? Anchor the embeddings, along their last axis."""
    ids, embedding = torch.randint(10, (400, 6)), nn.Embedding(10, 8)
    net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.AdaptiveMaxPool2d((1, 32)), nn.Flatten(), nn.Linear(32, 2))
    model = Anchored(net, dim=-1)
    model.add_module("embedding", embedding)  # So that it is trained too.
    return fit(model, lambda: embedding(ids), (ids == 0).any(1).long())


class GraphNet(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(inputs, 32), nn.Linear(32, 2)

    def forward(self, nodes: Tensor, adjacency: Tensor) -> Tensor:
        return self.last(adjacency @ self.first(nodes).relu())


def graph() -> float:
    """Which community is a node in? Its references are other nodes, and the edges pass straight through."""
    y = torch.randint(2, (200,))
    x = torch.randn(200, 4) + y[:, None]
    edges = (torch.rand(200, 200) < torch.where(y[:, None] == y, 0.15, 0.01)) + torch.eye(200)
    return fit(Anchored(GraphNet(8)), lambda: x, y, adjacency=edges / edges.sum(1, keepdim=True))


if __name__ == "__main__":
    torch.manual_seed(0)
    for example in (vectors, signal, tokens, graph):
        print(f"{example.__name__}: {example():.0%}")
