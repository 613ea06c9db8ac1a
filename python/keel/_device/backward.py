"""Keeps autograd safe around a device that is written in Python."""

import ctypes
import itertools
import platform
import sys
import threading
from functools import partial
from typing import Any

import torch

from keel import _keel
from keel._device.session import Session

_C: Any = torch._C

# By thread: the exception that was on its way out of a backward when torch asked the guard a question.
_interrupted: dict[int, BaseException] = {}


def make_guard(session: Session) -> Any:
    """Torch asks the guard from destructors, which abort if it raises. So the answer comes from C."""
    method = itertools.repeat(_C._autograd.DeviceType.PrivateUse1).__next__

    # Looking up any other kind of attribute would drop an exception that is pending.
    lookup = property(partial(session.native.answer_safely, method, _interrupted))
    return type("Guard", (_C._acc.DeviceGuard,), {"type_": lookup})()


def shield_guard_from_signals() -> None:
    """Is due once the guard is registered. Outside the tested builds, Ctrl-C in a backward can still abort."""
    if (sys.platform, platform.machine(), torch.__version__.split(".")[:2]) == ("linux", "x86_64", ["2", "13"]):
        registry = ctypes.c_void_p.in_dll(ctypes.CDLL("libc10.so"), "_ZN3c104impl26device_guard_impl_registryE")
        _keel.detach_guard(ctypes.addressof(registry))


class _Engine:
    """Runs each backward on the calling thread. A thread for the device would keep a forked child from running any."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        try:
            with torch.autograd.set_multithreading_enabled(False):
                return self._engine.run_backward(*args, **kwargs)
        except SystemError:
            original = _interrupted.pop(threading.get_ident(), None)
            if original is None:
                raise
        raise original


def prepare_engine() -> None:
    """Is due before the device is registered: the engine counts the devices at its first backward, and never again."""
    with torch.inference_mode(False), torch.enable_grad():
        torch.autograd.backward(torch.ones((), device="cpu", requires_grad=True) * 1)
    variable: Any = torch.autograd.Variable
    variable._execution_engine = _Engine(variable._execution_engine)
