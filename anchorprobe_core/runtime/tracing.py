"""Recording the operators of one pass as a graph.

torch's `make_fx` does the same at several times the cost, since it makes a fake twin of every tensor.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakTensorKeyDictionary

Pass = Callable[[Tensor], list[Tensor]]
_ATEN = torch.ops.aten


def traced(forward: Pass, example: Tensor) -> GraphModule:
    """For inputs of that shape and layout. Each node of a tensor has its `shape` and `stride` in `meta`.

    Raises where the code could decide something by an image's values.
    """
    with torch.no_grad(), _Recorder(example) as recorder:
        outputs = forward(example)
    recorder.graph.output(list(map(recorder.node_of, outputs)))
    return GraphModule(recorder.constants, recorder.graph)


class _Recorder(TorchDispatchMode):
    def __init__(self, example: Tensor) -> None:
        super().__init__()
        self.graph, self.constants, self._nodes = Graph(), nn.Module(), WeakTensorKeyDictionary()
        self._note(example, self.graph.placeholder("x"))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _goes_by_values(func, args):
            raise ValueError(f"{func} makes the pass depend on the image")
        recorded, given = func, (args, kwargs or {})
        if func == _ATEN.lift_fresh.default:  # The code spells this tensor out, so a pass may change its own copy.
            recorded, given = _ATEN.clone.default, ((args[0].clone(),), {})
        nodes: Any = map_aggregate(given, self.node_of)
        self._note(result := func(*args, **kwargs or {}), self.graph.call_function(recorded, *nodes))
        return result

    def node_of(self, value: Any) -> Any:
        """A tensor that no operator has made is a constant."""
        if isinstance(value, Tensor) and value not in self._nodes:
            self.constants.register_buffer(name := f"constant_{len(self.graph.nodes)}", value)
            self._note(value, self.graph.get_attr(name))
        return self._nodes[value] if isinstance(value, Tensor) else value

    def _note(self, result: Any, node: Node) -> None:
        if isinstance(result, Tensor):
            self._nodes[result] = node
            node.meta |= {"shape": list(result.shape), "stride": result.stride()}
        elif isinstance(result, tuple | list):
            for place, part in enumerate(result):
                self._note(part, self.graph.call_function(operator.getitem, (node, place)))


def _goes_by_values(func: Any, args: Any) -> bool:
    """torch says of all indexing that its shape does, though that holds only for masks."""
    if func == _ATEN.index.Tensor:
        return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
    return torch.Tag.dynamic_output_shape in func.tags or torch.Tag.data_dependent_output in func.tags
