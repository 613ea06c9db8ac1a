"""`torch_xla.distributed.xla_multiprocessing`."""

from collections.abc import Callable, Sequence
from typing import Any

from keel import _launch, xla


def spawn(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int | None = None,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Calls `fn(index, *args)` in `nprocs` processes, and waits. By default there is one for each device.

    As in PyTorch/XLA, `join` and `daemon` have no effect.
    """
    if nprocs in (None, 1):
        xla.launch(fn, args)
    else:
        _launch.launch(fn, args, nprocs, start_method=start_method)
