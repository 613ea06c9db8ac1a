"""`torch_xla.core.xla_model`, usually imported as `xm`."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from keel import _lazy, xla
from keel._device.session import is_on_device
from keel.xla import runtime
from keel.xla.core._collectives import (
    REDUCE_AND as REDUCE_AND,
    REDUCE_MAX as REDUCE_MAX,
    REDUCE_MIN as REDUCE_MIN,
    REDUCE_MUL as REDUCE_MUL,
    REDUCE_OR as REDUCE_OR,
    REDUCE_SUM as REDUCE_SUM,
    Groups,
    all_gather as all_gather,
    all_reduce as all_reduce,
    all_to_all as all_to_all,
    broadcast_master_param as broadcast_master_param,
    collective_broadcast as collective_broadcast,
    collective_permute as collective_permute,
    mesh_reduce as mesh_reduce,
    reduce_gradients as reduce_gradients,
    reduce_scatter as reduce_scatter,
    rendezvous as rendezvous,
)
from keel.xla.core._moving import moved, on_cpu

is_xla_tensor = is_on_device
mark_step = xla.sync
get_ordinal, get_local_ordinal, xrt_world_size = runtime.global_ordinal, runtime.local_ordinal, runtime.world_size


def xla_device(n: int | None = None, devkind: str | None = None) -> torch.device:
    return xla.device(n)


def get_xla_supported_devices(devkind: str | None = None, max_devices: int | None = None) -> list[str]:
    return [str(device) for device in xla.devices() if devkind in (None, runtime.device_type())][:max_devices]


def xla_real_devices(devices: Sequence[object] | None = None) -> list[str]:
    return xla.real_devices() * len(devices or xla.devices())


def xla_device_hw(device: object) -> str:
    return runtime.device_type()


def xla_device_kind(device: object = None) -> str:
    return _lazy.session().backend


def get_memory_info(device: object = None) -> dict[str, int]:
    """The figures describe the host's memory."""
    module = torch.get_device_module(xla.device())
    used, peak, limit = module.memory_allocated(), module.max_memory_allocated(), module.mem_get_info()[1]
    return {"bytes_used": used, "bytes_limit": limit, "peak_bytes_used": peak}


def wait_device_ops(devices: Sequence[object] = ()) -> None:
    """There is never anything to wait for: a sync returns when its work is over."""


def unlazy(tensors: Sequence[torch.Tensor]) -> None:
    _lazy.sync()


def add_step_closure(closure: Callable[..., object], args: Sequence[Any] = (), run_async: bool = False) -> None:
    """Has `closure(*args)` called after the step, when reading its tensors needs no sync of its own."""
    xla._step_closures.append(partial(closure, *args))


def optimizer_step(
    optimizer: torch.optim.Optimizer,
    barrier: bool = False,
    optimizer_args: Mapping[str, Any] | None = None,
    groups: Groups = None,
    pin_layout: bool = True,
) -> Any:
    """Averages the gradients over the processes, and steps. `barrier` ends the step too."""
    reduce_gradients(optimizer, groups)
    loss = optimizer.step(**(optimizer_args or {}))
    if barrier:
        mark_step()
    return loss


def is_master_ordinal(local: bool = True) -> bool:
    return (runtime.local_ordinal() if local else runtime.global_ordinal()) == 0


def master_print(*args: object, fd: Any = None, local: bool = False, flush: bool = False) -> None:
    if is_master_ordinal(local):
        print(*args, file=fd, flush=flush)


def send_cpu_data_to_device(datas: Any, device: torch.device | str, input_sharding: object = None) -> Any:
    """A copy of nested containers, with their tensors on the device. A lone tensor gives a list of one."""
    return moved([datas] if isinstance(datas, torch.Tensor) else datas, device)


def save(data: Any, file_or_path: Any, master_only: bool = True, global_master: bool = False) -> None:
    """As torch.save, with the tensors moved to the CPU, so that the file loads anywhere."""
    if not master_only or is_master_ordinal(local=not global_master):
        torch.save(on_cpu(data), file_or_path)


def do_on_ordinals(target: Callable[..., Any], data: Sequence[Any] = (), ordinals: Collection[int] = (0,)) -> Any:
    """Calls `target(*data)` on the CPU in some of the processes, while the others wait and get None."""
    result = target(*on_cpu(data)) if runtime.global_ordinal() in ordinals else None
    rendezvous("do_on_ordinals")
    return result


def get_rng_state(device: object = None) -> int:
    """The generator's whole state. Before any draw it is the seed."""
    seed, draws = _lazy.session().native.random_state()
    return draws << 64 | seed


def set_rng_state(seed: int, device: object = None) -> None:
    _lazy.session().native.set_random_state(seed % 2**64, max(seed, 0) >> 64)


@contextlib.contextmanager
def fork_rng(device: object = None, enabled: bool = True) -> Iterator[None]:
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)


class RateTracker:
    """Counts samples per second."""

    def __init__(self, smooth_factor: float | None = None) -> None:
        self._memory = 0.4 if smooth_factor is None else smooth_factor
        self._start = self._last_reading = time.perf_counter()
        self._total = self._unread = 0.0
        self._rate: float | None = None

    def add(self, count: float) -> None:
        self._total += count
        self._unread += count

    def rate(self) -> float:
        """The recent rate, smoothed over the calls of this method."""
        now = time.perf_counter()
        if self._unread and now > self._last_reading:
            latest = self._unread / (now - self._last_reading)
            self._rate = latest if self._rate is None else latest + self._memory * (self._rate - latest)
            self._last_reading, self._unread = now, 0
        return self._rate or 0.0

    def global_rate(self) -> float:
        elapsed = time.perf_counter() - self._start
        return self._total / elapsed if elapsed > 0 else 0.0
