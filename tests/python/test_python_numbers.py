"""Arithmetic on sizes and on numbers read from tensors has Python's meaning."""

import math
import operator

import pytest
import torch

import keel
from support import assert_matches_eager, export

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def numbers(*values):
    return tuple(torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None) for value in values)


def test_integers_round_towards_minus_infinity():
    def apply_all(x, y):
        x, y = x.item(), y.item()
        truths = [torch.sym_ite(compare(x, y), 1, 0) for compare in COMPARISONS]  # a bool result cannot be saved
        return [function(x, y) for function in (*ARITHMETIC, torch.sym_max, torch.sym_min)], truths

    others = [numbers(-7, 2), numbers(7, -2), numbers(-7, -2), numbers(3, 3), numbers(2**53 + 1, 1)]
    assert_matches_eager(apply_all, *numbers(7, 2), also=others, runs=1, rtol=0, atol=0)


def test_floats_and_conversions():
    def convert(x, n):
        x, n = x.item(), n.item()
        return math.trunc(x), -x, x * n, x / n, torch.sym_float(n), torch.sym_max(x, 1.0), torch._sym_sqrt(n)

    assert_matches_eager(convert, *numbers(2.7, 9), also=[numbers(-2.7, 2)], runs=1, rtol=0, atol=0)


def test_sizes():
    def measure(x):
        n = x.shape[0]
        return x.new_ones(n**2 >> 1), x.new_ones(n << 1), x * (n & 6), x * (n | 8), torch.sym_ite(n > 5, n, 2 * n)

    assert_matches_eager(measure, torch.ones(7), dynamic_shapes=[{0: torch.export.Dim.AUTO}], also=[(torch.ones(4),)])


@pytest.mark.parametrize(
    ("function", "arguments"),
    [(operator.mul, (2**32, 2**32)), (operator.floordiv, (1, 0)), (operator.floordiv, (-(2**63), -1))],
)
def test_overflow_and_division_by_zero_are_errors(function, arguments):
    model = keel.load(export(lambda x, y: function(x.item(), y.item()), *numbers(6, 3)))
    with pytest.raises(keel.DataError, match="undefined, or does not fit"):
        model(*numbers(*arguments))
    assert model(*numbers(6, 3)) == function(6, 3)


def test_a_check_on_a_number_is_enforced():
    def bounded(n):
        torch._check(n.item() <= 4)
        return n + 1

    model = keel.load(export(bounded, *numbers(3)))
    assert model(*numbers(4)) == 5
    with pytest.raises(keel.DataError, match="<= 4"):
        model(*numbers(5))


def test_an_assertion_on_a_tensor_is_enforced():
    def positive(x):
        torch._assert_async((x > 0).all(), "x must be positive")
        return x.log()

    model = assert_matches_eager(positive, torch.ones(3))
    with pytest.raises(keel.DataError, match="x must be positive"):
        model(torch.zeros(3))
