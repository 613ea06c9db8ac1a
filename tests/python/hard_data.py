"""Data on which fast kernels go wrong, and a judge that looks at each element alone."""

import copy
import math

import torch

from support import leaves

# An element may be off by this many times eager's own error, or this many roundings of the terms that it sums.
TIMES_EAGER = 4
ROUNDINGS = 32

# A product adds up to 768 terms in one float. If they are all equal, their roundings all go the same way.
ROUNDINGS_OF_EQUAL_TERMS = 768 // 4


def _with(x, *values):
    for value in values:
        x.view(-1)[torch.randint(x.numel(), ())] = value
    return x


def _zero_regions(x):
    for _ in range(3):
        starts = [int(torch.randint(max(size // 2, 1), ())) for size in x.shape[-2:]]
        x[(..., *(slice(at, at + max(size // 3, 1)) for at, size in zip(starts, x.shape[-2:], strict=True)))] = 0
    return x


def _along(x, axis, values):
    return values(x.shape[axis]).to(x.dtype).view(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


# Each turns normal draws into hard data. The sizes are those that are hard for float32.
KINDS = {
    "plain": lambda x: x,
    "large offset": lambda x: x * 4 + 1e7,
    "small spread": lambda x: x * 1e-4 + 300,
    "constant": lambda x: torch.full_like(x, 0.1),
    "constant rows": lambda x: (x[..., :1] * 1000).expand_as(x).contiguous(),
    "outlier": lambda x: _with(x, 1e9),
    "outlier near overflow": lambda x: _with(x, -9.96921e36),
    "regions of zeros": _zero_regions,
    "mostly zeros": lambda x: x * (torch.rand_like(x) < 0.01),
    "whole numbers": lambda x: (x * 3).round(),
    "ones": torch.ones_like,
    "steep slope": lambda x: x * _along(x, -1, lambda size: torch.logspace(-12, 12, size)),
    "mixed units": lambda x: x * _along(x, min(1, x.ndim - 1), lambda size: 10 ** (3 * torch.randn(size).clamp(-3, 3))),
    "squares overflow": lambda x: x * 1e19,
    "near overflow": lambda x: x * 1e36,
    "squares underflow": lambda x: x * 1e-25,
    "near underflow": lambda x: x * 1e-37,
    "infinite": lambda x: _with(x, math.inf, -math.inf),
    "NaN": lambda x: _with(x, math.nan),
}


def draw(kind, shape, dtype=torch.float32):
    return KINDS[kind](torch.randn(shape, dtype=dtype))


def in_float64(module):
    return copy.deepcopy(module).double() if isinstance(module, torch.nn.Module) else module


def with_magnitudes(module):
    """For a module that only adds and multiplies: the function that gives the sum of its terms' magnitudes."""
    module = in_float64(module)
    for weight in module.state_dict().values() if isinstance(module, torch.nn.Module) else ():
        weight.abs_()
    return lambda *inputs: module(*(x.abs() if x.is_floating_point() else x for x in inputs))


def _same(a, b):
    return (a == b) | (a.isnan() & b.isnan())


def wrong_elements(got, eager, exact, terms, roundings=ROUNDINGS):
    """Where `got` is further from `exact` than eager's error and the rounding of the terms allow."""
    assert (got.shape, got.dtype) == (eager.shape, eager.dtype)
    limits = torch.finfo(got.dtype)
    terms = terms.nan_to_num(0, 0, 0)
    rounding = roundings * limits.eps * (terms + ROUNDINGS * limits.smallest_normal)
    allowed = torch.maximum(rounding, TIMES_EAGER * (eager - exact).abs().nan_to_num(0, 0, 0))
    is_right = ((got - exact).abs() <= allowed) | _same(got, eager) | _same(got, exact.to(got.dtype))

    # Where the terms together overflow, the order of the sum decides whether the result does.
    return ~(is_right | ((terms > limits.max) & ~got.isfinite()))


def assert_as_right_as_eager(results, eager, exact, terms, roundings=ROUNDINGS):
    """`results` has Keel's answer under each of some names, such as those of the instruction sets."""
    for name, result in results.items():
        for index, parts in enumerate(zip(*map(leaves, (result, eager, exact, terms)), strict=True)):
            wrong = wrong_elements(*parts, roundings)
            if wrong.any():
                at = tuple(wrong.nonzero()[0].tolist())
                got, theirs, true, size = (part.expand(wrong.shape)[at].item() for part in parts)
                raise AssertionError(
                    f"{name}, result {index}: {int(wrong.sum())} of {wrong.numel()} are wrong. At {at} Keel gives "
                    f"{got}, eager {theirs} and float64 {true}, from terms of {size}"
                )
