"""Loading and running models."""

from __future__ import annotations

import io
import json
import os
import pickle
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

from keel import _arrays, _keel
from keel._errors import FileError, UsageError
from keel._signature import Port, Signature

if TYPE_CHECKING:
    from collections.abc import Mapping

    from torch.export import ExportedProgram

# keel_load_flags
_NO_PASSES, _REFERENCE, _NO_WINOGRAD, _POISON, NO_FALLBACK = 1, 2, 4, 8, 16


class _Options(NamedTuple):
    threads: int
    flags: int
    device: str
    memory_limit: int
    plan_cache_limit: int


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


class _Interface:
    """What a model and its runners know about their arguments and results."""

    def __init__(self, native: _keel.Model, description: Mapping[str, Any]) -> None:
        self.signature = Signature(json.loads(native.signature()))
        self.inputs = tuple(map(self._port, description["inputs"]))
        self.outputs = tuple(map(self._port, description["outputs"]))

        # Without these, the extension needs no help before or after a run on ordinary arrays.
        self.is_plain = not any(
            port.is_number or port.is_written or port.dtype == "bfloat16" for port in self.inputs + self.outputs
        )

    @staticmethod
    def _port(fields: dict[str, Any]) -> Port:
        fields["min_shape"], fields["max_shape"] = tuple(fields["min_shape"]), tuple(fields["max_shape"])
        return Port(**fields)


class _Callable:
    def __init__(self, interface: _Interface, run: _arrays.Run) -> None:
        self._interface = interface
        self._run = run
        self._flat_count = interface.signature.flat_count
        self._is_plain = interface.is_plain
        self._build_result = interface.signature.build_result

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the model on forward()'s arguments, and returns its result, which belongs to the caller.

        The result holds torch tensors if any argument does, and NumPy arrays otherwise.
        """
        if kwargs or len(args) != self._flat_count:
            args = tuple(self._interface.signature.flatten(args, kwargs))
        results = self._run(args) if self._is_plain else None
        if results is None:
            results = _arrays.run_adapted(self._run, args, self._interface.inputs, self._interface.outputs)
        return self._build_result(results)


class Runner(_Callable):
    """One caller's working memory, random generator and copy of the model's state. Made by `Model.runner`.

    It can move between threads. A call while another is in progress raises `UsageError`.
    """

    def __init__(self, interface: _Interface, native: _keel.Runner) -> None:
        super().__init__(interface, native.run)
        self._native = native

    def reset(self) -> None:
        """Puts the state back to what the file stores."""
        self._native.reset()

    def seed(self, seed: int) -> None:
        """Makes the random operators of later runs repeatable. The draws differ from PyTorch's."""
        self._native.seed(seed)

    def clone(self) -> Runner:
        """An independent runner with a copy of this one's state and random generator."""
        return Runner(self._interface, self._native.clone())

    def __copy__(self) -> Runner:
        return self.clone()

    def __deepcopy__(self, memo: object) -> Runner:
        return self.clone()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a runner cannot be pickled; pickle its model instead")


class Model(_Callable):
    """A loaded model, made by `load`. It is immutable, and can be called from any number of threads at once."""

    def __init__(self, source: bytes | Path, options: _Options) -> None:
        self._options = options
        if isinstance(source, Path):
            self._source: bytes | _File = _File(source.absolute(), _File.stamp_of(source))
            self._native = _keel.load(os.fsencode(source), True, *options)
        else:
            self._source = source
            self._native = _keel.load(source, False, *options)
        self._description = json.loads(self._native.describe())
        super().__init__(_Interface(self._native, self._description), self._native.run)

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The arrays and numbers among the arguments. Those that the export fixed to a constant are left out."""
        return self._interface.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The arrays and numbers in the result."""
        return self._interface.outputs

    @property
    def has_state(self) -> bool:
        """Whether it writes to its own buffers, as with a KV cache. Such a model runs only through a runner."""
        return bool(self._description["state"])

    @cached_property
    def extra_files(self) -> Mapping[str, bytes]:
        """The files that were passed to torch.export.save as `extra_files`."""
        files = enumerate(self._description["extra_files"])
        return MappingProxyType({file["name"]: self._native.extra_file(index) for index, file in files})

    def runner(self) -> Runner:
        """A new runner, with the state that the file stores."""
        return Runner(self._interface, self._native.runner())

    def __repr__(self) -> str:
        return f"<keel.Model {self._interface.signature} -> ({', '.join(port.name for port in self.outputs)})>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        contents = self._source.read_unchanged() if isinstance(self._source, _File) else self._source
        return Model, (contents, tuple(self._options))


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview | ExportedProgram,
    /,
    *,
    threads: int | None = None,
    device: str = "cpu",
    fallback: bool = True,
    memory_limit: int | None = None,
    plan_cache_limit: int | None = None,
    passes: bool = True,
    winograd: bool = True,
    reference: bool = False,
    poison: bool = False,
) -> Model:
    """Loads a model from the path or the bytes of a .pt2 file, or from what torch.export.export returned.

    Args:
        source: A path is read whole, so the file may change afterwards. Bytes, or a pipe's, are kept for pickling.
        threads: How many threads one run uses. By default, as many as the process has CPUs.
        device: "cpu", "cuda[:N]" or "pjrt:<plugin>".
        fallback: False makes it an error, instead of work for the CPU, when the device cannot run an operator.
        memory_limit: The most bytes that the model and all its runners may hold.
        plan_cache_limit: The most bytes of plans to keep for input shapes seen before. 64 MiB by default.
        passes: False runs the graph as recorded, with no folding or fusion.
        winograd: False keeps no transformed copies of convolution weights: less memory, less speed.
        reference: True uses only the plain reference kernels: slow, for checking answers.
        poison: True fills working memory with NaN before each run, to expose reads of stale data.
    """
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
        device=str(device),
        memory_limit=_count("memory_limit", memory_limit, sys.maxsize),
        plan_cache_limit=_count("plan_cache_limit", plan_cache_limit, sys.maxsize),
    )
    return Model(_path_or_bytes(source), options)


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

    export = sys.modules.get("torch.export")
    if export is None or not isinstance(source, export.ExportedProgram):
        raise TypeError(f"keel.load takes a path, bytes or an ExportedProgram, but got a {type(source).__name__}")
    saved = io.BytesIO()
    export.save(source, saved)
    return saved.getvalue()
