"""The operators that make, move and resize storages. The recorder never sees these."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from keel._device.session import NAME, Session, is_on_device, point_at, span_bytes

Kernel = Callable[..., Any]


def _is_flagged(tensor: torch.Tensor) -> bool:
    return tensor.is_neg() or tensor.is_conj()


def _is_plain_move(
    tensor: torch.Tensor, dtype: torch.dtype | None = None, memory_format: Any = None, **options: Any
) -> bool:
    """Whether a copy has the tensor's own bytes and strides, as a batch's usually does."""
    return (
        dtype in (None, tensor.dtype)
        and memory_format in (None, torch.preserve_format)
        and options.get("layout") in (None, torch.strided)
        and tensor.is_contiguous()
        and not _is_flagged(tensor)
    )


def _dense_strides(size: Sequence[int], memory_format: torch.memory_format | None) -> tuple[int, ...]:
    return torch.empty(size, device="meta", memory_format=memory_format or torch.contiguous_format).stride()


class MemoryKernels:
    def __init__(self, session: Session, recording: Callable[[Any, Kernel], Kernel]) -> None:
        """`recording(operator, otherwise)` returns a kernel that records calls, or passes them to `otherwise`."""
        aten = torch.ops.aten
        self._session = session
        self._record_copy = recording(aten.copy_.default, self._copy_through_host)
        self._record_cast = recording(aten._to_copy.default, self._allocate_and_copy)
        self._record_clone = recording(aten.clone.default, self._allocate_and_copy)

    def by_name(self) -> dict[str, Kernel]:
        return {
            "empty.memory_format": self._empty,
            "empty_strided": self._empty_strided,
            "resize_": self._resize,
            "set_": lambda tensor: point_at(tensor, self._session.storage(0), 0, (0,), (1,)),
            "set_.source_Storage_storage_offset": self._point_at,
            "copy_": self._copy,
            "_copy_from": lambda source, target, non_blocking=False: self._copy(target, source),
            "_to_copy": self._to_copy,
            "clone": self._clone,
            "_local_scalar_dense": lambda tensor: self._session.download(tensor, "item(), bool() or the like").item(),
            "is_pinned": lambda tensor, device=None: False,
        }

    def _empty(self, size: Sequence[int], *, memory_format: torch.memory_format | None = None, **options: Any) -> Any:
        return self._empty_strided(size, _dense_strides(size, memory_format), **options)

    def _empty_strided(self, size: Sequence[int], stride: Sequence[int], **options: Any) -> torch.Tensor:
        self._session.check_target(options.get("device"), options.get("layout"))
        return self._session.empty(size, stride, options.get("dtype") or torch.get_default_dtype())

    def _resize(self, tensor: Any, size: Sequence[int], *, memory_format: torch.memory_format | None = None) -> Any:
        if tuple(size) == tensor.shape and memory_format is None:
            return tensor
        offset = tensor.storage_offset()
        return self._point_at(tensor, tensor.untyped_storage(), offset, size, _dense_strides(size, memory_format))

    def _point_at(self, tensor: Any, storage: Any, offset: int, size: Sequence[int], stride: Sequence[int] = ()) -> Any:
        """Grows the storage if the view needs that."""
        stride = stride or _dense_strides(size, None)
        needed = span_bytes(size, stride, offset, tensor.dtype) if len(size) == len(stride) else 0
        if needed > storage.nbytes() and storage.device.type == NAME:
            storage = self._session.resize(storage, needed)
        return point_at(tensor, storage, offset, size, stride)

    def _copy(self, target: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> Any:
        if is_on_device(target) and is_on_device(source) and not _is_flagged(target) and not _is_flagged(source):
            return self._record_copy(target, source)
        return self._copy_through_host(target, source)

    def _copy_through_host(self, target: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
        if is_on_device(source):
            source = self._session.download(source, "a copy to the CPU")
        if is_on_device(target):
            self._session.write(target, source)
        else:
            target.copy_(source)
        return target

    def _to_copy(self, tensor: torch.Tensor, *, non_blocking: bool = False, **options: Any) -> Any:
        if tensor.is_cpu and _is_plain_move(tensor, **options):
            self._session.check_target(options["device"])
            moved = self._session.native.upload(tensor)
            if moved is not None:
                return moved
        stays = is_on_device(tensor) and (options.get("device") or tensor.device).type == NAME
        return (self._record_cast if stays and not _is_flagged(tensor) else self._allocate_and_copy)(tensor, **options)

    def _clone(self, tensor: torch.Tensor, **options: Any) -> Any:
        return (self._allocate_and_copy if _is_flagged(tensor) else self._record_clone)(tensor, **options)

    def _allocate_and_copy(self, tensor: torch.Tensor, **options: Any) -> Any:
        options.pop("pin_memory", None)
        self._session.check_target(options.get("device"), tensor.layout)
        return self._copy(torch.empty_like(tensor, **options), tensor)
