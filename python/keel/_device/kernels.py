"""Chooses a kernel for each of torch's operators: the recorder's, torch's own composition, or the CPU's."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from keel import _keel
from keel._device.attention import attend
from keel._device.fallback import communicate, run_on_cpu
from keel._device.libraries import warn_if_moved_unasked
from keel._device.memory_kernels import Kernel, MemoryKernels
from keel._device.recurrent import LayerKernels, autograd_kernels, lstm
from keel._device.session import NAME, Session, dense_only

_C: Any = torch._C
_KEY = "PrivateUse1"

# The prefix of each dispatch key for tensors that are not dense, and what an error calls such tensors.
_NOT_DENSE = {"Sparse": "sparse", "SparseCsr": "sparse", "NestedTensor": "nested", "Quantized": "quantised"}

# The extension's codes for a return value that is not one of the arguments.
_NEW_RESULT, _ALL_RESULTS = -1, -2


def has_kernel(name: str, key: str) -> bool:
    return bool(_C._dispatch_has_kernel_for_dispatch_key(name, key))


def operators(namespace: str) -> Iterator[str]:
    return (name for name in _C._dispatch_get_all_op_names() if name.startswith(f"{namespace}::"))


def find_operator(qualified_name: str) -> Any:
    namespace, _, rest = qualified_name.partition("::")
    name, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")


def _source_of(schema: Any, result: Any) -> int:
    if result.alias_info is None:
        return _ALL_RESULTS if isinstance(result.type, torch.ListType) else _NEW_RESULT
    sets = [argument.alias_info and argument.alias_info.before_set for argument in schema.arguments]
    return sets.index(result.alias_info.before_set)


def _recorder(session: Session, operator: Any, otherwise: Kernel) -> Kernel | None:
    schema = operator._schema
    names = tuple(argument.name for argument in schema.arguments)
    return session.native.kernel(str(operator), names, tuple(_source_of(schema, r) for r in schema.returns), otherwise)


def _otherwise(session: Session, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Runs a call that the recorder declined. One like `ones_like(x, device="cpu")` is not counted as a fallback."""
    device = kwargs.get("device")
    if device is not None and device.type != NAME:
        return operator._op_dk(_C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
    return run_on_cpu(session, operator, *args, **kwargs)


def _choose(session: Session, name: str) -> Kernel | None:
    """Returns the operator's kernel, or None to leave it to torch's decomposition or to the catch-all fallback."""
    if has_kernel(name, "CompositeImplicitAutograd"):
        return None
    operator = find_operator(name)
    flags = _keel.operator_flags(str(operator))
    if flags & _keel.METADATA_ONLY:
        return partial(operator._op_dk, _C.DispatchKey.CPU)
    if flags & _keel.LEFT_TO_TORCH or operator.is_view or torch.Tag.inplace_view in operator.tags:
        return None
    recorder = _recorder(session, operator, partial(_otherwise, session, operator))
    if recorder is None and (has_kernel(name, "CPU") or flags & _keel.NEVER_COMPOSED):
        return partial(run_on_cpu, session, operator)
    return recorder


def _can_swap_data(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    """Without this, Module.to makes a new Parameter for each slot, and so unties tied weights."""
    if tensor.device.type == NAME != other.device.type:
        warn_if_moved_unasked()
    return all(x.device.type in ("cpu", NAME) and x.layout == torch.strided for x in (tensor, other))


def _refuse(kind: str, operator: Any, /, *args: Any, **kwargs: Any) -> None:
    raise dense_only(f"the {kind} ones of {operator}")


def install(session: Session) -> list[torch.library.Library]:
    """The kernels last as long as the libraries that this returns."""
    aten, collectives, everything = (torch.library.Library(name, "IMPL") for name in ("aten", "c10d", "_"))

    def recording(operator: Any, otherwise: Kernel) -> Kernel:
        return _recorder(session, operator, otherwise) or otherwise

    special = MemoryKernels(session, recording).by_name() | LayerKernels(recording).by_name()
    above_autograd: dict[str, Kernel] = {
        "scaled_dot_product_attention": attend,
        "lstm.input": lstm,
        "_has_compatible_shallow_copy_type": _can_swap_data,
    }

    for name in operators("aten"):
        short_name = name.removeprefix("aten::")
        kernel = special.get(short_name) or above_autograd.get(short_name) or _choose(session, name)
        if kernel is not None and not has_kernel(name, _KEY):
            aten.impl(short_name, kernel, _KEY)
    for name, kernel in (above_autograd | autograd_kernels()).items():
        aten.impl(name, kernel, f"Autograd{_KEY}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # these replace torch's kernels, which need a process group for the device
        for name in operators("c10d"):
            if has_kernel(name, _KEY):
                collectives.impl(name, partial(communicate, session, find_operator(name)), _KEY)
    everything.fallback(partial(run_on_cpu, session), _KEY)
    for key, kind in _NOT_DENSE.items():
        everything.fallback(partial(_refuse, kind), f"{key}{_KEY}")
    return [aten, collectives, everything]
