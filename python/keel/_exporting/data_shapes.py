"""Shape rules for tracing least squares and packed sequences. PyTorch's are missing or wrong."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._subclasses.fake_impls import op_implementations_dict
from torch._subclasses.fake_tensor import is_fake

_aten = torch.ops.aten
_Shapes = Callable[..., tuple[Tensor, ...]]


def _new_size(fake: Any, most: Any = None) -> Any:
    size = fake.fake_mode.shape_env.create_unbacked_symint()
    torch._check(size >= 0)
    if most is not None:
        torch._check(size <= most)
    return size


def _least_squares(a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Any:
    rows, columns = a.shape[-2:]
    is_vector = b.dim() == 1 or (b.dim() == a.dim() - 1 and b.shape == a.shape[:-1])
    right = b.unsqueeze(-1) if is_vector else b
    batch, count = torch.broadcast_shapes(a.shape[:-2], right.shape[:-2]), right.shape[-1]
    solution = a.new_empty(*batch, count, columns).mT
    by_svd = driver in ("gelsd", "gelss")

    def result(is_given: bool, *sizes: Any, dtype: torch.dtype = a.real.dtype) -> Tensor:
        return a.new_empty((*batch, *sizes) if is_given else 0, dtype=dtype)

    # Those two drivers give no residuals unless every matrix has full rank, which Keel finds out as it runs.
    residuals = result((by_svd or driver == "gels") and rows > columns, count)
    rank, values = result(driver != "gels", dtype=torch.int64), result(by_svd, torch.sym_min(rows, columns))
    return solution[..., 0] if is_vector else solution, residuals, rank, values


def _pack(padded: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, ...]:
    steps = _new_size(padded, padded.shape[int(batch_first)])
    return padded.new_empty(_new_size(padded), *padded.shape[2:]), lengths.new_empty(steps)


def _pad(data: Tensor, batch_sizes: Tensor, batch_first: bool, *_: Any) -> tuple[Tensor, ...]:
    batch = _new_size(data)
    padded = data.new_empty(batch_sizes.shape[0], batch, *data.shape[1:])
    return padded.transpose(0, int(batch_first)), batch_sizes.new_empty(batch)


def _layer(data: Tensor, _: Tensor, state: Tensor | list[Tensor], *options: Any) -> tuple[Tensor, ...]:
    states, is_bidirectional = [state] if isinstance(state, Tensor) else state, options[-1]
    output = data.new_empty(data.shape[0], states[0].shape[-1] * (1 + is_bidirectional))
    return output, *map(torch.empty_like, states)


def _as_fake_kernel(shapes: _Shapes, mode: Any, operator: Any, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    return shapes(*args, **kwargs)


def _in_place_of_composition(shapes: _Shapes, operator: Any, *args: Any) -> Any:
    if is_fake(args[0]):
        return shapes(*args)
    return operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args)


def _pad_to_any_length(data: Tensor, batch_sizes: Tensor, batch_first: bool, value: float, total_length: Any) -> Any:
    """Pads in a second step, because the operator's `total_length` cannot be symbolic."""
    padded, lengths = _aten._pad_packed_sequence.default(data, batch_sizes, batch_first, value, -1)
    unpadded_axes = padded.dim() - 1 - int(batch_first)
    extra = total_length - batch_sizes.shape[0]
    return torch.constant_pad_nd(padded, [0, 0] * unpadded_axes + [0, extra], value), lengths


def _unless_packed(check: Callable[..., None]) -> Callable[..., None]:
    """Skips a layer's check of its state for a packed sequence, whose batch size depends on data."""
    return lambda layer, x, state, batch_sizes: check(layer, x, state, None) if batch_sizes is None else None


@contextmanager
def any_data() -> Iterator[None]:
    fakes: dict[Any, _Shapes] = {_aten.linalg_lstsq.default: _least_squares, _aten._pack_padded_sequence.default: _pack}
    composed: dict[Any, _Shapes] = {
        getattr(_aten, name).data: _layer for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    }
    composed[_aten._pad_packed_sequence.default] = _pad
    with ExitStack() as stack:
        kernels = {operator: partial(_as_fake_kernel, shapes) for operator, shapes in (fakes | composed).items()}
        stack.enter_context(mock.patch.dict(op_implementations_dict, kernels))
        for operator, shapes in composed.items():
            kernel = partial(_in_place_of_composition, shapes, operator)
            stack.callback(operator._dispatch_cache.clear)
            stack.enter_context(
                mock.patch.dict(operator.py_kernels, {torch._C.DispatchKey.CompositeImplicitAutograd: kernel})
            )
            operator._dispatch_cache.clear()
        stack.enter_context(mock.patch.object(torch._VF, "_pad_packed_sequence", _pad_to_any_length))
        for kind in (torch.nn.RNNBase, torch.nn.LSTM):
            stack.enter_context(mock.patch.object(kind, "check_forward_args", _unless_packed(kind.check_forward_args)))
        yield
