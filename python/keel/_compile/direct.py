"""Connects a forward and a backward graph to autograd directly, when they need none of AOTAutograd's wrappers.

The wrappers handle writes, aliases, subclasses, autocast and symbolic sizes. They cost more than a small model's
arithmetic.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from keel._compile import nodes
from keel._compile.graph import CompiledGraph

_NEW_TENSORS = ("non_alias", "unsafe_view_alias")


def _values(module: GraphModule) -> tuple[list[Any], list[Any]]:
    """Returns the traced values of the graph's inputs, and those of its outputs."""
    outputs: Any = module.graph.output_node().args[0]
    inputs = module.graph.find_nodes(op="placeholder")
    return [nodes.value_of(node) for node in inputs], [node and nodes.value_of(node) for node in outputs]


def _is_static(value: Any) -> bool:
    is_real = isinstance(value, torch.Tensor) and nodes.is_plain(value) and not value.is_complex()
    return is_real and all(type(size) is int for size in value.shape)


def is_enough(inputs: Sequence[Any], facts: Any, forward: GraphModule, backward: GraphModule) -> bool:
    """Whether the graphs can run without the wrappers. `facts` is AOTAutograd's metadata.

    If AOTAutograd has added inputs or outputs of its own, such as effect tokens, the counts below do not match.
    """
    (taken, given), (needed, gradients) = _values(forward), _values(backward)
    tangent_count = sum(output.requires_grad for output in facts.output_info)
    return (
        all(type(x) in (torch.Tensor, torch.nn.Parameter) for x in inputs)
        and all(map(_is_static, taken + given + needed))
        and len(inputs) == len(taken) == len(gradients) == len(facts.input_info)
        and len(needed) == len(given) - len(facts.output_info) + tangent_count
        and all(x.requires_grad == (gradient is not None) for x, gradient in zip(inputs, gradients, strict=True))
        and not any(each.mutates_data or each.mutates_metadata for each in facts.input_info)
        and all(output.output_type.name in _NEW_TENSORS for output in facts.output_info)
        and not getattr(facts, "num_tensors_saved_with_no_vc_check", 0)
        and facts.grad_enabled_mutation is None
        and not torch.is_autocast_enabled("cpu")
    )


def connect(facts: Any, forward_graph: CompiledGraph, backward_graph: CompiledGraph) -> Callable[..., Any]:
    count = len(facts.output_info)
    varying = [i for i, output in enumerate(facts.output_info) if output.requires_grad]
    constant = [i for i in range(count) if i not in varying]

    class CompiledFunction(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *inputs: torch.Tensor) -> tuple[Any, ...]:
            # Autograd would forbid writing to a result that is a view, and a saved view could keep its own graph alive.
            results = [y.detach() if y._is_view() else y for y in forward_graph(list(inputs))]
            context.save_for_backward(*results[count:])
            if constant:
                context.mark_non_differentiable(*(results[i] for i in constant))
            return tuple(results[:count])

        @staticmethod
        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def backward(context: Any, *tangents: torch.Tensor) -> Any:
            arguments = [*context.saved_tensors, *(tangents[i] for i in varying)]
            context.maybe_clear_saved_tensors()
            return backward_graph(arguments)

    return CompiledFunction.apply
