"""Running the user's module without leaving a mark on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakTensorKeyDictionary

from keel._exporting.example import Example
from keel._exporting.serialize import is_plain

# A copy of every parameter for every run would be slow, so `borrowed` restores only those that were seen to change.
_written_parameters = WeakTensorKeyDictionary()


def _own_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    parameters = module.named_parameters(recurse=False, remove_duplicate=False)
    written = {name: value for name, value in parameters if value in _written_parameters}
    attributes = {name: value for name, value in vars(module).items() if isinstance(value, torch.Tensor)}
    return written | attributes | dict(module.named_buffers(recurse=False, remove_duplicate=False))


def _enter_eval_mode(root: torch.nn.Module) -> None:
    try:
        root.eval()
    except NotImplementedError:  # A graph that was exported before, as PT2E's is, has its mode built in.
        for module in root.modules():
            module.training = False


@contextmanager
def borrowed(root: torch.nn.Module) -> Iterator[None]:
    """Puts a module in eval mode, and afterwards restores its modes and whatever state it changed."""
    modes = [(module, module.training) for module in root.modules() if hasattr(module, "training")]
    state = [
        (module, name, tensor, tensor.detach().clone())
        for module in root.modules()
        for name, tensor in _own_tensors(module).items()
    ]
    gradients = [(parameter, parameter.grad) for parameter in root.parameters() if parameter.is_leaf]
    try:
        for parameter, _ in gradients:
            parameter.grad = None
        if any(is_training for _, is_training in modes):
            _enter_eval_mode(root)
        yield
    finally:
        for parameter, gradient in gradients:
            parameter.grad = gradient
        for module, is_training in modes:
            module.training = is_training
        for module, name, tensor, saved in state:
            if getattr(module, name) is not tensor:
                setattr(module, name, tensor)
            if not tensor.allclose(saved, rtol=0, atol=0, equal_nan=True):
                tensor.detach().copy_(saved)


class WithoutEmptyKernels(TorchDispatchMode):
    """Skips the kernel of a call that makes only empty tensors. Some divide by a size, and so would end the process."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        empty = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.numel() == 0]
        is_plain = isinstance(func, torch._ops.OpOverload) and not func.is_view and not func._schema.is_mutable
        if not empty or not is_plain or "device" in kwargs:
            return func(*args, **kwargs)
        meta_args, meta_kwargs = pytree.tree_map_only(torch.Tensor, lambda x: x.to("meta"), (args, kwargs))
        try:
            results = func(*meta_args, **meta_kwargs)
        except NotImplementedError:  # The shapes depend on data.
            return func(*args, **kwargs)
        if not all(isinstance(x, torch.Tensor) and x.numel() == 0 for x in pytree.tree_leaves(results)):
            return func(*args, **kwargs)
        return pytree.tree_map_only(torch.Tensor, lambda x: torch.empty_like(x, device=empty[0].device), results)


def run(module: torch.nn.Module, example: Example) -> Any:
    """The module's result, from the state that it has now."""
    with borrowed(module):
        # A result may be a view of state that is about to be restored.
        return pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), example.copy().call(module))


def find_written_parameters(module: torch.nn.Module, example: Example) -> bool:
    """Runs the module once, so that `borrowed` knows what to restore. Call it first. False if the module raised."""

    def version(tensor: torch.Tensor) -> int:
        return 0 if tensor.is_inference() else tensor._version

    before = [(x, x.detach().clone(), version(x)) for x in module.parameters() if is_plain(x)]
    is_accepted = accepts(module, example)
    for parameter, saved, old_version in before:
        if version(parameter) != old_version or not parameter.equal(saved):
            _written_parameters[parameter] = True
            parameter.data.copy_(saved)
    return is_accepted


def accepts(module: torch.nn.Module, example: Example) -> bool:
    try:
        run(module, example)
    except Exception:  # Modules refuse a shape with all kinds of exception.
        return False
    return True
