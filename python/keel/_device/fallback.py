"""Runs an operator that Keel cannot record on PyTorch's CPU kernel."""

from collections.abc import Callable
from typing import Any

import torch

from keel import _keel, _metrics
from keel._device.session import NAME, Session, is_on_device


def _map(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_map(function, item) for item in value)
    return function(value)


class _HostCall:
    """The arguments of one call, on the CPU."""

    def __init__(self, session: Session, cause: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._session, self._cause = session, cause
        self._copies: dict[int, torch.Tensor] = {}
        self._originals: dict[int, torch.Tensor] = {}
        self.args = _map(self._to_host, args)
        self.kwargs = {name: _map(self._to_host, value) for name, value in kwargs.items()}

    def _to_host(self, value: Any) -> Any:
        if isinstance(value, torch.device) and value.type == NAME:
            self._session.check_target(value)
            return torch.device("cpu")
        if not is_on_device(value):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = self._session.download(value, self._cause)
            self._originals[id(self._copies[id(value)])] = value
        return self._copies[id(value)]

    def write_back(self, value: Any) -> None:
        if is_on_device(value):
            copy = self._copies[id(value)]
            if value.shape != copy.shape:
                value.resize_(copy.shape)
            self._session.write(value, copy)

    def to_device(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return self._originals[id(value)] if id(value) in self._originals else self._session.upload(value)


def _written_arguments(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    parameters = operator._schema.arguments
    given = {parameter.name: value for parameter, value in zip(parameters, args, strict=False)} | kwargs
    written = [p.name for p in parameters if p.alias_info and p.alias_info.is_write]
    if _keel.operator_flags(str(operator)) & _keel.WRITES_IN_TRAINING:  # the schema may not declare these writes
        written += ["running_mean", "running_var"]
    return [given.get(name) for name in written]


def _draw(session: Session, operator: Any, call: _HostCall) -> Any:
    """Unless it is given a generator, a draw follows the device's seed, and leaves the CPU's generator alone."""
    names = [parameter.name for parameter in operator._schema.arguments]
    given = dict(zip(names, call.args, strict=False)) | call.kwargs
    if "generator" in names:
        given["generator"] = given.get("generator") or session.next_host_generator()
        return operator(**given)
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(session.next_host_generator().get_state())
        return operator(*call.args, **call.kwargs)


def run_on_cpu(session: Session, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    call = _HostCall(session, f"{operator} ran on the CPU", args, kwargs)
    is_random = torch.Tag.nondeterministic_seeded in operator.tags
    results = _draw(session, operator, call) if is_random else operator(*call.args, **call.kwargs)
    _map(call.write_back, _written_arguments(operator, args, kwargs))
    _metrics.count_fallback(str(operator))
    return _map(call.to_device, results)


def communicate(session: Session, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Runs a collective of torch.distributed to its end, through the CPU. Any of its tensors may be written."""
    call = _HostCall(session, f"{operator} needs the values", args, kwargs)
    results = operator(*call.args, **call.kwargs)
    work = results[-1] if isinstance(results, tuple) else results
    if isinstance(work, torch.ScriptObject):
        torch.distributed.Work.unbox(work).wait()
    _map(call.write_back, args)
    return _map(call.to_device, results)
