"""Every change that the device makes to torch. None can be undone."""

import os
from functools import partial
from typing import Any

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from keel._device import autocast, backward, device_module, generators, kernels, libraries, storages
from keel._device.session import NAME, Session, is_on_device

# Torch uses these objects without holding a reference to them.
_kept: list[object] = []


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
    module = device_module.DeviceModule(session)
    _setup_privateuseone_for_python_backend(NAME, module, device_guard=guard)
    device_module.serve_accelerator_api(module)
    session.take_name()
    _kept.extend((guard, kernels.install(session), autocast.install()))
    storages.install(session)
    generators.install()
    libraries.install()
    _print_from_host(session)
    if hasattr(os, "register_at_fork"):
        native = session.native
        os.register_at_fork(
            before=native.before_fork,
            after_in_parent=partial(native.after_fork, False),
            after_in_child=partial(native.after_fork, True),
        )
