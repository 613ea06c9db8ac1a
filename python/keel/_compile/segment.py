"""A run of nodes that Keel computes in one call."""

from __future__ import annotations

import operator
import re
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import Node

from keel import _keel, _metrics
from keel._compile.archive import Archive, inverse, memory_order, value_of
from keel._errors import InputError, UnsupportedError
from keel._model import NO_FALLBACK


class Settings(NamedTuple):
    device: str
    fallback: bool
    default_dtype: int  # Dynamo compiles again when it changes


class RefusalError(Exception):
    """Keel cannot take these nodes after all. Nothing has run."""

    def __init__(self, names: set[str]) -> None:
        self.names = names


def _unless_plain(order: list[int]) -> list[int] | None:
    return None if order == sorted(order) else order


def _as_tensor(result: Any) -> torch.Tensor:
    if isinstance(result, torch.Tensor):
        return result
    is_bfloat16 = result.dtype.names is not None
    return torch.from_numpy(result.view(np.int16)).view(torch.bfloat16) if is_bfloat16 else torch.from_numpy(result)


class _Program:
    """A segment as loaded for one thread count and one set of frozen weights. Safe from any thread."""

    def __init__(self, segment: Segment, arguments: Sequence[Any], threads: int) -> None:
        archive = Archive()
        self._ports = [i for i in range(len(arguments)) if i not in segment.frozen]
        self._numbers: list[int] = []
        self._input_orders: dict[int, list[int]] = {}
        for i in segment.frozen:
            archive.add_weight(segment.inputs[i], arguments[i])
        for port, i in enumerate(self._ports):
            if not isinstance(arguments[i], torch.Tensor):
                archive.add_number_input(segment.inputs[i])
                self._numbers.append(port)
                continue
            order = memory_order(arguments[i])
            archive.add_input(segment.inputs[i], order)
            if _unless_plain(order):
                self._input_orders[port] = order
        archive.add_calls(segment.nodes)
        output_orders = [memory_order(value_of(node)) for node in segment.outputs]
        for node, order in zip(segment.outputs, output_orders, strict=True):
            archive.add_output(node, order)
        self._restoring_orders = [_unless_plain(inverse(order)) for order in output_orders]

        flags = 0 if segment.settings.fallback else NO_FALLBACK
        device, default_dtype = segment.settings.device, segment.settings.default_dtype
        self._model = _keel.load(archive.to_bytes(), False, threads, flags, device, 0, 0, default_dtype)
        self._draws = segment.draws
        self._spare_runners: list[_keel.Runner] = []
        self.watches: list[weakref.ref[torch.Tensor]] = []

    def _run_seeded(self, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """Takes its seed from torch's generator, so that torch.manual_seed and checkpointing work."""
        try:
            runner = self._spare_runners.pop()
        except IndexError:
            runner = self._model.runner()
        runner.seed(int(torch.randint(2**62, (), device="cpu")))
        results = runner.run(0, 0, inputs)
        self._spare_runners.append(runner)
        return results

    def __call__(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        inputs = [arguments[i] for i in self._ports]
        for port in self._numbers:
            inputs[port] = np.array(inputs[port])
        for port, order in self._input_orders.items():
            inputs[port] = inputs[port].permute(order)
        run = self._run_seeded if self._draws else partial(self._model.run, 0, 0)
        results = run(tuple(inputs))
        if results is None:  # a negated view, or one of autograd's zeros, which have no memory
            results = run(tuple(x.clone() if isinstance(x, torch.Tensor) else x for x in inputs))
        if results is None:
            raise UnsupportedError("a compiled graph was given a tensor whose memory Keel cannot read")
        pairs = zip(map(_as_tensor, results), self._restoring_orders, strict=True)
        return [tensor if order is None else tensor.permute(order).detach() for tensor, order in pairs]


def _loads_alone(node: Node) -> bool:
    if node.target is operator.getitem:
        return True
    archive = Archive()
    try:
        for source in node.all_input_nodes:
            value = value_of(source)
            if isinstance(value, torch.Tensor):
                archive.add_input(source, range(value.dim()))
            else:
                archive.add_number_input(source)
        archive.add_calls([node])
        _keel.load(archive.to_bytes(), False, 1, 0, "cpu", 0, 0)
    except UnsupportedError:
        return False
    return True


class Segment:
    def __init__(
        self, nodes: list[Node], inputs: list[Node], outputs: list[Node], frozen: set[Node], settings: Settings
    ) -> None:
        self.__name__ = "segment"  # for FX, which names its calls after their targets
        self.nodes, self.inputs, self.outputs, self.settings = nodes, inputs, outputs, settings
        self.frozen = [i for i, node in enumerate(inputs) if node in frozen]
        self.draws = any(_draws(node) for node in nodes)
        self._programs: dict[tuple[int, ...], _Program] = {}

    def _load(self, key: tuple[int, ...], arguments: Sequence[Any]) -> _Program:
        try:
            program = _Program(self, arguments, key[0])
        except UnsupportedError as error:
            refused = {node.name for node in self.nodes if not _loads_alone(node)}
            raise RefusalError(refused or {node.name for node in self.nodes}) from error
        programs = self._programs
        program.watches = [weakref.ref(arguments[i], lambda _: programs.pop(key, None)) for i in self.frozen]
        programs[key] = program
        return program

    def __call__(self, *arguments: Any) -> list[torch.Tensor]:
        # Dynamo reuses a graph for other modules of the same structure, so frozen weights are told apart here.
        key = (torch.get_num_threads(), *(id(arguments[i]) for i in self.frozen))
        program = self._programs.get(key)
        try:
            results = (program or self._load(key, arguments))(arguments)
        except (InputError, UnsupportedError) as error:
            blamed = re.search(r"\(node (\w+)", str(error))
            if blamed is None or blamed[1] not in {node.name for node in self.nodes}:
                raise
            raise RefusalError({blamed[1]}) from error
        _metrics.count("executions", "cache_hits" if program else "compiles")
        return results


def _draws(node: Node) -> bool:
    """Fused attention is tagged as random, but never is on the CPU: it must leave torch's generator alone."""
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and "attention" not in str(node.target)
