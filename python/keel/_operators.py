"""The user's own operators: what a load is given, and the arrays that a Python function takes and gives."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keel import _arrays, _keel, _numpy_dtypes
from keel._errors import UsageError

Functions = Mapping[str, Callable[..., Any]]
Libraries = Iterable[str | os.PathLike[str]]

_BFLOAT16 = _numpy_dtypes.BFLOAT16
_DTYPES = {number: _numpy_dtypes.named(name) for number, name, _ in _keel.dtypes()}
_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()}


class Operator(NamedTuple):
    """Wraps a user's function. The extension passes a tensor as (dtype, shape, contents), and a dtype as (dtype,).

    NumPy has no bfloat16, so the function sees float32 in its place.
    """

    function: Callable[..., Any]

    def __call__(self, values: list[Any], keywords: list[str | None], expected: bytearray) -> list[tuple[int, Any]]:
        widened: dict[int, tuple[NDArray[Any], NDArray[Any]]] = {}
        given = list(zip(keywords, _unpack(values, widened), strict=True))
        result = self.function(
            *(value for keyword, value in given if keyword is None),
            **{keyword: value for keyword, value in given if keyword is not None},
        )
        for narrow, wide in widened.values():
            narrow[...] = _to_bfloat16(wide)
        dtypes = dict(enumerate(expected))
        return [_pack(output, dtypes.get(index)) for index, output in enumerate(_flatten(result))]


def _unpack(value: Any, widened: dict[int, tuple[NDArray[Any], NDArray[Any]]]) -> Any:
    if isinstance(value, list):
        return [_unpack(item, widened) for item in value]
    if not isinstance(value, tuple):
        return value
    dtype = _DTYPES[value[0]]
    if len(value) == 1:
        return np.dtype(np.float32) if dtype == _BFLOAT16 else dtype
    _, shape, contents = value
    array = np.frombuffer(contents, dtype).reshape(shape)
    if dtype != _BFLOAT16:
        return array
    wide = _arrays.widen_bfloat16(array)
    wide.flags.writeable = array.flags.writeable
    return widened.setdefault(id(contents), (array, wide))[1] if array.flags.writeable else wide


def _to_bfloat16(array: NDArray[np.float32]) -> NDArray[Any]:
    """Rounds to the nearest, and ties to even."""
    bits = np.where(np.isnan(array), np.float32("nan"), array).reshape(-1).view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return rounded.astype(np.uint16).reshape(array.shape).view(_BFLOAT16)


def _flatten(result: Any) -> Iterator[Any]:
    if isinstance(result, tuple | list):
        for item in result:
            yield from _flatten(item)
    elif result is not None:
        yield result


def _pack(output: Any, expected: int | None) -> tuple[int, NDArray[Any]]:
    if _arrays.is_tensor(output):
        torch = sys.modules["torch"]
        is_half = output.dtype == torch.bfloat16
        array = output.view(torch.uint16).numpy(force=True).view(_BFLOAT16) if is_half else output.numpy(force=True)
    else:
        array = np.asarray(output)
    if array.dtype.type.__name__ == "bfloat16":
        array = array.view(_BFLOAT16)
    if array.dtype == np.float32 and expected == _NUMBERS[_BFLOAT16]:
        array = _to_bfloat16(array)
    dtype = array.dtype.newbyteorder("=")
    if dtype not in _NUMBERS:
        raise TypeError(f"an output must be an array of numbers, but is a {type(output).__name__} of {array.dtype}")
    return _NUMBERS[dtype], np.asarray(array, dtype, order="C")


def schema_in_torch(name: str) -> str | None:
    """The schema with which this process has registered the operator in PyTorch, if it has."""
    torch = sys.modules.get("torch")
    if torch is None:
        return None
    namespace, _, rest = name.replace("::", ".").partition(".")
    base, _, overload = rest.partition(".")
    try:
        return str(torch._C._get_schema(f"{namespace}::{base}", "" if overload == "default" else overload))
    except RuntimeError:
        return None


class Supplied(NamedTuple):
    """The operators given to one load.

    The extension only borrows the functions, so every object that can run the model must keep this alive.
    """

    operators: tuple[tuple[str, Operator], ...] = ()
    libraries: tuple[bytes, ...] = ()

    @classmethod
    def of(cls, functions: Functions | None, libraries: Libraries | None) -> "Supplied":
        """Schemas are looked up and paths made absolute, so that they mean the same where a model is unpickled."""
        if isinstance(libraries, str | bytes | os.PathLike):
            raise UsageError(f"libraries must be a list of paths, but is the one path {libraries!r}")
        paths = tuple(os.fsencode(Path(os.fsdecode(path)).absolute()) for path in libraries or ())
        if any(b"\0" in path for path in paths):
            raise UsageError("the path of a library holds a NUL character")
        operators = []
        for name, function in (functions or {}).items():
            if not isinstance(name, str) or "\0" in name or not callable(function):
                raise UsageError(f"operators maps names to functions, but maps {name!r} to {function!r}")
            operators.append((name if "(" in name else schema_in_torch(name) or name, Operator(function)))
        return cls(tuple(operators), paths)
