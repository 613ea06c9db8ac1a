"""What every device must get right in uint16, uint32 and uint64."""

import math

import numpy as np
import torch

import keel
from support import export

UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]


def edges(dtype):
    """Values on both sides of the sign bit that the dtype does not have."""
    highest = torch.iinfo(dtype).max
    half = highest // 2
    return torch.tensor([highest, 1, half + 1, 0, half, 7, highest - 2, half + 3, 7] * 3, dtype=dtype)


def in_pytorch(x):
    """About all that PyTorch's CPU kernels can do."""
    y = x.roll(1)
    arithmetic = x * y, x * 3, x & y, x | y, x ^ y, x == y, x != 7, x.sum(), x.cumsum(0), x.any()
    converted = x.double(), x.float(), x.bfloat16(), x.long(), x.to(torch.int16), x.bool(), x.long().to(x.dtype)
    moved = torch.cat([x, y]), x.view(3, -1).t().clone(), torch.where(x == 7, y, x), x.view(torch.uint8).clone()
    return *arithmetic, *converted, *moved, *x.sort(stable=True), torch.full_like(x, -1)


def floats_to_cast(dtype):
    top = float(torch.iinfo(dtype).max + 1)
    return torch.tensor([0, 0.9, 1.5, 255.5, top / 2, top * 0.75, top * 0.99, -1], dtype=torch.float64)


def casts(dtype):
    return lambda x: (x.to(dtype), x.float().to(dtype))


# PyTorch exports these, but has no kernel for them. Each is written for torch, and for NumPy where that differs.
BEYOND_PYTORCH = {
    "sum": (lambda x, y: x + y,),
    "difference": (lambda x, y: x - y,),
    "quotient": (lambda x, y: x // (y | 1),),
    "remainder": (lambda x, y: x % (y | 1),),
    "power": (lambda x, y: x**3,),
    "shifts": (lambda x, y: (x >> 3) ^ (y << 5),),
    "complement": (lambda x, y: ~x,),
    "size": (lambda x, y: abs(x),),
    "order": (lambda x, y: (x < y) ^ (x >= 7),),
    "largest": (lambda x, y: x.max(),),
    "smallest": (lambda x, y: (x | 1).min(),),
    "position": (lambda x, y: x.argmax(),),
    "larger": (torch.maximum, np.maximum),
    "smaller": (torch.minimum, np.minimum),
    "running": (lambda x, y: y.cummax(0).values, lambda x, y: np.maximum.accumulate(y)),
    "divisor": (torch.gcd, np.vectorize(math.gcd, [object])),
}


def assert_beyond_pytorch_is_right(dtype, **load_options):
    x, y = edges(dtype), edges(dtype).roll(1)
    saved = export(lambda x, y: {name: forms[0](x, y) for name, forms in BEYOND_PYTORCH.items()}, x, y)
    actual = {name: result.tolist() for name, result in keel.load(saved, **load_options)(x, y).items()}
    assert actual == {name: forms[-1](x.numpy(), y.numpy()).tolist() for name, forms in BEYOND_PYTORCH.items()}
