"""Takes arrays from any library that supports DLPack, and hands results on a GPU back to it."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator
from typing import Any

from keel import _keel

CUDA = 2
DEFAULT_STREAM = 1  # as DLPack numbers it
_RELAXED_CAPTURE = 2


class Borrowed:
    """Another library's array, as the extension reads it."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.device: tuple[int, int] = array.__dlpack_device__()
        stream = {"stream": DEFAULT_STREAM} if self.device[0] == CUDA else {}
        try:
            self.capsule = array.__dlpack__(**stream, max_version=(1, 0))
        except TypeError:
            self.capsule = array.__dlpack__(**stream)

    @property
    def says_if_writable(self) -> bool:
        """Whether the capsule has a read-only flag. Older DLPack has none, and some libraries' arrays are immutable."""
        return "dltensor_versioned" in repr(self.capsule)


class DeviceArray:
    """A result in a GPU's memory. Any library's `from_dlpack` takes it with no copy, and so does a model."""

    def __init__(self, memory: object, shape: tuple[int, ...], dtype: str, gpu: int) -> None:
        self._memory, self._gpu = memory, gpu
        self.shape, self.dtype = shape, dtype

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on GPU {self._gpu}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self._gpu

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """The run that made it has ended, so it is ready on any stream."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a result on a GPU can be shared where it is, but not copied")
        return _keel.lend_device_memory(self._memory, max_version is not None and max_version[0] >= 1)


def like(example: Any, result: DeviceArray) -> Any:
    """The result as an array of the example's library, if that has a `from_dlpack`."""
    if hasattr(example, "__array_namespace__"):
        library = example.__array_namespace__()
    else:
        library = sys.modules.get(type(example).__module__.partition(".")[0])
    return library.from_dlpack(result) if hasattr(library, "from_dlpack") else result


@functools.cache
def _exchange_capture_mode() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuThreadExchangeStreamCaptureMode


@contextlib.contextmanager
def beside_captures() -> Iterator[None]:
    """Lets this thread allocate on a GPU while another captures a CUDA graph. Otherwise both would fail."""
    mode = ctypes.byref(ctypes.c_int(_RELAXED_CAPTURE))
    _exchange_capture_mode()(mode)
    try:
        yield
    finally:
        _exchange_capture_mode()(mode)
