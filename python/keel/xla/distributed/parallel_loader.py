"""`torch_xla.distributed.parallel_loader`: batches on the device, with a step between each and the next."""

from collections.abc import Iterator
from typing import Any, Self

import torch

from keel import xla
from keel.xla.core.xla_model import send_cpu_data_to_device


class PerDeviceLoader:
    """One pass over a loader."""

    def __init__(self, loader: Any, device: torch.device, batches_per_execution: int) -> None:
        self._loader = loader
        self._batches = self._move(device, batches_per_execution)

    def _move(self, device: torch.device, batches_per_execution: int) -> Iterator[Any]:
        xla.sync()
        for count, batch in enumerate(self._loader, 1):
            yield send_cpu_data_to_device([batch], device)[0]
            if count % batches_per_execution == 0:
                xla.sync()
        xla.sync()

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    next = __next__


class ParallelLoader:
    """The options about prefetching have no effect: a batch is copied when it is asked for."""

    def __init__(
        self,
        cpu_loader: Any,
        devices: list[torch.device],
        batchdim: int = 0,
        batches_per_execution: int = 1,
        loader_prefetch_size: int = 16,
        device_prefetch_size: int = 8,
        host_to_device_transfer_threads: int = 1,
        input_sharding: object = None,
    ) -> None:
        self._loader, self._batches_per_execution = cpu_loader, batches_per_execution

    def per_device_loader(self, device: torch.device) -> PerDeviceLoader:
        return PerDeviceLoader(self._loader, device, self._batches_per_execution)

    def per_device_samples(self) -> int:
        return len(self._loader)

    def close(self) -> None:
        """There is no thread to stop."""


class MpDeviceLoader:
    """Takes the options of ParallelLoader, and can be iterated over many times."""

    def __init__(self, loader: Any, device: torch.device, batches_per_execution: int = 1, **kwargs: Any) -> None:
        self._loader, self._device = loader, device
        self._parallel = ParallelLoader(loader, [device], batches_per_execution=batches_per_execution, **kwargs)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> PerDeviceLoader:
        return self._parallel.per_device_loader(self._device)
