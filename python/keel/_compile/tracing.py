"""What AOTAutograd is asked to trace, and how it divides that between the forward and the backward."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp import core_aten_decompositions
from torch._decomp.decompositions import upsample_compute_output_size
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._higher_order_ops import effects
from torch._library.effects import EffectType
from torch._prims_common import suggest_memory_format
from torch.fx import GraphModule, Node

from keel import _keel

# This key in a node's `meta` marks a forward output that only the backward reads, and the backward's matching input.
SAVED = "keel_saved"

_Kernels = dict[DispatchKey, Callable[..., Any] | None]
_COMPOSING_KEYS = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Returns PyTorch's decompositions of the operators that Keel lacks. The others reach Keel whole."""
    table = core_aten_decompositions()
    return {operator: table[operator] for operator in table.keys() if not _keel.has_operator(str(operator))}  # noqa: SIM118


def _resample(plain: Any, image: torch.Tensor, size: Any, *options: Any) -> Any:
    """Does what ATen's `.vec` overloads do, but for symbolic sizes too. The last option is the scales."""
    *flags, scales = options
    size = upsample_compute_output_size(image.shape, size, scales)
    return plain(image, size, *flags, *(scales or [None] * len(size)))


def _resampled_gradient(gradient: torch.Tensor, size: Any, input_size: Any, *options: Any) -> torch.Tensor:
    """The meta kernel of a resampling's backward. ATen's own cannot take symbolic sizes."""
    memory_format = suggest_memory_format(gradient)
    return torch.empty(input_size, dtype=gradient.dtype, device=gradient.device, memory_format=memory_format)


@cache
def _kernels_for_tracing() -> dict[Any, _Kernels]:
    """Whatever the decompositions say, torch traces `interpolate` as formulas that pick other pixels than eager does.

    This returns the kernels that replace those formulas. None stands for ATen's own kernel.
    """
    aten, kernels = torch.ops.aten, dict[Any, _Kernels]()
    for name in list(aten):
        family = getattr(aten, name)
        if hasattr(family, "vec") and DispatchKey.Autograd in family.vec.py_kernels:
            kernels[family.vec] = dict.fromkeys(_COMPOSING_KEYS, partial(_resample, family.default))
            kernels[family.default] = dict.fromkeys(_COMPOSING_KEYS)
            if backward := getattr(aten, f"{name}_backward", None):
                kernels[backward.default] = {DispatchKey.Meta: _resampled_gradient}
    return kernels


def _swap_kernels(operator: Any, kernels: _Kernels) -> _Kernels:
    """Gives the operator new Python kernels, and returns the ones that they replace."""
    original = {key: operator.py_kernels.pop(key, None) for key in kernels}
    operator.py_kernels.update({key: kernel for key, kernel in kernels.items() if kernel is not None})
    operator._dispatch_cache.clear()
    return original


@contextmanager
def keeping_eagers_operators() -> Iterator[None]:
    """Makes tracing keep the operators that eager would run.

    The swap affects only tracing, which Dynamo does on one thread at a time. torch.export swaps kernels in the same
    way.
    """
    with ExitStack() as stack:
        for operator, kernels in _kernels_for_tracing().items():
            stack.callback(_swap_kernels, operator, _swap_kernels(operator, kernels))
        # PyTorch 2.11 takes this check for dead code, and a singular matrix would then raise nothing.
        check = torch.ops.aten._linalg_check_errors.default
        if effects._get_effect(check) is None:
            stack.callback(effects._register_effectful_op(check, EffectType.ORDERED).destroy)
        yield


def partition(joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> tuple[GraphModule, ...]:
    """Saves the fewest bytes from which cheap operators can recompute the rest."""
    forward, backward = min_cut_rematerialization_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)
    outputs: Any = forward.graph.output_node().args[0]
    visible = {node for node in outputs[:num_fwd_outputs] if isinstance(node, Node)}
    for node in outputs[num_fwd_outputs:]:
        node.meta[SAVED] = node not in visible and node.op != "placeholder"
    names = {node.name for node in outputs[num_fwd_outputs:] if node.meta[SAVED]}
    for node in backward.graph.find_nodes(op="placeholder"):
        node.meta[SAVED] = node.name in names
    return forward, backward
