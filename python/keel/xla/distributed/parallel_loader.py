"""`torch_xla.distributed.parallel_loader`: batches on the device, with a step between each and the next."""

from collections.abc import Iterator
from typing import Any

import torch

from keel import xla
from keel.xla.core.xla_model import send_cpu_data_to_device


class MpDeviceLoader:
    """Options about prefetching are accepted, and have no effect: a batch is copied when it is asked for."""

    def __init__(self, loader: Any, device: torch.device, batches_per_execution: int = 1, **prefetching: Any) -> None:
        self._loader, self._device, self._batches_per_execution = loader, device, batches_per_execution

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        xla.sync()
        for count, batch in enumerate(self._loader, 1):
            yield send_cpu_data_to_device(batch, self._device)
            if count % self._batches_per_execution == 0:
                xla.sync()
        xla.sync()


class ParallelLoader:
    def __init__(
        self,
        loader: Any,
        devices: list[torch.device],
        batchdim: int = 0,
        batches_per_execution: int = 1,
        **prefetching: Any,
    ) -> None:
        self._loader, self._batches_per_execution = loader, batches_per_execution

    def per_device_loader(self, device: torch.device) -> MpDeviceLoader:
        return MpDeviceLoader(self._loader, device, self._batches_per_execution)

    def close(self) -> None:
        """There is no thread to stop."""
