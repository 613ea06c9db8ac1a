"""The torch.compile backend. Torch finds it through an entry point, and it needs no device to be registered."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule

from keel import _dtypes, _keel
from keel._compile import direct, entry, tracing
from keel._compile.graph import CompiledGraph
from keel._compile.segment import Settings
from keel._errors import UsageError
from keel._placement import own_device


class _Compilation:
    """The callbacks that AOTAutograd calls while it compiles one of Dynamo's graphs."""

    def __init__(self, settings: Settings, freeze: bool) -> None:
        self._settings, self._freeze = settings, freeze
        self.facts: Any = None  # AOTAutograd's metadata
        self._halves: tuple[GraphModule, ...] = ()
        self._forward: CompiledGraph | None = None

    def inference(self, module: GraphModule, _: Sequence[Any]) -> CompiledGraph:
        self.facts = facts = TracingContext.get().fw_metadata
        if not self._freeze or facts is None:
            return CompiledGraph(module, self._settings)
        written = {i for i, given in enumerate(facts.input_info) if given.mutates_data or given.mutates_metadata}
        return CompiledGraph(module, self._settings, frozen_positions=set(facts.static_input_indices) - written)

    def partition(self, joint: GraphModule, inputs: Any, **options: Any) -> tuple[GraphModule, ...]:
        self._halves = tracing.partition(joint, inputs, **options)
        return self._halves

    def forward(self, module: GraphModule, _: Sequence[Any]) -> CompiledGraph:
        self.facts = TracingContext.get().fw_metadata
        self._forward = CompiledGraph(module, self._settings)
        return self._forward

    def backward(self, module: GraphModule, _: Sequence[Any] = ()) -> CompiledGraph:
        # Keel overwrites no saved tensor. Unless torch is told so, it refuses `retain_graph` in a later backward.
        if self.facts is not None:
            self.facts.bw_donated_idxs = []
        return CompiledGraph(module, self._settings, is_backward=True)

    def shortcut(self, inputs: Sequence[Any]) -> Callable[..., Any] | None:
        """Returns a cheaper replacement for AOTAutograd's function, or None if the graph needs its wrappers."""
        if self._forward is None or self.facts is None or not direct.is_enough(inputs, self.facts, *self._halves):
            return None
        return direct.connect(self.facts, self._forward, self.backward(self._halves[1]))


def backend(
    module: GraphModule,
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
    compilation = _Compilation(Settings(device, fallback, _dtypes.torch_default(), _keel.check_device(device)), freeze)
    compiler = aot_autograd(
        inference_compiler=compilation.inference,
        partition_fn=compilation.partition,
        fw_compiler=compilation.forward,
        bw_compiler=compilation.backward,
        decompositions=tracing.decompositions(),
        keep_inference_input_mutations=True,
    )
    with tracing.keeping_eagers_operators():
        compiled = compiler(module, inputs)
    return entry.checked(compilation.shortcut(inputs) or compiled, module, inputs, compilation.facts, fallback)
