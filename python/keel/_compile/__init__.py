"""The torch.compile backend. Torch finds it through an entry point, and it needs no device to be registered."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext

from keel import _dtypes, _keel
from keel._compile.graph import CompiledGraph
from keel._compile.segment import Settings
from keel._errors import UsageError


@cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    """Only for the operators that Keel lacks: it wants the others whole."""
    table = core_aten_decompositions()
    return {operator: table[operator] for operator in table.keys() if not _keel.has_operator(str(operator))}  # noqa: SIM118


def _unchanging_inputs() -> frozenset[int]:
    """The positions of the parameters and buffers that the graph being compiled does not write to."""
    facts = TracingContext.get().fw_metadata
    if facts is None:
        return frozenset()
    return frozenset(facts.static_input_indices) - frozenset(facts.mutated_inp_runtime_indices)


def _compile(settings: Settings, freeze: bool, module: torch.fx.GraphModule, _: Sequence[Any]) -> CompiledGraph:
    return CompiledGraph(module, settings, _unchanging_inputs() if freeze else frozenset())


def backend(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """Compiles one of Dynamo's graphs. `mode` chooses among Inductor's settings, and means nothing here."""
    chosen = dict(options or {})
    freeze = bool(chosen.pop("freeze", False))
    settings = Settings(
        str(chosen.pop("device", None) or os.environ.get("KEEL_DEVICE") or "cpu"),
        bool(chosen.pop("fallback", True)),
        _dtypes.torch_default(),
    )
    if chosen:
        raise UsageError(f"the options are 'freeze', 'device' and 'fallback', and not {next(iter(chosen))!r}")
    _keel.check_device(settings.device)
    _keel.use_torch(torch.Tensor, torch._C._to_dlpack, torch.from_numpy)
    compiler = aot_autograd(
        fw_compiler=partial(_compile, settings, False),
        inference_compiler=partial(_compile, settings, freeze),
        decompositions=_decompositions(),
    )
    return compiler(module, inputs)
