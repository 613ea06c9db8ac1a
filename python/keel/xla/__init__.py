"""PyTorch/XLA's names, for the lazy device. A script moves over with `import keel.xla as torch_xla`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from keel import _launch, _lazy, _metrics
from keel._errors import DeviceError

__all__ = ["compile", "device", "device_count", "devices", "launch", "manual_seed", "real_devices", "step", "sync"]

_step_closures: list[Callable[[], object]] = []


def device(index: int | None = None) -> torch.device:
    """The lazy device. Each process has one."""
    if index:
        raise DeviceError(f"there is no device {index}: a process has one Keel device")
    return _lazy.device()


def devices() -> list[torch.device]:
    return [device()]


def device_count() -> int:
    return len(devices())


def real_devices() -> list[str]:
    """What runs the graphs, such as ["CPU:0"]."""
    kind, *options = _lazy.session().backend.split(":")
    if kind == "pjrt" and options and options[0].isalpha():
        kind, *options = options
    return [f"{kind.upper()}:{options[0] if options and options[0].isdigit() else 0}"]


def sync(wait: bool = False, reset_scope: bool = True) -> None:
    """Ends a step: runs all that is pending, and then the step's closures."""
    _lazy.sync(wait)
    _metrics.count("steps")
    closures = _step_closures.copy()
    _step_closures.clear()
    for closure in closures:
        closure()


@contextlib.contextmanager
def step() -> Iterator[None]:
    """Makes a block, or the function that it decorates, a graph of its own."""
    _lazy.sync()
    try:
        yield
    finally:
        sync()


def compile(
    f: Callable[..., Any] | None = None,
    full_graph: bool | None = False,
    name: str | None = None,
    max_different_graphs: int | None = None,
    custom_compile_options: object = None,
) -> Any:
    """As `step`. It is not torch.compile, and its other arguments, which tune or debug XLA, have no effect."""
    return step() if f is None else step()(f)


def manual_seed(seed: int, device: object = None) -> None:
    """Seeds the device's generator, and not the CPU's."""
    _lazy.session().native.set_random_state(seed % 2**64, 0)


def launch(
    fn: Callable[..., object], args: Sequence[Any] = (), start_method: str = "spawn", debug_single_process: bool = False
) -> None:
    """Calls `fn(index, *args)` once for each device: in this process, or under torchrun in each of its processes.

    `keel.launch` starts a chosen number of processes.
    """
    if _launch.is_under_launcher():
        _launch.launch(fn, args)
    else:
        fn(0, *args)


from keel.xla import core, debug, distributed, runtime, utils  # noqa: E402, F401
