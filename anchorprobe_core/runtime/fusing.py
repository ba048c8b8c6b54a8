"""Rewriting a traced pass so that oneDNN does a convolution, its batch norm, shortcut and activation in one go."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.nn.utils import fuse_conv_bn_weights

_ATEN, _ONEDNN = torch.ops.aten, torch.ops.mkldnn
_ACTIVATIONS: dict[Any, str] = {
    **dict.fromkeys((_ATEN.relu.default, _ATEN.relu_.default), "relu"),
    **dict.fromkeys((_ATEN.silu.default, _ATEN.silu_.default), "swish"),
    **dict.fromkeys((_ATEN.hardswish.default, _ATEN.hardswish_.default), "hardswish"),
}


def fuse(module: GraphModule, *, linear_layers: bool) -> None:
    """In place, for the shapes that it was traced with. The caller must compare the result with the model."""
    for node in list(module.graph.nodes):
        if node.target == _ATEN.convolution.default:
            _fuse_convolution(module, node)
        elif linear_layers and node.target in (_ATEN.addmm.default, _ATEN.mm.default):
            _move_linear_layer(node)
    module.graph.eliminate_dead_code()
    module.recompile()


def _fuse_convolution(module: GraphModule, node: Node) -> None:
    arguments: Any = node.args
    x, weight, bias, stride, padding, dilation, is_transposed, _, groups = arguments
    if is_transposed or len(stride) != 2 or not _are_constant(weight, bias) or not _has_channels_last(node):
        return
    weight, bias, chain = _value(module, weight), _value(module, bias), [node]
    if norm := _only_user(node, _ATEN.native_batch_norm.default):
        arguments = norm.args
        _, *parts, is_training, _, epsilon = arguments
        if not is_training and _are_constant(*parts):
            scale, shift, mean, variance = (_value(module, part) for part in parts)
            weight, bias = fuse_conv_bn_weights(weight, bias, mean, variance, epsilon, scale, shift)
            chain += [norm, *reversed(norm.users)]  # Of its three results, the first is the output.
    shortcut = _shortcut(chain)
    activation = _only_user(chain[-1], *([_ATEN.relu.default, _ATEN.relu_.default] if shortcut else _ACTIVATIONS))
    name = _ACTIVATIONS[activation.target] if activation else "none"
    chain += [activation] if activation else []
    packed = _ONEDNN._reorder_convolution_weight(weight.detach(), padding, stride, dilation, groups, _shape(x))
    with module.graph.inserting_before(chain[-1]):
        layer = (_constant(module, packed), _constant(module, bias), padding, stride, dilation, groups)
        if shortcut:
            ending: Any = ("add", None, None if name == "none" else name, [], None)
            fused = module.graph.call_function(_ONEDNN._convolution_pointwise.binary, (x, shortcut, *layer, *ending))
        else:
            fused = module.graph.call_function(_ONEDNN._convolution_pointwise.default, (x, *layer, name, [], ""))
    chain[-1].replace_all_uses_with(fused, propagate_meta=True)
    for replaced in reversed(chain):
        module.graph.erase_node(replaced)


def _shortcut(chain: list[Node]) -> Node | None:
    """A map of the same shape that is added to the end of `chain`, which then gains the sum."""
    total = _only_user(chain[-1], _ATEN.add.Tensor, _ATEN.add_.Tensor)
    if total is None or total.kwargs or total.args[0] is not chain[-1]:
        return None
    other = total.args[1]
    if not isinstance(other, Node) or other is chain[-1] or not _has_channels_last(other):
        return None
    if _shape(other) != _shape(chain[-1]) or _shape(other)[2:] == [1, 1]:  # torch 2.11 cannot tell that layout.
        return None
    chain.append(total)
    return other


def _move_linear_layer(node: Node) -> None:
    """From MKL to oneDNN. The weight is not packed, since a second copy would double a ViT's memory."""
    arguments: Any = node.args
    *bias, x, transposed = arguments
    if node.kwargs or transposed.target != _ATEN.t.default or not _are_constant(*transposed.args, *bias):
        return
    node.target = _ONEDNN._linear_pointwise.default
    node.args = (x, *transposed.args, *(bias or [None]), "none", [], "")


def _only_user(node: Node, *operators: Any) -> Node | None:
    return next((user for user in node.users if len(node.users) == 1 and user.target in operators), None)


def _are_constant(*nodes: Any) -> bool:
    return all(node is None or node.op == "get_attr" for node in nodes)


def _value(module: GraphModule, node: Any) -> Any:
    return None if node is None else getattr(module, node.target)


def _constant(module: GraphModule, tensor: Tensor | None) -> Node | None:
    if tensor is None:
        return None
    module.register_buffer(name := f"fused_{len(module._buffers)}", tensor.detach())
    return module.graph.get_attr(name)


def _shape(node: Node) -> list[int]:
    return node.meta["shape"]


def _has_channels_last(node: Node) -> bool:
    """So has all that oneDNN puts out, and later views count on the strides that were traced."""
    return len(_shape(node)) == 4 and node.meta["stride"][1] == 1
