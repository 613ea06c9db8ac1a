"""Splits a functional ATen graph between Keel and PyTorch.

Views and size arithmetic are free: each side repeats those that it needs. So only whole new tensors come out of Keel,
and a result that is a view in eager PyTorch is the same view here.
"""

import operator
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from keel import _keel, _metrics
from keel._compile.archive import DTYPE_CODES, operator_name, value_of
from keel._compile.segment import RefusalError, Segment, Settings
from keel._errors import UnsupportedError

_NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)


class _Role(Enum):
    GIVEN = auto()  # an input or a constant
    FREE = auto()
    KEEL = auto()
    TORCH = auto()


def _leaves(node: Node) -> list[Any]:
    value = value_of(node)
    return [leaf for leaf in value if leaf is not None] if isinstance(value, list | tuple) else [value]


def _is_readable(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return isinstance(value, _NUMBERS)
    return value.is_cpu and value.layout == torch.strided and not value.is_nested and value.dtype in DTYPE_CODES


def _is_free(node: Node) -> bool:
    return getattr(node.target, "is_view", False) or not any(isinstance(x, torch.Tensor) for x in _leaves(node))


def _role(node: Node, roles: dict[Node, _Role], refused: set[str]) -> _Role:
    if node.op != "call_function":
        return _Role.GIVEN if node.op != "output" else _Role.TORCH
    if node.target is operator.getitem:
        source = roles[node.all_input_nodes[0]]
        return _Role.TORCH if source is _Role.GIVEN else source
    name, schema = operator_name(node.target), getattr(node.target, "_schema", None)
    can_record = (
        node.name not in refused
        and _keel.has_operator(name)
        and "as_strided" not in name  # it sees the memory around a tensor, which Keel is not given
        and not (schema and schema.is_mutable)
        and all(_is_readable(leaf) for source in (node, *node.all_input_nodes) for leaf in _leaves(source))
    )
    if not can_record:
        return _Role.TORCH
    return _Role.FREE if _is_free(node) else _Role.KEEL


class _Splitter:
    """Builds a graph in which each run of Keel's nodes is one call."""

    def __init__(self, source: Graph, refused: set[str], frozen: set[Node], settings: Settings) -> None:
        self._frozen, self._settings = frozen, settings
        self._roles: dict[Node, _Role] = {}
        for node in source.nodes:
            self._roles[node] = _role(node, self._roles, refused)
        self._positions = {node: position for position, node in enumerate(source.nodes)}
        self._copies: dict[Node, Node] = {}
        self.graph = Graph()
        run: list[Node] = []
        for node, role in self._roles.items():
            if role is _Role.KEEL:
                run.append(node)
            elif role is _Role.TORCH:
                self._add_segment(run)
                run = []
                self._add_for_torch(node)
            elif role is _Role.GIVEN:
                self._copy(node)

    def _copy(self, node: Node) -> Node:
        if node not in self._copies:
            self._copies[node] = self.graph.node_copy(node, self._copy)
        return self._copies[node]

    def _add_for_torch(self, node: Node) -> None:
        self._copy(node)
        is_on_cpu = any(getattr(leaf, "is_cpu", False) for leaf in _leaves(node))
        if node.op == "output" or node.target is operator.getitem or _is_free(node) or not is_on_cpu:
            return
        if not self._settings.fallback:
            raise UnsupportedError(f"Keel cannot run {operator_name(node.target)}, and fallback is off")
        self.graph.call_function(_metrics.count_fallback, (operator_name(node.target),))

    def _leaves_run(self, node: Node, run: set[Node]) -> bool:
        return any(
            self._leaves_run(user, run) if self._roles[user] is _Role.FREE else user not in run for user in node.users
        )

    def _add_segment(self, run: list[Node]) -> None:
        own = set(run)
        outputs = [node for node in run if self._leaves_run(node, own)]
        if not outputs:
            return
        nodes, inputs, waiting = set(run), set(), list(run)
        while waiting:
            for source in set(waiting.pop().all_input_nodes) - nodes:
                if self._roles[source] is _Role.FREE:
                    nodes.add(source)
                    waiting.append(source)
                else:
                    inputs.add(source)
        in_order = self._positions.__getitem__
        segment = Segment(
            sorted(nodes, key=in_order), sorted(inputs, key=in_order), outputs, self._frozen, self._settings
        )
        results = self.graph.call_function(segment, tuple(map(self._copy, segment.inputs)))
        for position, node in enumerate(outputs):
            self._copies[node] = self.graph.call_function(operator.getitem, (results, position))


def _merge_repeated_items(graph: Graph) -> None:
    """A file has one name for each of an operator's results."""
    first: dict[tuple[Any, ...], Node] = {}
    for node in graph.find_nodes(op="call_function", target=operator.getitem):
        if first.setdefault(node.args, node) is not node:
            node.replace_all_uses_with(first[node.args])
            graph.erase_node(node)


class CompiledGraph:
    """Takes a list of the graph's inputs, as AOTAutograd's boxed convention has it."""

    def __init__(self, module: GraphModule, settings: Settings, frozen_positions: frozenset[int]) -> None:
        self._boxed_call = True  # on the instance, where wrappers look for it
        _merge_repeated_items(module.graph)
        inputs = module.graph.find_nodes(op="placeholder")
        self._frozen = {inputs[i] for i in frozen_positions if isinstance(value_of(inputs[i]), torch.Tensor)}
        self._module, self._settings = module, settings
        self._refused: set[str] = set()
        self._run = self._split()

    def _split(self) -> Callable[..., Any]:
        graph = _Splitter(self._module.graph, self._refused, self._frozen, self._settings).graph
        return GraphModule(self._module, graph).forward

    def __call__(self, arguments: list[Any]) -> Any:
        while True:
            try:
                return self._run(*arguments)
            except RefusalError as refusal:
                if not self._settings.fallback:
                    raise refusal.__cause__ or refusal from None
                self._refused |= refusal.names
                self._run = self._split()
