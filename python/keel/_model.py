"""Loading and running models."""

from __future__ import annotations

import io
import os
import pickle
import sys
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

from keel import _dtypes, _keel, _method
from keel._errors import FileError, UnsupportedError, UsageError
from keel._operators import Functions, Libraries, Supplied
from keel._placement import own_device
from keel._runner import Runner
from keel._signature import Port

if TYPE_CHECKING:
    from collections.abc import Mapping

    from torch.export import ExportedProgram
    from torch.jit import ScriptModule

# keel_load_flags
_NO_PASSES, _REFERENCE, _NO_WINOGRAD, _POISON, NO_FALLBACK = 1, 2, 4, 8, 16

# keel_quantization
_QUANTIZATIONS = {None: 0, "int8": 8, "int4": 4}


class _Options(NamedTuple):
    threads: int
    flags: int
    device: str
    memory_limit: int
    plan_cache_limit: int
    default_dtype: int = 0
    cache: bytes = b""
    quantize: int = 0


@dataclass(frozen=True)
class _File:
    """Where a model came from, so that pickling needs no second copy of the weights in memory."""

    path: Path
    stamp: tuple[int, int, int] | None

    @staticmethod
    def stamp_of(path: Path) -> tuple[int, int, int] | None:
        try:
            status = path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def read_unchanged(self) -> bytes:
        contents = self.path.read_bytes() if self.stamp_of(self.path) else None
        if contents is None or self.stamp_of(self.path) != self.stamp:
            raise pickle.PicklingError(f"{self.path} has changed since this model was loaded from it")
        return contents


class _Origin(NamedTuple):
    """All that a model is made from. It is pickled as that model."""

    source: bytes | _File
    options: _Options
    timeout: float
    supplied: Supplied

    def __reduce__(self) -> tuple[object, ...]:
        contents = self.source.read_unchanged() if isinstance(self.source, _File) else self.source
        return Model, (contents, tuple(self.options), self.timeout, self.supplied)


class Model(_method.Callable):
    """A loaded model, made by `load`. It is immutable, and can be called from any number of threads at once."""

    def __init__(
        self, source: bytes | Path, options: _Options, timeout: float = 0, supplied: Supplied | None = None
    ) -> None:
        options, supplied = _Options(*options), supplied or Supplied()  # a pickle holds a plain tuple
        _open_device = _keel.check_device(options.device)  # unlike the load, this can be interrupted
        if isinstance(source, Path):
            self._origin = _Origin(_File(source.absolute(), _File.stamp_of(source)), options, timeout, supplied)
            self._native = _keel.load(os.fsencode(source), True, *options, **supplied._asdict())
        else:
            self._origin = _Origin(source, options, timeout, supplied)
            self._native = _keel.load(source, False, *options, **supplied._asdict())
        if problem := self._native.cache_problem():
            warnings.warn(f"the cache is not used: {problem.decode(errors='replace')}", RuntimeWarning, stacklevel=3)
        interfaces = [
            _method.Interface(index, each, timeout, supplied) for index, each in enumerate(self._native.methods())
        ]
        super().__init__(self._native, interfaces, _method.default_of(interfaces))
        self._state_ports = {fields["name"]: Port(**fields) for fields in self._native.state()}

    @cached_property
    def methods(self) -> Mapping[str, _method.Method]:
        """The programs in the file, by name. Calling the model itself calls "forward"."""
        return _method.bind(self._native, self._interfaces, self._origin)

    @property
    def has_state(self) -> bool:
        """Whether it writes to its own buffers, as with a KV cache. A method that uses them needs a runner."""
        return bool(self._state_ports)

    @property
    def state_ports(self) -> tuple[Port, ...]:
        """The name, dtype and shape of each tensor in a runner's `state()`."""
        return tuple(self._state_ports.values())

    @cached_property
    def extra_files(self) -> Mapping[str, bytes]:
        """The files that were saved with the model as `extra_files`."""
        return MappingProxyType(dict(self._native.extra_files()))

    def runner(self) -> Runner:
        """A new runner, with the state that the file stores."""
        return Runner(self._native.runner(), self._interfaces, self._state_ports)

    def __repr__(self) -> str:
        if len(self._interfaces) == 1:
            return f"<keel.Model {self._interface}>"
        return f"<keel.Model {'; '.join(f'{each.name}{each}' for each in self._interfaces)}>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return self._origin.__reduce__()


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview | ExportedProgram | ScriptModule,
    /,
    *,
    threads: int | None = None,
    device: str = "cpu",
    fallback: bool = True,
    timeout: float | None = None,
    memory_limit: int | None = None,
    plan_cache_limit: int | None = None,
    cache: str | os.PathLike[str] | None = None,
    quantize: Literal["int8", "int4"] | None = None,
    operators: Functions | None = None,
    libraries: Libraries | None = None,
    passes: bool = True,
    winograd: bool = True,
    reference: bool = False,
    poison: bool = False,
) -> Model:
    """Loads the path or the bytes of a .pt2 or TorchScript file, or what torch.export or torch.jit returned.

    Args:
        source: A path is read whole, so the file may change afterwards. Bytes, or a pipe's, are kept for pickling.
        threads: How many threads one run uses. By default, as many as the process has CPUs.
        device: "cpu", "cuda[:N]" or "pjrt:<plugin>".
        fallback: False makes it an error, instead of work for the CPU, when the device cannot run an operator.
        timeout: The seconds that each call may take. Past them it raises `CancelledError`, and has changed nothing.
        memory_limit: The most bytes that the model and all its runners may hold.
        plan_cache_limit: The most bytes of plans to keep for input shapes seen before. 64 MiB by default.
        cache: A folder for the packed weights, which later loads map and share. It may be deleted at any time.
        quantize: Turns the weights of linear layers and embeddings into integers: faster, smaller and less exact.
        operators: A function for each operator that Keel lacks, by its name, such as "acme::softclip", or its schema.
            It takes the schema's arguments, with tensors as NumPy arrays.
        libraries: The paths of shared libraries with more operators, written against keel.h.
        passes: False runs the graph as recorded, with no folding or fusion.
        winograd: False keeps no transformed copies of convolution weights: less memory, less speed.
        reference: True uses only the plain reference kernels: slow, for checking answers.
        poison: True fills working memory with NaN before each run, to expose reads of stale data.
    """
    if timeout is not None and not timeout > 0:
        raise UsageError(f"timeout must be a positive number of seconds or None, but is {timeout}")
    if not isinstance(quantize, str | None) or quantize not in _QUANTIZATIONS:
        raise UsageError(f'quantize must be "int8", "int4" or None, but is {quantize!r}')
    if quantize and str(device).partition(":")[0] != "cpu":
        raise UnsupportedError(f"quantize works only on the CPU, but the device is {str(device)!r}")
    chosen = {
        _NO_PASSES: not passes,
        _NO_WINOGRAD: not winograd,
        _REFERENCE: reference,
        _POISON: poison,
        NO_FALLBACK: not fallback,
    }
    options = _Options(
        threads=_count("threads", threads, 2**31 - 1),
        flags=sum(flag for flag, is_set in chosen.items() if is_set),
        device=own_device(str(device)),
        memory_limit=_count("memory_limit", memory_limit, sys.maxsize),
        plan_cache_limit=_count("plan_cache_limit", plan_cache_limit, sys.maxsize),
        default_dtype=_dtypes.torch_default(),
        cache=_cache_folder(cache),
        quantize=_QUANTIZATIONS[quantize],
    )
    supplied = Supplied.of(operators, libraries)
    export = sys.modules.get("torch.export")
    if export is not None and isinstance(source, export.ExportedProgram):
        return _load_program(source, options, float(timeout or 0), supplied)
    jit = sys.modules.get("torch.jit")
    if jit is not None and isinstance(source, jit.ScriptModule):
        source = source.save_to_buffer()
    return Model(_path_or_bytes(source), options, float(timeout or 0), supplied)


def _load_program(program: ExportedProgram, options: _Options, timeout: float, supplied: Supplied) -> Model:
    from keel._exporting import serialize

    saved = io.BytesIO()
    try:
        serialize.save(program, saved)
    except Exception as failure:  # PyTorch's serialiser raises all kinds.
        raise UnsupportedError(f"PyTorch could not save the exported program: {failure}") from failure
    model = Model(saved.getvalue(), options, timeout, supplied)
    serialize.require_shared_state([program], model.state_ports)
    return model


def backends() -> list[str]:
    """The names of the devices that are installed here. It looks for PJRT plugins, but loads none."""
    return _keel.backends()


# The plugins and NVIDIA's libraries come in wheels.
for _folder in filter(os.path.isabs, sys.path):
    _keel.add_package_folder(os.fsencode(_folder))


def _count(name: str, value: int | None, most: int) -> int:
    """An option as C takes it, where 0 is the default."""
    if value is None:
        return 0
    if not 0 <= value <= most:
        raise UsageError(f"{name} must be a positive number or None, but is {value}")
    return value


def _cache_folder(folder: str | os.PathLike[str] | None) -> bytes:
    """Absolute, so that it names the same folder to a process that unpickles the model."""
    if folder is None:
        return b""
    path = os.fsdecode(folder)
    if not path or "\0" in path:
        raise UsageError(f"cache must be the path of a folder or None, but is {path!r}")
    return os.fsencode(Path(path).absolute())


def _pipe_contents(path: str) -> bytes:
    """A pipe can be read only once, so its bytes are kept for pickling. Ctrl-C ends the wait for them."""
    try:
        return Path(path).read_bytes()
    except OSError as failure:
        raise FileError(f"cannot read {path!r}: {failure.strerror}") from failure


def _path_or_bytes(source: object) -> Path | bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, str | os.PathLike):
        path = os.fsdecode(source)
        if "\0" in path:
            raise FileError(f"the path {path!r} holds a NUL character")
        return _pipe_contents(path) if os.path.exists(path) and Path(path).is_fifo() else Path(path)
    kind = type(source).__name__
    raise TypeError(f"keel.load takes a path, bytes, an ExportedProgram or a ScriptModule, but got a {kind}")
