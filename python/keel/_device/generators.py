"""`torch.Generator("keel")`. Torch has generators only for devices written in C++, so this one wraps the CPU's."""

from typing import TYPE_CHECKING, Any

import torch

from keel._device.session import NAME, is_device

if TYPE_CHECKING:
    _Plain: Any = None
    _PlainType: Any = None
else:
    _Plain = torch._C.Generator
    _PlainType = type(_Plain)


class DeviceGenerator(_Plain):  # type: ignore[misc]
    def __new__(cls, device: object = None) -> Any:
        return super().__new__(cls)

    @property
    def device(self) -> torch.device:
        return torch.device(NAME, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceGenerator, (), super().__reduce__()[2]

    def clone_state(self) -> Any:
        return DeviceGenerator().set_state(self.get_state())


class _StandIn(_PlainType):  # type: ignore[misc]
    """Every generator is an instance of `Generator`, whichever class made it."""

    def __instancecheck__(cls, instance: object) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, subclass: type) -> bool:
        return type.__subclasscheck__(_Plain if cls is Generator else cls, subclass)


class Generator(_Plain, metaclass=_StandIn):  # type: ignore[misc]
    """Takes the place of `torch.Generator`. For other devices it gives torch's own."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if is_device(args[0] if args else kwargs.get("device")):
            return DeviceGenerator()
        return _Plain.__new__(_Plain if cls is Generator else cls, *args, **kwargs)


def install() -> None:
    vars(torch)["Generator"] = Generator
    # TorchScript knows its built-in functions by their identity.
    jit: Any = torch.jit
    jit._builtins._register_builtin(Generator, "aten::Generator")
