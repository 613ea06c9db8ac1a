"""Checks each call for what tracing assumed and Dynamo does not guard, and lets PyTorch run the calls that differ.

AOTAutograd's graph assumes that no input has a forward-mode tangent, and that inputs share memory exactly as the
examples did. Dynamo's own graph still has the user's operators in their order, so it always gives eager's answer.
"""

from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx import GraphModule
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from keel import _metrics
from keel._errors import UnsupportedError

_TANGENTS = "a call with forward-mode tangents"
_OVERLAP = "a call that writes to overlapping inputs"


def _has_tangent(values: Sequence[Any]) -> bool:
    return any(isinstance(x, torch.Tensor) and forward_ad.unpack_dual(x).tangent is not None for x in values)


def _dense_parts(value: Any) -> Iterator[torch.Tensor]:
    if is_traceable_wrapper_subclass(value):
        for name in value.__tensor_flatten__()[0]:
            yield from _dense_parts(getattr(value, name))
    elif isinstance(value, torch.Tensor) and value.layout == torch.strided:
        yield value


def _span(tensor: torch.Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    if tensor.is_contiguous():
        return tensor.nbytes
    return (1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))) * tensor.itemsize


def _overlaps(values: Sequence[Any], written: Set[int]) -> bool:
    """Whether the memory of a value at one of the `written` positions overlaps another's."""
    ranges = [
        (x.data_ptr(), _span(x), i in written)
        for i, value in enumerate(values)
        for x in ((value,) if _is_plain(value) else _dense_parts(value))
    ]
    end = written_end = 0
    for start, size, is_written in sorted(ranges):
        if start and size:
            if start < (end if is_written else written_end):
                return True
            end = max(end, start + size)
            written_end = start + size if is_written else written_end
    return False


def _is_plain(value: Any) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided


def _calls(module: GraphModule, name: str) -> bool:
    graphs = (part.graph for part in module.modules() if isinstance(part, GraphModule))
    return any(getattr(node.target, "__name__", None) == name for graph in graphs for node in graph.nodes)


def checked(
    compiled: Callable[..., Any], module: GraphModule, examples: Sequence[Any], facts: Any, may_fall_back: bool
) -> Callable[..., Any]:
    """Wraps `compiled`, which AOTAutograd made from Dynamo's `module`. `facts` is AOTAutograd's metadata."""
    held = (*module.parameters(), *module.buffers())
    traced = (*held, *examples)
    written = {i for i, given in enumerate(facts.input_info) if given.mutates_data}
    is_merged = False
    if written and (len(facts.input_info) != len(traced) or any(map(is_traceable_wrapper_subclass, traced))):
        # AOTAutograd has renumbered the inputs. If it merged overlapping ones, its graph has their offsets built in.
        written = set(range(len(traced)))
        is_merged = _overlaps(traced, written)
    makes_tangents, reads_tangents = _calls(module, "_make_dual"), _calls(module, "_unpack_dual")

    def run_in_pytorch(reason: str, inputs: tuple[Any, ...]) -> Any:
        if not may_fall_back:
            raise UnsupportedError(f"Keel cannot run {reason} under torch.compile, and fallback is off")
        _metrics.count_fallback(reason)
        return module(*inputs)

    def call(*inputs: Any) -> Any:
        if forward_ad._current_level >= 0:
            is_given_tangents = _has_tangent(held + inputs)
            if is_given_tangents and reads_tangents:  # Dynamo has built None into the graph
                raise UnsupportedError("torch.compile cannot trace unpack_dual() of an argument. Call it outside")
            if is_given_tangents or makes_tangents:
                return run_in_pytorch(_TANGENTS, inputs)
        if written and (is_merged or _overlaps(held + inputs, written)):
            return run_in_pytorch(_OVERLAP, inputs)
        return compiled(*inputs)

    return call


def _refuse_create_graph() -> None:
    if torch.is_grad_enabled():
        raise UnsupportedError(
            "torch.compile does not support double backward, so its backward cannot run with create_graph=True"
        )


def check_backward(arguments: Sequence[Any]) -> None:
    """Raises if the gradients are to be differentiated again.

    Waiting for the second backward would be too late. It need not pass through this graph at all, and would then take
    the graph's second derivative for zero.
    """
    if forward_ad._current_level >= 0 and _has_tangent(arguments):
        raise UnsupportedError("a compiled backward cannot take gradients that have forward-mode tangents")
    _refuse_create_graph()
    # AOTAutograd may call the backward inside another Function's forward, which turns both modes of autograd off. The
    # engine's final callbacks see the true setting.
    if not torch._C._is_fwd_grad_enabled():
        torch.autograd.Variable._execution_engine.queue_callback(_refuse_create_graph)
