"""The torch.compile backend. Torch finds it through an entry point, and it needs no device to be registered."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext

from keel import _dtypes, _keel
from keel._compile import tracing
from keel._compile.graph import CompiledGraph
from keel._compile.segment import Settings
from keel._errors import UsageError
from keel._placement import own_device


def _unchanging_inputs() -> frozenset[int]:
    """The positions of the parameters and buffers that the graph being compiled does not write to."""
    facts = TracingContext.get().fw_metadata
    if facts is None:
        return frozenset()
    written = {i for i, given in enumerate(facts.input_info) if given.mutates_data or given.mutates_metadata}
    return frozenset(facts.static_input_indices) - written


def _compile(settings: Settings, freeze: bool, module: torch.fx.GraphModule, _: Sequence[Any]) -> CompiledGraph:
    return CompiledGraph(module, settings, frozen_positions=_unchanging_inputs() if freeze else frozenset())


def _compile_backward(settings: Settings, module: torch.fx.GraphModule, _: Sequence[Any]) -> CompiledGraph:
    # Keel overwrites no saved tensor. Unless torch is told so, it refuses `retain_graph` in a later backward.
    context = TracingContext.try_get()
    if context is not None and context.fw_metadata is not None:
        context.fw_metadata.bw_donated_idxs = []
    return CompiledGraph(module, settings, is_backward=True)


def backend(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """Compiles one of Dynamo's graphs. `mode` chooses among Inductor's settings, and means nothing here."""
    chosen = dict(options or {})
    freeze = bool(chosen.pop("freeze", False))
    device = own_device(str(chosen.pop("device", None) or os.environ.get("KEEL_DEVICE") or "cpu"))
    fallback = bool(chosen.pop("fallback", True))
    if chosen:
        raise UsageError(f"the options are 'freeze', 'device' and 'fallback', and not {next(iter(chosen))!r}")
    settings = Settings(device, fallback, _dtypes.torch_default(), _keel.check_device(device))
    compiler = aot_autograd(
        fw_compiler=partial(_compile, settings, False),
        bw_compiler=partial(_compile_backward, settings),
        inference_compiler=partial(_compile, settings, freeze),
        partition_fn=tracing.partition,
        decompositions=tracing.decompositions(),
        keep_inference_input_mutations=True,
    )
    with tracing.keeping_operators_whole():
        return compiler(module, inputs)
