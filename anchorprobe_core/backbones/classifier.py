"""A checkpoint's own classifier, as a linear head on its pooled features."""

import numpy as np
import torch

from anchorprobe_core.backbones.backbone import Backbone
from anchorprobe_core.errors import UserError


@torch.no_grad()
def read_classifier(backbone: Backbone) -> tuple[np.ndarray, np.ndarray]:
    """Weights [C, D] and biases [C], checked against the whole model on a dummy input."""
    x, heads = backbone.dummy_input(), backbone.output_layers()
    features = backbone.features(x)
    if len(heads) == 1 and heads[0].weight[0].numel() == features.shape[1]:
        weight = heads[0].weight.flatten(1)
        bias = torch.zeros(len(weight)) if heads[0].bias is None else heads[0].bias
        if torch.allclose(features @ weight.T + bias, backbone.net(x), rtol=1e-3, atol=1e-3):
            return weight.double().numpy(), bias.detach().double().numpy()
    raise UserError(f"the classifier of {backbone.card.backbone} is not one linear layer on its pooled features")
