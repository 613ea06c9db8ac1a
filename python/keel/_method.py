"""Calling one of a model's methods."""

from __future__ import annotations

import json
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from keel import _arrays, _script
from keel._errors import UsageError
from keel._signature import Port, Signature

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from keel import _keel
    from keel._model import Model


class Interface:
    """What a model and its runners know about a method's arguments and results."""

    def __init__(self, index: int, description: Mapping[str, Any], timeout: float, operators: object) -> None:
        self.index, self.timeout = index, timeout
        self._operators = operators  # Whatever can run the method keeps these alive.
        self.name: str = description["name"]
        self.is_default: bool = description["is_default"]
        self.conditions: tuple[str, ...] = description["conditions"]
        self.signature = (
            _script.Signature(description["parameters"], description["result_type"])
            if description["result_type"]
            else Signature(json.loads(description["signature"]))
        )
        self.inputs = tuple(Port(**fields) for fields in description["inputs"])
        self.outputs = tuple(Port(**fields) for fields in description["outputs"])

        # The extension runs a plain method on ordinary arrays with no conversion in Python.
        self.is_plain = not any(
            port.is_number or port.is_written or port.dtype == "bfloat16" for port in self.inputs + self.outputs
        )

    def __str__(self) -> str:
        if isinstance(self.signature, _script.Signature):
            return f"{self.signature} -> {self.signature.result_type}"
        return f"{self.signature} -> ({', '.join(port.name for port in self.outputs)})"


class Callable:
    """Calls the method that `chosen` describes. If that is None, every use raises an error that lists the methods."""

    def __init__(
        self, native: _keel.Model | _keel.Runner, interfaces: Sequence[Interface], chosen: Interface | None
    ) -> None:
        self._interfaces, self._chosen = interfaces, chosen
        self._flat_count, self._call_script = None, None
        if chosen and isinstance(chosen.signature, _script.Signature):
            self._call_script = partial(chosen.signature.call, partial(native.call, chosen.index, chosen.timeout))
        elif chosen and isinstance(chosen.signature, Signature):
            self._flat_count = chosen.signature.flat_count
            self._run = partial(native.run, chosen.index, chosen.timeout)
            self._is_plain = chosen.is_plain
            self._build_result = chosen.signature.build_result

    @property
    def _interface(self) -> Interface:
        if self._chosen:
            return self._chosen
        names = ", ".join(repr(interface.name) for interface in self._interfaces)
        raise UsageError(f"the model has no method named 'forward'; choose one of {names} from `methods`")

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The arrays and numbers among the arguments. Those that the export fixed to a constant are left out."""
        return self._interface.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The arrays and numbers in the result."""
        return self._interface.outputs

    @property
    def conditions(self) -> tuple[str, ...]:
        """What the inputs must satisfy beyond their ports' ranges, such as "mask.shape[0] == ids.shape[0]"."""
        return self._interface.conditions

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs on the arguments that the module's method takes, and returns its result, which belongs to the caller.

        The result holds torch tensors if any argument does, and NumPy arrays otherwise.
        """
        if self._call_script:
            return self._call_script(args, kwargs)
        if kwargs or len(args) != self._flat_count:
            args = tuple(self._interface.signature.flatten(args, kwargs))
        results = self._run(args) if self._is_plain else None
        if results is None:
            results = _arrays.run_adapted(self._run, args, self.inputs, self.outputs)
        return self._build_result(results)


class Method(Callable):
    """One of the `methods` of a model or a runner, which it keeps alive."""

    def __init__(
        self, native: _keel.Model | _keel.Runner, interfaces: Sequence[Interface], chosen: Interface, origin: object
    ) -> None:
        super().__init__(native, interfaces, chosen)
        self._origin = origin

    @property
    def name(self) -> str:
        return self._interface.name

    def __repr__(self) -> str:
        return f"<keel.Method {self.name}{self._interface}>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        if self._origin is None:
            raise TypeError("a runner's method cannot be copied with its state; clone the runner instead")
        return self

    def __reduce__(self) -> tuple[object, ...]:
        if self._origin is None:
            raise TypeError("a runner's method cannot be pickled; pickle its model and its state() instead")
        return _method_named, (self._origin, self.name)


def _method_named(model: Model, name: str) -> Method:
    return model.methods[name]


class _Methods(dict[str, Method]):
    """A file's only program is listed under its own name, but is the method "forward" too."""

    def __missing__(self, name: str) -> Method:
        if name == "forward" and len(self) == 1:
            return next(iter(self.values()))
        raise KeyError(f"the model has no method named {name!r}; choose one of {', '.join(map(repr, self))}")


def default_of(interfaces: Sequence[Interface]) -> Interface | None:
    return next((interface for interface in interfaces if interface.is_default), None)


def bind(native: _keel.Model | _keel.Runner, interfaces: Sequence[Interface], origin: object) -> Mapping[str, Method]:
    """Makes the `methods` mapping.

    `origin` stands for the model when a method is pickled, since holding the model itself would make a cycle. It is
    None for a runner.
    """
    return MappingProxyType(_Methods({each.name: Method(native, interfaces, each, origin) for each in interfaces}))
