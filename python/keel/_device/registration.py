"""Every change that the device makes to torch. None can be undone."""

import os
from functools import partial
from typing import Any

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from keel._device import autocast, backward, kernels
from keel._device.device_module import DeviceModule
from keel._device.session import NAME, Session, is_on_device

# Torch holds no reference to these.
_kept: list[object] = []

# Ahead of torch's own handler, which refuses a device that does not call itself available.
_SERIALIZATION_PRIORITY = 15


def _supply_storages(session: Session) -> None:
    """Torch would call an allocator, which a device in Python cannot have."""
    storage_type: Any = torch.UntypedStorage
    plain_new = storage_type.__new__

    def new(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device")
        if not isinstance(device, str | torch.device) or torch.device(device).type != NAME:
            return plain_new(cls, *args, **kwargs)
        session.check_target(torch.device(device))
        if args and not isinstance(args[0], int):
            return torch.tensor(args[0], dtype=torch.uint8, device=device).untyped_storage()
        return session.storage(args[0] if args else 0)

    def restore(storage: Any, location: str) -> Any:
        return storage.to(device=torch.device(location)) if location.partition(":")[0] == NAME else None

    storage_type.__new__ = staticmethod(new)
    torch.serialization.register_package(_SERIALIZATION_PRIORITY, lambda storage: None, restore)


def _print_from_host(session: Session) -> None:
    """Formatting runs many small operators on the values, each of which would be a graph."""
    printing: Any = torch._tensor_str
    plain = printing._tensor_str

    def format_values(tensor: torch.Tensor, indent: int) -> Any:
        is_real = is_on_device(tensor) and type(tensor) in (torch.Tensor, torch.nn.Parameter)
        return plain(session.download(tensor, "printing a tensor") if is_real else tensor, indent)

    printing._tensor_str = format_values


def register(session: Session) -> None:
    backward.prepare_engine()
    guard = backward.make_guard()
    _setup_privateuseone_for_python_backend(NAME, DeviceModule(session), device_guard=guard)
    session.take_name()
    _kept.extend((guard, kernels.install(session), autocast.install()))
    _supply_storages(session)
    _print_from_host(session)
    if hasattr(os, "register_at_fork"):
        native = session.native
        os.register_at_fork(
            before=native.before_fork,
            after_in_parent=partial(native.after_fork, False),
            after_in_child=partial(native.after_fork, True),
        )
