"""Running the user's module without leaving a mark on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils import _pytree as pytree

from keel._exporting.example import Example


def _own_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    attributes = {name: value for name, value in vars(module).items() if isinstance(value, torch.Tensor)}
    return attributes | dict(module.named_buffers(recurse=False, remove_duplicate=False))


@contextmanager
def borrowed(root: torch.nn.Module) -> Iterator[None]:
    """Puts a module in eval mode, and afterwards restores its modes and whatever state it changed."""
    modes = [(module, module.training) for module in root.modules() if hasattr(module, "training")]
    state = [
        (module, name, tensor, tensor.detach().clone())
        for module in root.modules()
        for name, tensor in _own_tensors(module).items()
    ]
    try:
        if any(is_training for _, is_training in modes):
            root.eval()
        yield
    finally:
        for module, is_training in modes:
            module.training = is_training
        for module, name, tensor, saved in state:
            if getattr(module, name) is not tensor:
                setattr(module, name, tensor)
            if not tensor.allclose(saved, rtol=0, atol=0, equal_nan=True):
                tensor.detach().copy_(saved)


def run(module: torch.nn.Module, example: Example) -> Any:
    """The module's result, from the state that it has now."""
    given = example.copy()
    with borrowed(module), torch.no_grad():
        # A result may be a view of state that is about to be restored.
        return pytree.tree_map_only(torch.Tensor, torch.clone, module(*given.args, **given.kwargs))


def accepts(module: torch.nn.Module, example: Example) -> bool:
    try:
        run(module, example)
    except Exception:  # Modules refuse a shape with all kinds of exception.
        return False
    return True
