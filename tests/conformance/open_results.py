"""The entries whose results PyTorch leaves open, and what is checked in place of their values.

A check gets a case and Keel's results, whose shapes and dtypes are known to be right, and raises AssertionError.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.testing import assert_close


def argument(case, position, name, default):
    args, kwargs = case.arguments
    return args[position] if position < len(args) else kwargs.get(name, default)


def check_zeros(case, results):
    assert not results[0].any(), "Keel's uninitialised tensors hold zeros"


def check_resized(case, results):
    kept = min(case.inputs[0].numel(), results[0].numel())
    assert_close(results[0].flatten()[:kept], case.results[0].flatten()[:kept], equal_nan=True)


def check_draws(case, results):
    """A sample is too small to show its distribution. tests/python/test_random.py compares those with PyTorch's."""
    if argument(case, 2, "training", True) is False:
        assert_close(results, case.results)
    assert not results[0].isnan().any()


def check_selection(case, results, dim):
    """The values are PyTorch's, and the indices lead to them."""
    source, values, indices = (torch.atleast_1d(x) for x in (case.inputs[0], *results))
    expected = torch.atleast_1d(case.results[0])
    if values.dim() < source.dim():
        values, indices, expected = (x.unsqueeze(dim) for x in (values, indices, expected))
    assert_close(source.gather(dim, indices), values, rtol=0, atol=0, equal_nan=True)
    assert indices.sort(dim).values.diff(dim=dim).all(), "an index is repeated"
    if not argument(case, 4, "sorted", True):
        values, expected = values.sort(dim).values, expected.sort(dim).values
    assert_close(values, expected, rtol=0, atol=0, equal_nan=True)


def check_ranked(case, results):
    check_selection(case, results, argument(case, 2, "dim", -1))


def check_mode(case, results):
    check_selection(case, results, argument(case, 1, "dim", -1))


class OpenResult(NamedTuple):
    reason: str
    check: Callable


UNINITIALISED = ("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided")
RANDOM = (
    "bernoulli",
    "cauchy",
    "exponential",
    "geometric",
    "log_normal",
    "multinomial",
    "nn.functional.alpha_dropout",
    "nn.functional.dropout",
    "nn.functional.dropout2d",
    "nn.functional.dropout3d",
    "nn.functional.feature_alpha_dropout.with_train",
    "normal",
    "normal.in_place",
    "normal.number_mean",
    "pca_lowrank",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "svd_lowrank",
    "uniform",
)

OPEN_RESULTS = {
    **dict.fromkeys(UNINITIALISED, OpenResult("uninitialised", check_zeros)),
    **dict.fromkeys(("resize_", "resize_as_"), OpenResult("new elements are uninitialised", check_resized)),
    **dict.fromkeys(RANDOM, OpenResult("random", check_draws)),
    **dict.fromkeys(("topk", "kthvalue"), OpenResult("the order of ties is open", check_ranked)),
    "mode": OpenResult("the order of ties is open", check_mode),
}

# Only some of these entries' samples draw random numbers.
DRAWS_WHEN = {
    "nn.functional.rrelu": lambda case: argument(case, 3, "training", False),
    "nn.functional.scaled_dot_product_attention": lambda case: argument(case, 4, "dropout_p", 0) > 0,
    "nn.functional.multi_head_attention_forward": lambda case: argument(case, 10, "dropout_p", 0) > 0,
    "nn.functional.fractional_max_pool2d": lambda case: case.arguments[1].get("_random_samples") is None,
    "nn.functional.fractional_max_pool3d": lambda case: case.arguments[1].get("_random_samples") is None,
}


def find(name, case):
    """What to check for a sample whose values are open, or None if they are not."""
    if name in DRAWS_WHEN and DRAWS_WHEN[name](case):
        return OpenResult("random in some samples", check_draws)
    return OPEN_RESULTS.get(name)
