"""`torch_xla.utils.utils`, usually imported as `xu`: fake data, settings, and walks over nested containers."""

import copy
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import FunctionType, MethodType, ModuleType
from typing import Any, Self


class _Batches:
    """An iterator that can also be looped over many times. Each loop starts afresh."""

    def __init__(self, make: Callable[[], Any], count: int) -> None:
        self._make, self._count, self._given = make, count, 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Self:
        fresh = copy.copy(self)
        fresh._given = 0
        return fresh

    def __next__(self) -> Any:
        if self._given >= self._count:
            raise StopIteration
        self._given += 1
        return self._make()

    next = __next__


class SampleGenerator(_Batches):
    """Stands in for a DataLoader, and gives the same `data` `sample_count` times."""

    def __init__(self, data: Any, sample_count: int) -> None:
        self._data = data
        super().__init__(self._sample, sample_count)

    def _sample(self) -> Any:
        return self._data


class FnDataGenerator(_Batches):
    """Gives `count` pairs of `x = gen_tensor(batch_size, *dims)` and `func(x)`."""

    def __init__(
        self,
        func: Callable[[Any], Any],
        batch_size: int,
        gen_tensor: Callable[..., Any],
        dims: Sequence[int] | None = None,
        count: int = 1,
    ) -> None:
        def pair() -> tuple[Any, Any]:
            x = gen_tensor(batch_size, *(dims or [1]))
            return x, func(x)

        super().__init__(pair, count)


class DataWrapper:
    """A base for a batch that says itself which of its tensors go to the device."""

    def get_tensors(self) -> Sequence[Any]:
        raise NotImplementedError

    def from_tensors(self, tensors: Sequence[Any]) -> Any:
        """Builds the batch that the loader yields, from the results of `get_tensors()` after their move."""
        raise NotImplementedError


def _rebuilt(value: Any, visit: Callable[[Any], Any]) -> Any:
    """A container of the same type with `visit` of each item. An object is copied only if that changes it."""
    if isinstance(value, DataWrapper):
        return value.from_tensors([visit(tensor) for tensor in value.get_tensors()])
    if isinstance(value, list | tuple | set):
        items = [visit(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    is_mapping = isinstance(value, Mapping) and hasattr(value, "update")
    if not is_mapping and isinstance(value, type | ModuleType | FunctionType | MethodType):
        return value
    old = value if is_mapping else getattr(value, "__dict__", {})
    changes = {key: new for key, item in old.items() if (new := visit(item)) is not item}
    if not changes:
        return value
    result = copy.copy(value)
    entries = result if is_mapping else vars(result)
    for key, new in changes.items():
        entries[key] = new
    return result


def for_each_instance_rewrite(value: Any, select_fn: Callable[[Any], bool], fn: Callable[[Any], Any]) -> Any:
    """A copy of nested containers and objects, with `fn(x)` in place of each selected x. `fn` sees each x once."""
    seen: dict[int, tuple[Any, Any]] = {}  # each entry keeps its object alive, so that no id is reused

    def visit(x: Any) -> Any:
        if id(x) not in seen:
            seen[id(x)] = x, x  # for a cycle that comes back to it
            seen[id(x)] = x, fn(x) if select_fn(x) else _rebuilt(x, visit)
        return seen[id(x)][1]

    return visit(value)


def for_each_instance(value: Any, select_fn: Callable[[Any], bool], fn: Callable[[Any], object]) -> None:
    def visit(x: Any) -> Any:
        fn(x)
        return x

    for_each_instance_rewrite(value, select_fn, visit)


def as_list(t: Any) -> Sequence[Any]:
    return t if isinstance(t, list | tuple) else [t]


def getenv_as(name: str, type: Callable[[Any], Any], defval: Any = None) -> Any:
    """A bool is written as a number."""
    if name not in os.environ:
        return defval
    return type(int(os.environ[name]) if type is bool else os.environ[name])


def check_env_flag(name: str, default: str = "") -> bool:
    text = os.environ.get(name, default)
    return int(text) > 0 if text.isdigit() else text == "true"


def eprint(*args: object, **kwargs: Any) -> None:
    print(*args, file=sys.stderr, **kwargs)


def parallel_work(num_workers: int, fn: Callable[..., Any], *args: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(num_workers) as pool:
        return list(pool.map(fn, *args))
