"""A group of consecutive nodes that Keel computes in one call."""

from __future__ import annotations

import weakref
from collections.abc import Sequence, Set
from functools import cache
from typing import Any, NamedTuple

import torch
from torch._C._dynamo.guards import _empty_strided_cpu  # type: ignore[attr-defined]
from torch.fx import Node

from keel import _keel, _metrics
from keel._compile import nodes
from keel._compile.nodes import DTYPES, is_item, value_of
from keel._model import NO_FALLBACK

# The integer that the program builder takes for each of torch's dtypes, layouts and memory formats.
_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)
_CONSTANTS: dict[object, int] = {**DTYPES, torch.strided: 0, **{form: i for i, form in enumerate(_FORMATS)}}
_NO_SLOT = -1


class Settings(NamedTuple):
    device: str
    fallback: bool
    default_dtype: int  # Dynamo compiles again when it changes
    opened: object = None  # keeps the device open until a program has it


class RefusalError(Exception):
    """Keel cannot take a segment after all. Nothing has changed."""

    def __init__(self, cause: dict[str, Exception] | Exception) -> None:
        """`cause` maps the name of each node at fault to its error. If no node is to blame, it is a single error."""
        self.culprits = set(cause) if isinstance(cause, dict) else set()
        self.error = next(iter(cause.values())) if isinstance(cause, dict) else cause


class ThawError(Exception):
    """These inputs cannot be frozen after all. Nothing has run."""

    def __init__(self, inputs: list[Node]) -> None:
        self.inputs = inputs


def _draw_seed() -> int:
    """Draws from torch's generator, so that torch.manual_seed and checkpointing work."""
    return int(torch.randint(2**62, (), device="cpu"))


@cache
def _compiler() -> _keel.Compiler:
    by_number = {number: dtype for dtype, number in DTYPES.items()}
    dtypes = tuple(by_number.get(number) for number in range(max(by_number) + 1))
    exchange = torch.Tensor.__dlpack_c_exchange_api__
    return _keel.open_compiler(exchange, torch.Tensor, dtypes, _empty_strided_cpu, _draw_seed, RefusalError)


def _describe_slot(value: Any) -> tuple[int, tuple[int, ...], tuple[int, ...]] | None:
    if not isinstance(value, torch.Tensor):
        return None
    return DTYPES[value.dtype], nodes.traced_sizes(value), nodes.traced_strides(value)


def _dtype_of(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return DTYPES[value.dtype]
    if isinstance(value, bool | torch.SymBool):
        return DTYPES[torch.bool]
    return DTYPES[torch.int64 if isinstance(value, int | torch.SymInt) else torch.float64]


def _describe_argument(value: Any, slots: dict[Node, int]) -> Any:
    """Converts an argument for the builder. One that Keel cannot represent passes unchanged, and is refused there."""
    if isinstance(value, Node):
        return (slots[value],)
    if isinstance(value, list | tuple):
        return [_describe_argument(item, slots) for item in value]
    if isinstance(value, torch.device):
        return value.type
    return (
        _CONSTANTS.get(value, value) if isinstance(value, torch.dtype | torch.layout | torch.memory_format) else value
    )


def _describe_call(node: Node, slots: dict[Node, int]) -> tuple[str, str, list[Any], dict[str, Any], list[int]]:
    value = value_of(node)
    if isinstance(value, list | tuple):
        results = [_NO_SLOT] * len(value)
        for item in node.users:
            position: Any = item.args[1]
            results[position] = slots.get(item, _NO_SLOT)
    else:
        results = [] if value is None else [slots[node]]
    keywords = {name: _describe_argument(given, slots) for name, given in node.kwargs.items()}
    return nodes.operator_name(node), node.name, _describe_argument(node.args, slots), keywords, results


class Segment:
    """Takes a tuple of the values of `inputs`, and gives those of `outputs`. Safe from any thread."""

    def __init__(
        self,
        body: list[Node],
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        settings: Settings,
        frozen: Set[Node],
        loose: Set[Node],
    ) -> None:
        """The `frozen` inputs are constants, and the `loose` outputs may have any strides."""
        self.inputs = sorted(inputs, key=frozen.__contains__)
        self.outputs = sorted(outputs, key=loose.__contains__)
        self._port_count = sum(node not in frozen for node in inputs)
        self._loose_count = sum(node in loose for node in outputs)
        self._body, self._settings = body, settings
        # Dynamo reuses a graph for other modules of the same structure, so frozen weights are told apart here.
        self._programs: dict[tuple[int, ...], tuple[_keel.Program, dict[int, int], object]] = {}

    def _build(self, arguments: tuple[Any, ...]) -> _keel.Program:
        slots = {node: slot for slot, node in enumerate(self.inputs + self._body)}
        given = [(slots[node], node.name, value) for node, value in zip(self.inputs, arguments, strict=True)]
        return _compiler().build(
            self._settings.device,
            min(torch.get_num_threads(), _keel.MAX_THREADS),
            0 if self._settings.fallback else NO_FALLBACK,
            self._settings.default_dtype,
            [_describe_slot(value_of(node)) for node in slots],
            given[: self._port_count],
            given[self._port_count :],
            [_describe_call(node, slots) for node in self._body if not is_item(node)],
            [(slots[node], node.name, _dtype_of(value_of(node))) for node in self.outputs],
            self._loose_count,
        )

    def _first_call(self, key: tuple[int, ...], arguments: tuple[Any, ...]) -> list[Any]:
        # A model may write to its buffers outside this graph, as after a graph break, so their versions are watched.
        # A buffer that was made in inference mode has no version, so it cannot be frozen.
        frozen = range(self._port_count, len(arguments))
        buffers = [i for i in frozen if not isinstance(arguments[i], torch.nn.Parameter)]
        if unwatched := [self.inputs[i] for i in buffers if arguments[i].is_inference()]:
            raise ThawError(unwatched)
        versions = {i: arguments[i]._version for i in buffers}
        program, programs = self._build(arguments), self._programs
        results = program.run(arguments[: self._port_count], torch.get_num_threads())
        watches = [weakref.ref(weight, lambda _: programs.pop(key, None)) for weight in arguments[self._port_count :]]
        programs[key] = program, versions, watches
        _metrics.count("executions", "compiles")
        return results

    def __call__(self, arguments: tuple[Any, ...]) -> list[Any]:
        key = tuple(map(id, arguments[self._port_count :]))
        known = self._programs.get(key)
        if known is None:
            return self._first_call(key, arguments)
        program, versions, _ = known
        if versions and (changed := [self.inputs[i] for i, seen in versions.items() if arguments[i]._version != seen]):
            raise ThawError(changed)
        results = program.run(arguments[: self._port_count], torch.get_num_threads())
        _metrics.count("executions", "cache_hits")
        return results
