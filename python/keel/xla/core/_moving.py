"""Moves the tensors in nested containers between devices."""

from typing import Any

import torch

from keel._device.session import is_on_device
from keel.xla.utils.utils import for_each_instance_rewrite


def moved(data: Any, device: torch.device | str) -> Any:
    """A copy of `data` with its tensors on `device`. Tied tensors stay tied, and parameters stay parameters."""
    copies: dict[object, torch.Tensor] = {}

    def move(x: torch.Tensor) -> torch.Tensor:
        is_parameter = isinstance(x, torch.nn.Parameter)
        view = (x.data_ptr(), x.dtype, x.shape, x.stride()) if is_on_device(x) else id(x)
        if view not in copies:
            copies[view] = x.to(device)
        return torch.nn.Parameter(copies[view], x.requires_grad) if is_parameter else copies[view]

    kind = torch.device(device).type
    return for_each_instance_rewrite(data, lambda x: isinstance(x, torch.Tensor) and x.device.type != kind, move)


def on_cpu(data: Any) -> Any:
    with torch.no_grad():
        return moved(data, "cpu")
