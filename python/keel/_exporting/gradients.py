"""Modules that compute a gradient in forward(), as for the forces of an energy."""

from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental import proxy_tensor
from torch.utils import _pytree as pytree

from keel._exporting import eager
from keel._exporting.example import Example


def first_run(module: torch.nn.Module, given: Example) -> Example:
    """Returns the example with or without autograd, as the module needs. Calls `eager.find_written_parameters`."""
    plain, differentiated = given.without_autograd(), given.with_autograd()
    # Some modules enable gradients themselves, and the others fail without them.
    for example in plain, differentiated:
        engine = vars(torch.autograd)["_engine_run_backward"]
        with mock.patch.object(torch.autograd, "_engine_run_backward", wraps=engine) as backward:
            if eager.find_written_parameters(module, example):
                return differentiated if backward.called else example
    return plain


def call_flattened(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls a function during torch.export, which traces above autograd and cannot see what a backward pass reads.

    The function is first traced below autograd, with the export's own fake tensors and sizes. The export then traces
    the plain graph that this gives.
    """
    given = Example(args, kwargs, needs_autograd=True)
    structure = None

    def flat(*tensors: torch.Tensor) -> list[Any]:
        nonlocal structure
        leaves, structure = pytree.tree_flatten(given.with_tensors(tensors).call(function))
        return leaves

    with proxy_tensor.disable_proxy_modes_tracing(), proxy_tensor._temp_remove_pre_dispatch_torch_function_mode():
        graph = proxy_tensor.make_fx(flat, _allow_fake_constant=True)(*given.copy().tensors)
    assert structure is not None
    return structure.unflatten(graph(*given.tensors))
