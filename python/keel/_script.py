"""Calling the methods of a TorchScript file. The extension reads plain values by itself; the rest is adapted here."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from keel import _arrays, _dlpack
from keel._errors import InputError
from keel._signature import Fields, Port, named_tuple

if TYPE_CHECKING:
    from keel import _keel

_MAX_NESTING = 200  # SCRIPT_MAX_NESTING
_UNREADABLE = "has more than 16 dimensions, or is a tensor without data of its own"


def finish(class_name: str | None, keys: Any, value: Any) -> object:
    """Builds the results that the extension cannot: objects, named tuples and bfloat16 arrays. See _keel.pyi."""
    if class_name is not None:
        return Fields(value) if isinstance(value, dict) else named_tuple(class_name, keys)(value)
    if not keys:
        return _arrays.widen_bfloat16(value)
    torch = sys.modules["torch"]
    return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)


class _Adapter:
    """Turns a call's values into the plain ones that the extension reads."""

    def __init__(self) -> None:
        self.tensors: dict[str, list[tuple[Any, Any]]] = {}
        """For each argument's name, its arrays as pairs of the caller's value and the adapted one."""
        self.gpu: Any = None

    def adapt(self, value: Any, name: str, depth: int = 0) -> object:
        if depth == _MAX_NESTING:
            raise InputError(f"{name!r} nests too deep, or holds itself")
        if isinstance(value, np.generic | Enum):
            return self.adapt(value.value if isinstance(value, Enum) else value.item(), name, depth + 1)
        if isinstance(value, Integral) and not -(2**63) <= int(value) < 2**63:
            raise InputError(f"{name!r} must be within the range of int64, but is {value}")
        if value is None or value is ... or isinstance(value, int | float | complex | str | bytes):
            return value
        if isinstance(value, Mapping):
            return {self.adapt(key, name, depth + 1): self.adapt(x, name, depth + 1) for key, x in value.items()}
        if isinstance(value, tuple | list):
            items = [self.adapt(item, name, depth + 1) for item in value]
            return tuple(items) if isinstance(value, tuple) else items
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.device):
            return str(value)
        if torch and isinstance(value, torch.dtype):
            return torch.ops.prim.dtype(torch.empty(0, dtype=value))
        return self._adapt_array(value, name)

    def _adapt_array(self, value: Any, name: str) -> object:
        if not hasattr(value, "__array__") and not hasattr(value, "__dlpack__") and not isinstance(value, memoryview):
            raise InputError(f"{name!r} holds a {type(value).__name__}, which a script cannot take")
        sizes = dict.fromkeys(("min_shape", "max_shape", "symbolic_shape"), ())
        port = Port(name=name, dtype="a dtype that Keel has", is_written=False, is_number=False, **sizes)  # type: ignore[arg-type]
        adapted = _arrays.adapt(value, port)
        self.tensors.setdefault(name, []).append((value, adapted))
        if _arrays.is_tensor(value) and value.is_cuda:
            self.gpu = value.device
        return _arrays.share(adapted)


def _is_changed_copy(value: Any, passed: Any) -> bool:
    """Whether the script wrote to our copy of a value. The analysis of its code at load can miss such a write."""
    if passed is value or isinstance(passed, _dlpack.Borrowed):
        return False
    if _arrays.is_tensor(value):
        return not passed.isclose(value, rtol=0, atol=0, equal_nan=True).all()
    is_copy = passed.flags.writeable and not np.may_share_memory(value, passed)
    return bool(is_copy and passed.tobytes() != value.astype(passed.dtype).tobytes())


def _moved(result: Any, gpu: Any) -> Any:
    if isinstance(result, dict):
        return type(result)((key, _moved(item, gpu)) for key, item in result.items())
    if isinstance(result, tuple | list):
        items = [_moved(item, gpu) for item in result]
        return getattr(result, "_make", type(result))(items)
    return result.to(gpu) if _arrays.is_tensor(result) else result


class Signature:
    """A method's parameters, as the file declares them. Immutable, and safe from any thread."""

    def __init__(self, parameters: Sequence[tuple[str, str, str | None, bool]], result_type: str) -> None:
        self._parameters, self.result_type = parameters, result_type
        self._names = [name for name, *_ in parameters]
        self._written = [name for name, _, _, is_written in parameters if is_written]

    def flatten(self, args: Sequence[object], kwargs: Mapping[str, object]) -> list[object]:
        """The arguments in order, with `...` for each that is left to its default."""
        if len(args) > len(self._names):
            raise InputError(f"the model takes {self}, but got {len(args)} positional arguments")
        rest = self._names[len(args) :]
        for name in kwargs.keys() - rest:
            raise InputError(f"the model takes {self}, but got {name!r}{' twice' if name in self._names else ''}")
        return [*args, *(kwargs.get(name, ...) for name in rest)]

    def call(self, run: Callable[..., Any], args: tuple[object, ...], kwargs: Mapping[str, object]) -> Any:
        if kwargs or len(args) > len(self._names):
            args = tuple(self.flatten(args, kwargs))
        result = NotImplemented if self._written else run(args, finish)
        return self._call_adapted(run, args) if result is NotImplemented else result

    def _call_adapted(self, run: Callable[..., Any], args: Sequence[object]) -> Any:
        adapter = _Adapter()
        result = run(tuple(map(adapter.adapt, args, self._names)), finish)
        if result is NotImplemented:
            raise InputError(f"an argument {_UNREADABLE}")
        for name, tensors in adapter.tensors.items():
            for value, passed in tensors:
                if name in self._written or _is_changed_copy(value, passed):
                    _arrays.finish_write(value, passed)
        return _moved(result, adapter.gpu) if adapter.gpu else result

    def __str__(self) -> str:
        parts = (f"{name}: {kind}{f' = {default}' if default else ''}" for name, kind, default, _ in self._parameters)
        return f"({', '.join(parts)})"


def assign(runner: _keel.Runner, values: Mapping[str, Any]) -> None:
    """Assigns attributes by their dotted names, all or none."""
    for name in values:
        if not isinstance(name, str) or "\0" in name:
            raise InputError(f"the model has no attribute named {name!r}")
    adapter = _Adapter()
    if runner.set_attributes({name: adapter.adapt(value, name) for name, value in values.items()}) is NotImplemented:
        raise InputError(f"a value {_UNREADABLE}")
