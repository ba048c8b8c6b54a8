"""How much a pass has to do, counted without a clock, so that what is decided by it is the same every time."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from anchorprobe_core.backbones.backbone import Backbone

_OPERATIONS_OF_A_BYTE = 20
"""A core does about so many in the time in which it writes a byte and reads it again."""


class Effort(NamedTuple):
    """For one image."""

    width: int
    """The values in the output."""
    bytes: int
    """Of the input, and of what each innermost layer puts out."""
    operations: int
    """Roughly in proportion to its time: a core does about 10^11 a second."""


def effort_of(model: Backbone, forward: Callable[[Tensor], Tensor]) -> Effort:
    sizes, products = [model.dummy_input(1).nbytes], [0]

    def measure(layer: nn.Module, _: Any, output: Any) -> None:
        is_innermost = next(layer.children(), None) is None and not isinstance(layer, nn.Identity | nn.Dropout)
        if is_innermost and isinstance(output, Tensor):
            sizes.append(output.nbytes)
            if isinstance(layer, nn.Linear | nn.Conv2d):
                products.append(output.numel() * layer.weight.shape[1:].numel())

    with nn.modules.module.register_module_forward_hook(measure):
        width = model.tried(forward, 1).numel()
    return Effort(width, sum(sizes), 2 * sum(products) + _OPERATIONS_OF_A_BYTE * sum(sizes))
