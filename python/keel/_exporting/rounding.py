"""Rewrites the rounding of sizes, which torch.export traces but cannot save, as arithmetic that it can."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

# Adds a node for a function of nodes and numbers.
_Emit = Callable[..., Node]


def _floor(emit: _Emit, x: Node) -> Node:
    return emit(math.trunc, emit(operator.floordiv, x, 1))


def _ceil(emit: _Emit, x: Node) -> Node:
    return emit(operator.neg, _floor(emit, emit(operator.neg, x)))


def _abs(emit: _Emit, x: Node) -> Node:
    return emit(torch.sym_max, x, emit(operator.neg, x))


_REWRITES: dict[Any, Callable[[_Emit, Node], Node]] = {math.floor: _floor, math.ceil: _ceil, operator.abs: _abs}


def _replace(old: Node) -> None:
    def emit(function: Callable[..., Any], *args: Any) -> Node:
        with old.graph.inserting_before(old):
            node = old.graph.call_function(function, args)
        node.meta = old.meta | {"val": function(*torch.fx.map_arg(args, lambda arg: arg.meta["val"]))}
        return node

    last = _REWRITES[old.target](emit, old.all_input_nodes[0])
    # The old node is reused as the last step, because an output is known by its node's name.
    old.target, old.args = last.target, last.args
    old.graph.erase_node(last)


def make_savable(program: ExportedProgram) -> None:
    for module in program.graph_module.modules():
        if nodes := [node for node in module.graph.nodes if node.op == "call_function" and node.target in _REWRITES]:
            for node in nodes:
                _replace(node)
            module.recompile()
