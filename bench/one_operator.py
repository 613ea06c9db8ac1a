"""One operator, set up to run in Keel and in eager PyTorch, with a check of Keel's answer."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

import keel

# A function or a module, and then its inputs.
Case = tuple[Any, ...]

# The error allowed in a float, relative to its own size plus the root mean square of its tensor.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def require_close(actual: Tensor, expected: Tensor) -> None:
    if actual.is_complex():
        actual, expected = torch.view_as_real(actual), torch.view_as_real(expected)
    if actual.dtype == expected.dtype and torch.equal(actual, expected):
        return
    tolerance = TOLERANCES.get(expected.dtype, 0.0)
    scale = float(expected.float().nan_to_num(0, 0, 0).square().mean().sqrt().nan_to_num(0, 0))
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def require_same_moments(actual: Tensor, expected: Tensor) -> None:
    """For random numbers, which Keel draws from a generator of its own."""
    assert actual.dtype == expected.dtype and actual.shape == expected.shape
    (spread, mean), (expected_spread, expected_mean) = (torch.std_mean(each.double()) for each in (actual, expected))
    margin = 8 * expected_spread / expected.numel() ** 0.5
    assert abs(mean - expected_mean) <= margin and abs(spread - expected_spread) <= 4 * margin


def require_within_one(actual: Tensor, expected: Tensor) -> None:
    """For resampled bytes, where PyTorch's own code paths round in different ways."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=1)


class Operator:
    def __init__(self, case: Case, check: Callable[[Tensor, Tensor], None] = require_close) -> None:
        self.module, self.inputs, self.check = Function(case[0]).eval(), case[1:], check
        self.expected = self.module(*self.inputs)

    def export(self) -> bytes:
        program, file = torch.export.export(self.module, self.inputs), io.BytesIO()
        program.example_inputs = None
        torch.export.save(program, file)
        return file.getvalue()

    def calls(self, file: bytes, threads: int) -> dict[str, Callable[[], object]]:
        """A call of each engine, on that many threads. Raises AssertionError if Keel's answer is wrong."""
        torch.set_num_threads(threads)
        own = partial(keel.load(file, threads=threads), *self.inputs)
        for actual, expected in zip(pytree.tree_leaves(own()), pytree.tree_leaves(self.expected), strict=True):
            self.check(actual, expected)
        return {"keel": own, "eager": partial(self.module.function, *self.inputs)}
