"""The network of `study-cifar`, which one core can train in minutes."""

from torch import nn


def convnet() -> nn.Module:
    """Four 3 x 3 convolutions with batch norm, from images [B, 3, 32, 32] to features [B, 256]."""
    layers: list[nn.Module] = []
    for before, after in (3, 32), (32, 64), (64, 128), (128, 256):
        pool = nn.MaxPool2d(2) if after < 256 else nn.Identity()
        layers += [nn.Conv2d(before, after, 3, padding=1, bias=False), pool, nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
