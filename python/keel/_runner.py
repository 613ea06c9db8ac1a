"""Runners, and reading and setting their state."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from keel import _arrays, _dtypes, _method, _script
from keel._errors import InputError, UsageError

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from keel import _keel
    from keel._signature import Port

_BFLOAT16 = _dtypes.BY_NAME["bfloat16"]


class Runner(_method.Callable):
    """One caller's working memory, random generator and copy of the model's state. Made by `Model.runner`.

    It can move between threads. A call while another is in progress raises `UsageError`.
    """

    def __init__(
        self, native: _keel.Runner, interfaces: Sequence[_method.Interface], state_ports: Mapping[str, Port]
    ) -> None:
        super().__init__(native, interfaces, _method.default_of(interfaces))
        self._native, self._state_ports = native, state_ports
        self._is_script = isinstance(interfaces[0].signature, _script.Signature)

    @cached_property
    def methods(self) -> Mapping[str, _method.Method]:
        """The model's methods by name. They all read and write this runner's one state."""
        return _method.bind(self._native, self._interfaces, None)

    def attribute(self, name: str) -> Any:
        """A copy of any attribute of a TorchScript module, such as "encoder.hop_length", as this runner has it."""
        if not isinstance(name, str) or "\0" in name:
            raise UsageError(f"{name!r} is no name of an attribute")
        return self._native.attributes((name,), _script.finish)[0]

    def state(self) -> dict[str, Any]:
        """A copy of each tensor that some method may write to, by name. bfloat16 comes as float32.

        A script's state is the attributes that it may assign or write to, which need not be tensors.
        """
        if self._is_script:
            names = tuple(self._state_ports)
            return dict(zip(names, self._native.attributes(names, _script.finish), strict=True))
        arrays = zip(self._state_ports, self._native.state(), strict=True)
        return {name: _arrays.widen_bfloat16(x) if x.dtype == _BFLOAT16 else x for name, x in arrays}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Copies arrays or tensors into the state, and leaves the part that `state` does not name as it is.

        A wrong name, dtype or shape raises `InputError`, and nothing is then copied. For a script, any attribute
        may be assigned, and a tensor may have any shape.
        """
        if self._is_script:
            narrow = {name: port for name, port in self._state_ports.items() if port.dtype == "bfloat16"}
            values = {name: self._adapt(x, narrow[name]) if name in narrow else x for name, x in state.items()}
            _script.assign(self._native, values)
            return
        positions = {name: position for position, name in enumerate(self._state_ports)}
        for name in state.keys() - positions.keys():
            known = ", ".join(map(repr, positions)) or "none"
            raise InputError(f"the model has no state named {name!r}; it has {known}")
        ports = self._state_ports
        self._native.set_state(tuple((positions[name], self._adapt(state[name], ports[name])) for name in state))

    @staticmethod
    def _adapt(value: Any, port: Port) -> object:
        adapted = _arrays.adapt(value.cpu() if _arrays.is_tensor(value) and value.is_cuda else value, port)
        if port.dtype == "bfloat16" and isinstance(adapted, np.ndarray) and adapted.dtype == np.float32:
            narrowed = np.asarray(adapted.view(np.uint32) >> 16, dtype=np.uint16).view(_BFLOAT16)
            # Anything that would be rounded did not come from state(), and is refused for its dtype.
            if _arrays.widen_bfloat16(narrowed).tobytes() == adapted.tobytes():
                return narrowed
        return _arrays.share(adapted)

    def reset(self) -> None:
        """Puts the state back to what the file stores."""
        self._native.reset()

    def seed(self, seed: int) -> None:
        """Makes the random operators of later runs repeatable. The draws differ from PyTorch's."""
        self._native.seed(seed)

    def clone(self) -> Runner:
        """An independent runner with a copy of this one's state and random generator."""
        return Runner(self._native.clone(), self._interfaces, self._state_ports)

    def __copy__(self) -> Runner:
        return self.clone()

    def __deepcopy__(self, memo: object) -> Runner:
        return self.clone()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a runner cannot be pickled; pickle its model and its state() instead")
