"""A checkpoint's own classifier, as a linear head on its pooled features."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from anchorprobe_core.backbones.build import load_model
from anchorprobe_core.errors import UserError


@torch.no_grad()
def read_classifier(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """Weights [C, D] and biases [C], checked against the whole model on a random input."""
    card, net = load_model(file)
    head, size = net.get_classifier(), card.preprocessing.image_size
    x = torch.randn(2, 6 if card.anchored else 3, size, size, generator=torch.Generator().manual_seed(0))
    if isinstance(head, nn.Linear | nn.Conv2d):
        weight = head.weight.flatten(1)
        bias = torch.zeros(len(weight)) if head.bias is None else head.bias
        tokens = net.forward_features(x)
        logits = net.forward_head(tokens, pre_logits=True) @ weight.T + bias
        if torch.allclose(logits, net.forward_head(tokens), rtol=1e-3, atol=1e-3):
            return weight.double().numpy(), bias.detach().double().numpy()
    raise UserError(f"the classifier of {card.backbone} is not one linear layer on its pooled features")
