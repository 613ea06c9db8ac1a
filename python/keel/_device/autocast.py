"""`torch.autocast("keel")`, with the casts that autocast makes on the CPU."""

from functools import partial
from typing import Any

import torch

from keel import _keel
from keel._device.kernels import find_operator, has_kernel, operators
from keel._device.session import NAME, is_on_device

_C: Any = torch._C
_KEY = "AutocastPrivateUse1"


def _is_eligible(value: Any) -> bool:
    return is_on_device(value) and value.is_floating_point() and value.dtype != torch.float64


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, list):
        return [_cast(item, dtype) for item in value]
    return value.to(dtype) if _is_eligible(value) else value


def _has_float32(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_float32, value))
    return _is_eligible(value) and value.dtype == torch.float32


def _cast_and_call(operator: Any, flags: int, /, *args: Any, **kwargs: Any) -> Any:
    """The casts come before autograd, so that it records them. An operator with neither flag runs in float32."""
    is_lowered = flags & _keel.AUTOCAST_LOWER or (flags & _keel.AUTOCAST_PROMOTE and not _has_float32(args))
    dtype = torch.get_autocast_dtype(NAME) if is_lowered else torch.float32
    with _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(getattr(_C.DispatchKey, _KEY))):
        return operator(*(_cast(x, dtype) for x in args), **{name: _cast(x, dtype) for name, x in kwargs.items()})


def install() -> list[torch.library.Library]:
    """The kernels last as long as the libraries that this returns."""
    aten, everything = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    everything.fallback(torch.library.fallthrough_kernel, _KEY)
    for name in operators("aten"):
        if has_kernel(name, "AutocastCPU"):
            operator = find_operator(name)
            aten.impl(operator, partial(_cast_and_call, operator, _keel.operator_flags(str(operator))), _KEY)
    return [aten, everything]
