"""Keeps the length of a sequence dynamic while an LSTM, a GRU or an RNN is traced.

Such a layer is one node of the graph. But PyTorch works out the shapes of its results by going through every step, and
that fixes their number.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

_Kernel = Callable[..., tuple[torch.Tensor, ...]]


def _shapes_from_one_step(unrolled: _Kernel, sequence: torch.Tensor, *others: Any) -> tuple[torch.Tensor, ...]:
    if not is_fake(sequence):
        return unrolled(sequence, *others)
    is_batch_first = others[-1]
    time = int(is_batch_first)
    step, *states = unrolled(sequence.narrow(time, 0, 1), *others)
    output = step.new_empty(sequence.shape[time], step.shape[1 - time], step.shape[2])
    return output.transpose(0, time), *states


@contextmanager
def _without_unrolling(operator: Any) -> Iterator[None]:
    def use(kernel: _Kernel) -> None:
        operator.py_kernels[key] = kernel
        operator._dispatch_cache.clear()

    key = torch._C.DispatchKey.CompositeImplicitAutograd
    unrolled = operator.py_kernels[key]
    use(partial(_shapes_from_one_step, unrolled))
    try:
        yield
    finally:
        use(unrolled)


@contextmanager
def any_length() -> Iterator[None]:
    """Nothing may decompose the layers meanwhile, since their results then have the right shapes but no values."""
    aten = torch.ops.aten
    with ExitStack() as stack:
        for layer in aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu:
            stack.enter_context(_without_unrolling(layer.input))
        yield
