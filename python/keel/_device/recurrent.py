"""Recurrent layers on the device.

For an LSTM, torch would dispatch a dozen operators and multiply the input afresh at each step. Here each direction of
each layer is one call of `mkldnn_rnn_layer`, the CPU's fused operator, for which autograd has a formula.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional

from keel._device.memory_kernels import Kernel

_C: Any = torch._C
_aten = torch.ops.aten

_LSTM_MODE = 2


def lstm(*arguments: Any) -> Any:
    x, states, weights, has_biases, layers, dropout, is_training, is_bidirectional, is_batch_first = arguments
    directions, count = 2 if is_bidirectional else 1, 4 if has_biases else 2
    is_plain = (
        x.dim() == 3
        and x.numel() > 0
        and [state.shape[:-1] for state in states] == [(layers * directions, x.size(0 if is_batch_first else 1))] * 2
        and len(weights) == layers * directions * count > 0
    )
    # Torch's own loop handles projections and forward mode, and raises the error for bad arguments.
    if not is_plain or forward_ad._current_level >= 0:
        return _aten.lstm.input._op_dk(_C.DispatchKey.CompositeImplicitAutograd, *arguments)

    x, width = x.transpose(0, 1) if is_batch_first else x, states[0].size(2)
    zero_biases = [] if has_biases else [x.new_zeros(4 * width)] * 2
    results = []
    for first in range(0, layers * directions, directions):
        if first > 0 and dropout > 0:
            x = functional.dropout(x, dropout, is_training)
        for i in range(first, first + directions):
            operands = x, *weights[i * count : (i + 1) * count], *zero_biases, states[0][i], states[1][i]
            results.append(
                _aten.mkldnn_rnn_layer.default(*operands, i > first, [], _LSTM_MODE, width, 1, True, False, False, True)
            )
        x = torch.cat([output for output, *_ in results[first:]], -1)
    _, hidden, cell, _ = zip(*results, strict=True)
    return x.transpose(0, 1) if is_batch_first else x, torch.stack(hidden), torch.stack(cell)


def _with_bias(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    gates = _with_bias(from_input, input_bias) + _with_bias(from_hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


def _gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    input_reset, input_update, input_new = _with_bias(from_input, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _with_bias(from_hidden, hidden_bias).chunk(3, 1)
    new = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return new + (input_update + hidden_update).sigmoid() * (hidden - new), hidden.new_empty(0)


def _differentiable_cell(operator: Any, composed: Kernel, *arguments: Any) -> Any:
    if forward_ad._current_level >= 0:
        return composed(*arguments)
    return operator._op_dk(_C.DispatchKey.Autograd, *arguments)


def autograd_kernels() -> dict[str, Kernel]:
    """Torch uses its fused cells on this device, but they have no forward mode. These use plain operators for that.

    The last result is a workspace that only the fused cell's backward reads, so the plain forms leave it empty.
    """
    cells = {"_thnn_fused_lstm_cell": _lstm_cell, "_thnn_fused_gru_cell": _gru_cell}
    return {name: partial(_differentiable_cell, getattr(_aten, name).default, cell) for name, cell in cells.items()}


def _in_order(steps: Sequence[Any], is_reversed: bool) -> list[Any]:
    return list(reversed(steps) if is_reversed else steps)


class LayerKernels:
    """The loops over the steps call the recorder directly, since torch's dispatcher would treble their cost."""

    def __init__(self, recording: Callable[[Any, Kernel], Kernel]) -> None:
        def direct(operator: Any) -> Kernel:
            return recording(operator, operator)

        self._unbind = direct(_aten.unbind_copy.int)
        self._mm, self._addmm = direct(_aten.mm.default), direct(_aten.addmm.default)
        self._cell = direct(_aten._thnn_fused_lstm_cell.default)
        self._cell_backward = direct(_aten._thnn_fused_lstm_cell_backward_impl.default)

    def by_name(self) -> dict[str, Kernel]:
        return {"mkldnn_rnn_layer": self._forward, "mkldnn_rnn_layer_backward": self._backward}

    def _forward(self, *arguments: Any) -> tuple[Tensor, ...]:
        """Runs one direction of a layer. The last result, for the backward, holds each step's gates and cell state."""
        x, input_weight, hidden_weight, input_bias, hidden_bias, hidden, cell, is_reversed = arguments[:8]
        from_input = functional.linear(x, input_weight, input_bias + hidden_bias)
        transposed, steps = hidden_weight.t(), []
        for share in _in_order(self._unbind(from_input), is_reversed):
            hidden, cell, gates = self._cell(share, self._mm(hidden, transposed), cell)
            steps.append((hidden, gates, cell))
        output, *saved = map(torch.stack, zip(*_in_order(steps, is_reversed), strict=True))
        return output, hidden, cell, torch.cat(saved, -1)

    def _backward(self, *arguments: Any) -> tuple[Tensor, ...]:
        x, input_weight, hidden_weight, _, _, first_hidden, first_cell, output = arguments[:8]
        of_output, of_hidden, of_cell, is_reversed = arguments[10:14]
        width = output.size(2)
        of_output = torch.zeros_like(output) if of_output is None else of_output
        of_steps, gates, cells = (
            _in_order(self._unbind(part), is_reversed) for part in (of_output, *arguments[-1].split(4 * width, -1))
        )
        cells.insert(0, first_cell)
        of_hidden = of_steps[-1] if of_hidden is None else of_steps[-1] + of_hidden
        of_gates = []
        for step in reversed(range(len(gates))):
            latest, of_cell, _ = self._cell_backward(
                of_hidden, of_cell, cells[step], cells[step + 1], gates[step], False
            )
            of_gates.append(latest)
            of_hidden = (
                self._addmm(of_steps[step - 1], latest, hidden_weight) if step else self._mm(latest, hidden_weight)
            )

        rows = torch.cat(_in_order(of_gates, not is_reversed))
        before = torch.cat((output[1:], first_hidden[None]) if is_reversed else (first_hidden[None], output[:-1]))
        of_weights = (rows.t().mm(inputs.flatten(0, 1)) for inputs in (x, before))
        return rows.mm(input_weight).view(x.shape), *of_weights, rows.sum(0), rows.sum(0), of_hidden, of_cell
