"""Sorting, selection, search and compaction against eager PyTorch, at lengths that take each path of their kernels."""

import math

import pytest
import torch

import keel
from support import assert_close, export, leaves

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int64, torch.int32, torch.uint8]


def samples(dtype, *shape):
    """Data that is spread out, full of ties, already sorted, and at the extremes of the dtype."""
    if dtype.is_floating_point:
        spread = torch.randn(shape, dtype=torch.float64).to(dtype)
        extremes = [math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, torch.finfo(dtype).max]
    else:
        limits = torch.iinfo(dtype)
        spread = torch.randint(limits.min, limits.max, shape, dtype=dtype)
        extremes = [limits.min, limits.max, 0]
    ties = torch.randint(40, shape).to(dtype)
    extremes = torch.tensor(extremes, dtype=dtype)[torch.randint(len(extremes), shape)]
    is_extreme = torch.rand(shape) < 0.02
    return spread, ties, spread.sort().values, extremes.where(is_extreme, spread), extremes.where(is_extreme, ties)


def check(function, dtype, *shape):
    torch.manual_seed(0)
    inputs = samples(dtype, *shape)
    model = keel.load(export(function, inputs[0]), threads=2, poison=True)
    for x in inputs:
        assert_close(model(x), function(x), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_order_statistics_have_pytorchs_indices(dtype):
    def statistics(x):
        results = []
        for part, axis in (x, 1), (x, 0), (x[:, :40], 1), (x[:, :1400:2], 1):
            size = part.shape[axis]
            results += [part.sort(stable=True, dim=axis), part.sort(stable=True, dim=axis, descending=True)]
            results += [part.topk(size // 70 + 1, axis), part.topk(size // 3, axis, largest=False)]
            results += [part.median(axis), part.nanmedian(axis).values, part.kthvalue(size // 4 + 1, axis).values]
        return leaves([results, x.topk(9, largest=False)])

    check(statistics, dtype, 7, 5000)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_a_line_that_outgrows_the_caches(dtype):
    check(lambda x: (x.argsort(stable=True), x.nanmedian()), dtype, 150_000)


@pytest.mark.parametrize("dtype", DTYPES)
def test_search_agrees_on_sorted_and_unsorted_rows(dtype):
    def search(x):
        rows = [x[:, :length].contiguous() for length in (1, 64, 255)]
        results = [torch.searchsorted(row, x, right=right) for row in rows for right in (False, True)]
        return [*results, torch.bucketize(x.T, x[0]), torch.isin(x, x[1, :50])]

    check(search, dtype, 3, 700)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8])
def test_distinct_values(dtype):
    def distinct(x):
        numbers = x.nan_to_num(1)
        extras = {"return_inverse": True, "return_counts": True}
        return x.unique(), numbers.unique(**extras), x.unique_consecutive(**extras)

    check(distinct, dtype, 3, 2000)


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 1])
def test_compaction(share):
    def compact(x, mask):
        static = [torch.nonzero_static(mask, size=size, fill_value=-7) for size in (100, 70_000)]
        return mask.nonzero(), mask.permute(2, 0, 1).nonzero(), x[mask], x[mask[..., 0]], x.masked_select(mask), static

    torch.manual_seed(0)
    args = torch.randn(37, 501, 3), torch.rand(37, 501, 3) < share
    assert_close(keel.load(export(compact, *args), threads=2, poison=True)(*args), compact(*args), rtol=0, atol=0)
