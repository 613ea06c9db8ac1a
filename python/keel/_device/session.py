"""The native session, and the copying of tensors to it and from it."""

from collections.abc import Sequence
from typing import Any, TypeGuard

import torch

from keel import _dtypes, _keel, _metrics
from keel._errors import BadIndexError, DeviceError, UnsupportedError

NAME = "keel"

_C: Any = torch._C
_set_storage = torch.ops.aten.set_.source_Storage_storage_offset


def is_on_device(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == NAME


def is_device(value: object) -> TypeGuard[str | torch.device]:
    return isinstance(value, str | torch.device) and torch.device(value).type == NAME


def dense_only(what: object) -> UnsupportedError:
    return UnsupportedError(
        f"the device holds only dense tensors, and not {what}. Keep them on the CPU. An Embedding or an EmbeddingBag "
        "trains on the device with sparse=False"
    )


def span_bytes(size: Sequence[int], stride: Sequence[int], offset: int, dtype: torch.dtype) -> int:
    """The bytes that a storage needs for a view."""
    if 0 in size:
        return 0
    return (offset + 1 + sum((n - 1) * step for n, step in zip(size, stride, strict=True))) * dtype.itemsize


def point_at(tensor: torch.Tensor, storage: Any, offset: int, size: Sequence[int], stride: Sequence[int]) -> Any:
    """Tensor.set_. The CPU's kernel touches no data, so it serves the device too."""
    return _set_storage._op_dk(_C.DispatchKey.CPU, tensor, storage, offset, size, stride)


def _with_flags_of(model: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """Gives `tensor` the conjugate and negative bits of `model`. A transfer copies only the bytes."""
    tensor = tensor.conj() if model.is_conj() else tensor
    return torch._neg_view(tensor) if model.is_neg() else tensor


def _grow(out: Any, result: torch.Tensor) -> Any:
    """Puts a result in an empty `out=`. If its storage has bytes, other tensors may view them, so it is kept."""
    return out.resize_(result.shape).copy_(result) if out.untyped_storage().nbytes() else out.set_(result)


class Session:
    """Lasts as long as the process, and is safe from any thread."""

    # PyTorch 2.11 has no way to change the size of a storage that it did not allocate.
    can_resize_storages = hasattr(torch.UntypedStorage, "_swap_data_ptr_")

    def __init__(self, backend: str) -> None:
        self.backend = backend
        self._threads = torch.get_num_threads()
        formats = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)

        # The value that the recorder gets for each of torch's memory formats, layouts and devices.
        self._constants: dict[object, int | None] = {f: i for i, f in enumerate(formats)}
        self._constants[torch.strided] = 0
        self.native = _keel.open_device(
            backend,
            self._threads,
            torch.Tensor.__dlpack_c_exchange_api__,
            torch.Tensor,
            {getattr(torch, name): number for name, number in _dtypes.NUMBERS.items()},
            self._constants,
            torch.get_default_dtype,
            _metrics.note_run,
            BadIndexError,
            _grow,
        )

    def take_name(self) -> None:
        """Call this once torch knows the device's name."""
        self.device = torch.device(NAME, 0)
        self._constants |= {self.device: None, torch.device(NAME): None}

    def _follow_thread_count(self) -> None:
        threads = torch.get_num_threads()
        if threads != self._threads:
            self.native.set_threads(threads)
            self._threads = threads

    def sync(self) -> None:
        self._follow_thread_count()
        self.native.sync()

    def check_target(self, device: torch.device | None, layout: torch.layout | None = None) -> None:
        if device is not None and device.type == NAME and device.index:
            raise DeviceError(f"there is no {device}: a process has one Keel device, {self.device}")
        if layout not in (None, torch.strided):
            raise dense_only(layout)

    def storage(self, size: int) -> torch.UntypedStorage:
        """A storage that reads as zeros, and takes no memory until it is written."""
        return self.native.allocate(size).untyped_storage()

    def bytes_of(self, storage: torch.UntypedStorage) -> Any:
        return point_at(self.empty((0,), (1,), torch.uint8), storage, 0, (storage.nbytes(),), (1,))

    def resize(self, storage: Any, size: int) -> Any:
        """Resizes the storage. Where torch cannot, this returns a larger one, and redirects the old one to it."""
        resized, kept = self.native.allocate(size), min(size, storage.nbytes())
        resized[:kept].copy_(self.bytes_of(storage)[:kept])
        if not self.can_resize_storages:
            self.native.redirect(self.bytes_of(storage), resized)
            return resized.untyped_storage()
        # Torch swaps only with a storage that is empty, or of the same size.
        storage._swap_data_ptr_(self.storage(0))
        storage._swap_data_ptr_(resized.untyped_storage())
        return storage

    def next_host_generator(self) -> torch.Generator:
        """Makes a CPU generator for one operator that falls back. It takes and advances the device's random state."""
        seed, draws = self.native.random_state()
        self.native.set_random_state(seed, draws + 1)
        return torch._C.Generator().manual_seed(hash((seed, draws)))

    def empty(self, size: Sequence[int], stride: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        tensor: torch.Tensor = _C._acc.create_empty_tensor((0,), dtype)
        point_at(tensor, self.storage(span_bytes(size, stride, 0, dtype)), 0, size, stride)
        return tensor

    def download(self, tensor: torch.Tensor, cause: str) -> torch.Tensor:
        """Copies a tensor to the CPU. If that forces a sync, `keel.report()` gives `cause` as the reason."""
        self._follow_thread_count()
        host = torch.empty_like(tensor, device="cpu")
        self.native.transfer(host, tensor, cause)
        return _with_flags_of(tensor, host)

    def write(self, target: torch.Tensor, source: torch.Tensor) -> None:
        """Copies from another device, with a cast and a broadcast. Later changes to `source` have no effect."""
        host = _with_flags_of(target, source.to("cpu", target.dtype)).resolve_conj().resolve_neg()
        self.native.transfer(target, host.expand(target.shape), "a copy to the device")

    def upload(self, host: torch.Tensor) -> torch.Tensor:
        if host.is_quantized or host.is_nested:
            raise dense_only("quantised or nested ones")
        self.check_target(None, host.layout)
        tensor = self.empty(host.shape, torch.empty_like(host, device="meta").stride(), host.dtype)
        self.write(tensor, host)
        return tensor
