"""The public functions of the lazy device. Torch is imported only once the device is asked for."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING

from keel import _keel, _metrics
from keel._errors import DeviceError, Error, UsageError
from keel._placement import own_device

if TYPE_CHECKING:
    import torch

    from keel._device.session import Session

_lock = threading.RLock()
_session: Session | None = None

# Torch cannot undo a half-finished registration, so a failure to register is final.
_failure: str | None = None


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def _configured_backend() -> str:
    return os.environ.get("KEEL_DEVICE") or "cpu"


def _check(backend: str) -> object:
    """Raises if the device cannot be opened, without changing torch. Returns a handle that keeps the back end open."""
    if _failure is not None:
        raise DeviceError(_failure)
    opened = _keel.check_device(backend)
    try:
        from keel._device import requirements
    except ImportError as error:
        raise DeviceError(f"the lazy device needs PyTorch, which cannot be imported: {error}") from error
    requirements.check()
    return opened


def _register(backend: str) -> Session:
    global _failure
    _open_backend = _check(backend)
    from keel._device.registration import register
    from keel._device.session import Session

    opened = Session(backend)
    try:
        register(opened)
    except BaseException as error:
        _failure = f"the device could not be registered with PyTorch: {type(error).__name__}: {error}"
        if isinstance(error, Exception):
            raise DeviceError(_failure) from error
        raise
    _metrics.watch_session(opened.native)
    return opened


def session(backend: str | None = None) -> Session:
    """The process's one session, which is opened on the first call."""
    global _session
    with _lock:
        if _session is None:
            _session = _register(own_device(backend or _configured_backend()))
    if backend is not None and _session.backend not in (backend, own_device(backend)):
        raise UsageError(f"the device is open on {_session.backend!r}, and cannot change to {backend!r}")
    return _session


def device(*, backend: str | None = None) -> torch.device:
    """Registers the lazy device with PyTorch, and returns `torch.device("keel:0")`.

    Args:
        backend: What runs the graphs: "cpu", "cuda[:N]" or "pjrt:<plugin>". The first call decides. By default it is
            the environment's KEEL_DEVICE, or else the CPU.
    """
    return session(backend).device


def is_available() -> bool:
    """Whether `device()` would work. It never raises, and registers nothing."""
    try:
        with _lock:
            if _session is None:
                _check(own_device(_configured_backend()))
    except (Error, OSError, ValueError):
        return False
    return True


def sync(wait: bool = False) -> None:
    """Runs all that is pending on the device, as one graph.

    Args:
        wait: Whether the caller relies on the work being over on return. At present it always is.
    """
    if _session is not None:
        _session.sync()
