"""Finds the sizes of 0 and 1 at which an exported model is wrong.

Tracing takes every dynamic size to be 2 or more, so a branch on a smaller one leaves no mark on the graph. Neither
PyTorch nor Keel holds inputs to a range's minimum of 2, but both enforce a guard.
"""

from collections.abc import Callable, Mapping
from itertools import chain, combinations, islice, product
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from keel._exporting.example import Axis, Example

# Each dynamic size is tried alone, and all of them together. This bounds the combinations in between.
_MAX_COMBINATIONS = 64


class _Size(NamedTuple):
    axis: Axis
    argument: int  # among the flattened ones, tensors or not
    formula: Any  # SymPy's

    @property
    def code(self) -> str:
        return f"L['flat_args'][{self.argument}].size()[{self.axis.dimension}]"


class Refusal(NamedTuple):
    """A guard for the file: these axes must not all have this size at once."""

    axes: list[Axis]
    size: int
    guard: str


def _dynamic_sizes(program: ExportedProgram) -> list[_Size]:
    nodes = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    values: list[Any] = [node.meta.get("val") for node, spec in nodes if spec.kind == InputKind.USER_INPUT]
    tensors: list[tuple[int, Any]] = [
        (argument, value) for argument, value in enumerate(values) if isinstance(value, torch.Tensor)
    ]
    return [
        _Size(Axis(index, dimension), argument, size.node.expr)
        for index, (argument, tensor) in enumerate(tensors)
        for dimension, size in enumerate(tensor.shape)
        if isinstance(size, torch.SymInt)
    ]


def _trials(symbols: list[Any]) -> list[tuple[Any, ...]]:
    """Lists the sets of symbols to make small together, smaller sets first."""
    several = chain.from_iterable(combinations(symbols, count) for count in range(2, len(symbols)))
    trials = [*combinations(symbols, 1), *islice(several, _MAX_COMBINATIONS), tuple(symbols)]
    return list(filter(None, dict.fromkeys(trials)))


def _resized(example: Example, sizes: list[_Size], values: Mapping[Any, int]) -> Example | None:
    """Sizes that the export tied together change together. None if one of them would be negative or unknown."""
    for size in sizes:
        length = size.formula.xreplace(values)
        if getattr(length, "free_symbols", None) or length < 0:
            return None
        if length != example.size(size.axis):
            example = example.resized([size.axis], int(length))
    return example


def find_refusals(program: ExportedProgram, traced: Example, is_wrong: Callable[[Example], bool]) -> list[Refusal]:
    """`traced` is the example that the program was traced with."""
    sizes = _dynamic_sizes(program)
    sources = {size.formula: size for size in reversed(sizes) if size.formula.is_Symbol}
    values = {symbol: traced.size(size.axis) for symbol, size in sources.items()}
    refusals: list[Refusal] = []
    for size, chosen in product((1, 0), _trials(sorted(sources, key=lambda symbol: sources[symbol].axis))):
        axes = [sources[symbol].axis for symbol in chosen]
        if any(refusal.size == size and set(refusal.axes) <= set(axes) for refusal in refusals):
            continue
        example = _resized(traced, sizes, values | dict.fromkeys(chosen, size))
        if example is not None and is_wrong(example):
            refusals.append(Refusal(axes, size, " or ".join(f"{sources[symbol].code} != {size}" for symbol in chosen)))
    return refusals
