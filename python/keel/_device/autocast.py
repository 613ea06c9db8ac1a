"""`torch.autocast("keel")`, with the casts that autocast makes on the CPU."""

from functools import partial
from typing import Any

import torch

from keel._device.kernels import find_operator, has_kernel, operators
from keel._device.session import NAME, is_on_device

_C: Any = torch._C
_KEY = "AutocastPrivateUse1"

# Torch tells which operators the CPU's autocast knows, but not how. All but these run in float32.
_LOWERED = frozenset(
    [
        "_addmm_activation",
        "_convolution",
        "_native_multi_head_attention",
        "addbmm",
        "addmm",
        "baddbmm",
        "bmm",
        "conv1d",
        "conv2d",
        "conv3d",
        "conv_tbc",
        "conv_transpose1d",
        "conv_transpose2d",
        "conv_transpose3d",
        "linalg_vecdot",
        "linear",
        "matmul",
        "mkldnn_rnn_layer",
        "mm",
        "prelu",
        "scaled_dot_product_attention",
    ]
)
_PROMOTED = frozenset(("cat", "index_copy", "stack"))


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


def _cast_and_call(operator: Any, family: str, /, *args: Any, **kwargs: Any) -> Any:
    is_lowered = family in _LOWERED or (family in _PROMOTED and not _has_float32(args))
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
            aten.impl(operator, partial(_cast_and_call, operator, operator.overloadpacket.__name__), _KEY)
    return [aten, everything]
