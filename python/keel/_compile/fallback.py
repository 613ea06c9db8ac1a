"""A group of consecutive nodes that PyTorch computes."""

from collections.abc import Sequence, Set
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from keel import _keel, _metrics
from keel._compile import nodes
from keel._compile.roles import computes_nothing
from keel._errors import UnsupportedError

_LAZY_DEVICE = "keel"


def _devices(node: Node) -> set[str]:
    return {tensor.device.type for each in (node, *node.all_input_nodes) for tensor in nodes.tensors_of(each)}


def _is_work(node: Node) -> bool:
    return not nodes.is_item(node) and not computes_nothing(node) and _devices(node) != {"meta"}


def _name(node: Node) -> str:
    return str(nodes.wrapped_operator(node) or nodes.operator_name(node))


def refuse_work(body: Sequence[Node]) -> None:
    """Raises if PyTorch would compute any of the nodes. Operators on the lazy device pass, since Keel runs those."""
    for node in filter(_is_work, body):
        name, devices = _name(node), _devices(node)
        if _LAZY_DEVICE in devices and _keel.has_operator(name):
            continue
        foreign = sorted(devices - {"cpu", _LAZY_DEVICE})
        where = f" on {foreign[0]} tensors" if foreign else ""
        raise UnsupportedError(f"Keel cannot run {name}{where} under torch.compile, and fallback is off")


def _in_order(tensor: torch.Tensor, order: tuple[int, ...]) -> torch.Tensor:
    """Lays the tensor out in the traced order of axes, which PyTorch's views and custom operators rely on."""
    if tensor.permute(order).is_contiguous():
        return tensor
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device).copy_(tensor)


class Fallback:
    """Takes a tuple of the values of `inputs`, and gives those of `outputs`."""

    def __init__(self, body: list[Node], inputs: list[Node], outputs: list[Node], loose: Set[Node]) -> None:
        """The `loose` inputs may come with any strides."""
        self.inputs, self.outputs = inputs, outputs
        graph = Graph()
        copies = {node: graph.placeholder(node.name) for node in inputs}
        for node in filter(loose.__contains__, inputs):
            copies[node] = graph.call_function(_in_order, (copies[node], nodes.dense_order(node)))
        for node in body:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[node] for node in outputs])
        self._run = GraphModule({}, graph).forward
        # The lazy device counts its own fallbacks.
        counted = (node for node in body if _is_work(node) and _LAZY_DEVICE not in _devices(node))
        self._counted = [_name(node) for node in counted]

    def __call__(self, arguments: tuple[Any, ...]) -> list[Any]:
        results: list[Any] = self._run(*arguments)
        for name in self._counted:
            _metrics.count_fallback(name)
        return results
