"""The operators of bench/sweep.py, by family. A case makes its inputs through `x`, in the dtype that is being swept."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, randint
from torch.nn import functional as F

from one_operator import Case

Maker = Callable[..., Tensor]
Entry = Callable[[Maker], Case]

MATRIX, IMAGES, VOLUME, TOKENS = (512, 1024), (2, 64, 64, 64), (1, 16, 32, 32, 32), (4, 128, 768)


def on(function: Callable[..., Any], *shapes: tuple[int, ...], floats: bool = False) -> Entry:
    """With `floats`, the case is empty for integers, which would only time a cast before the same operator."""

    def make(x: Maker) -> Case:
        inputs = [x(*shape) for shape in shapes or [MATRIX]]
        return () if floats and not inputs[0].is_floating_point() else (function, *inputs)

    return make


def binary(function: Callable[..., Any], floats: bool = False) -> Entry:
    return on(function, MATRIX, MATRIX, floats=floats)


def within(function: Callable[..., Any], low: float, high: float) -> Entry:
    return lambda x: (function, torch.empty_like(x(*MATRIX)).uniform_(low, high))


def indexed(function: Callable[..., Any], limit: int, index_shape: tuple[int, ...], *shapes: tuple[int, ...]) -> Entry:
    return lambda x: (function, randint(limit, index_shape), *(x(*shape) for shape in shapes))


def rotate(x: Tensor, turns: Tensor) -> Tensor:
    return torch.view_as_real(torch.view_as_complex(x) * torch.view_as_complex(turns))


def batch_norm(x: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    return F.batch_norm(x, mean, deviation * deviation + 1)


EVERYWHERE = ["exp", "expm1", "sin", "tan", "atan", "sinh", "tanh", "asinh", "sigmoid", "erf", "erfc", "round"]
POSITIVE = ["sqrt", "rsqrt", "log", "log10", "log1p", "lgamma", "digamma"]

FAMILIES: dict[str, dict[str, Entry]] = {
    "arithmetic": {
        "add": binary(torch.add),
        "add_number": on(lambda a: a + 1),
        "multiply_rows": on(torch.mul, MATRIX, (1024,)),
        "multiply_columns": on(torch.mul, MATRIX, (512, 1)),
        "add_transposed": on(lambda a, b: a + b.T, MATRIX, MATRIX[::-1]),
        "add_strided": on(lambda a: a[:, ::2] + a[:, 1::2]),
        "scale_pixels": on(torch.mul, (512, 512, 3), (3,)),
        "divide": binary(torch.div),
        "floor_divide": on(lambda a: a // 7),
        "remainder": binary(torch.remainder),
        "square": on(torch.square),
        "abs": on(torch.abs),
        "clamp": on(lambda a: a.clamp(1, 50)),
        "compare": binary(torch.lt),
        "where": binary(lambda a, b: torch.where(a > b, a, b)),
        "bits": binary(lambda a, b: (a ^ b) & ~a),
        "shift": on(lambda a: -a >> 2),
        "to_float32": on(lambda a: a.to(torch.float32, copy=True)),
        "to_int32": on(Tensor.int),
        "to_float16": on(Tensor.half),
        "rotate_complex": on(rotate, (4, 128, 16, 32, 2), (128, 1, 32, 2)),
    },
    "functions": {
        **{name: on(getattr(torch, name), floats=True) for name in EVERYWHERE},
        **{name: within(getattr(torch, name), 0.1, 20) for name in POSITIVE},
        **{name: within(getattr(torch, name), -0.99, 0.99) for name in ["acos", "atanh", "erfinv"]},
        **{name: on(getattr(F, name), floats=True) for name in ["gelu", "silu", "elu", "softplus", "mish"]},
        **{name: binary(getattr(torch, name), floats=True) for name in ["atan2", "hypot", "logaddexp"]},
        "pow": within(lambda a: a**1.7, 0.1, 20),
    },
    "reductions": {
        "sum": on(torch.sum),
        **{
            f"{name}_{where}": on(partial(getattr(torch, name), dim=axis))
            for name in ["sum", "amax", "argmax", "any", "var"]
            for where, axis in [("rows", 1), ("columns", 0)]
        },
        "sum_short_rows": on(lambda a: a.sum(-1), (512, 512, 3)),
        "mean_channels": on(lambda a: a.mean((0, 2, 3)), IMAGES),
        "max_with_indices": on(lambda a: tuple(a.max(1)), IMAGES),
        "count_nonzero": on(torch.count_nonzero),
        "prod": lambda x: (partial(torch.prod, dim=1), x(*MATRIX).sign()),
        "logsumexp": on(lambda a: a.logsumexp(1), floats=True),
        "vector_norm": on(partial(torch.linalg.vector_norm, dim=1)),
        "cdist": on(torch.cdist, (512, 64), (1024, 64)),
    },
    "scans": {
        "cumsum_rows": on(lambda a: a.cumsum(1)),
        "cumsum_columns": on(lambda a: a.cumsum(0)),
        "cumprod": within(lambda a: a.cumprod(1), 0.99, 1.01),
        "cummax": on(lambda a: tuple(a.cummax(1))),
        "logcumsumexp": on(lambda a: a.logcumsumexp(1), (128, 1024)),
    },
    "norms": {
        "softmax": on(lambda a: a.softmax(-1)),
        "softmax_channels": on(lambda a: a.softmax(1), IMAGES),
        "log_softmax": on(lambda a: a.log_softmax(-1)),
        "layer_norm": on(lambda a, w, b: F.layer_norm(a, (768,), w, b), TOKENS, (768,), (768,)),
        "rms_norm": on(lambda a, w: F.rms_norm(a, (768,), w), TOKENS, (768,)),
        "group_norm": on(lambda a, w, b: F.group_norm(a, 8, w, b), IMAGES, (64,), (64,)),
        "instance_norm": on(F.instance_norm, IMAGES),
        "batch_norm": on(batch_norm, IMAGES, (64,), (64,)),
    },
    "pools": {
        "max_pool1d": on(lambda a: F.max_pool1d(a, 2), (4, 64, 2048)),
        "max_pool2d": on(lambda a: F.max_pool2d(a, 3, 2, 1), IMAGES),
        "max_pool2d_indices": on(lambda a: F.max_pool2d(a, 2, return_indices=True), IMAGES),
        "max_pool3d": on(lambda a: F.max_pool3d(a, 2), VOLUME),
        "avg_pool2d": on(lambda a: F.avg_pool2d(a, 2), IMAGES),
        "avg_pool3d": on(lambda a: F.avg_pool3d(a, 2), VOLUME),
        "adaptive_avg_pool2d": on(lambda a: F.adaptive_avg_pool2d(a, 7), IMAGES),
    },
    "random": {
        "rand": on(torch.rand_like),
        "randn": on(torch.randn_like),
        "randint": on(lambda a: torch.randint_like(a, 100)),
        "bernoulli": within(torch.bernoulli, 0, 1),
        "dropout": on(F.dropout),
        "multinomial": within(lambda a: torch.multinomial(a, 1), 0, 1),
    },
    "copies": {
        "transpose": on(lambda a: a.T.contiguous()),
        "to_planes": on(lambda a: a.permute(2, 0, 1).contiguous(), (512, 512, 3)),
        "cat": binary(lambda a, b: torch.cat([a, b], 1)),
        "stack": binary(lambda a, b: torch.stack([a, b], -1)),
        "pad": on(lambda a: F.pad(a, (1, 1, 1, 1)), IMAGES),
        "reflection_pad": on(lambda a: F.pad(a, (3, 3, 3, 3), mode="reflect"), IMAGES),
        "flip": on(lambda a: a.flip(1)),
        "roll": on(lambda a: a.roll((3, 3), (2, 3)), IMAGES),
        "tril": on(torch.tril),
        "pixel_shuffle": on(lambda a: F.pixel_shuffle(a, 2), IMAGES),
        "unfold": on(lambda a: F.unfold(a, 3, padding=1), (1, 32, 56, 56)),
        "fold": on(lambda a: F.fold(a, (56, 56), 3, padding=1), (1, 288, 3136)),
    },
    "resampling": {
        **{
            mode: on(partial(F.interpolate, scale_factor=2, mode=mode), (1, 16, 96, 96))
            for mode in ["nearest", "bilinear", "bicubic"]
        },
        "antialiased": on(partial(F.interpolate, size=(224, 224), mode="bilinear", antialias=True), (1, 3, 480, 640)),
        "trilinear": on(partial(F.interpolate, scale_factor=2, mode="trilinear"), (1, 8, 24, 24, 24)),
        "grid_sample": on(partial(F.grid_sample, align_corners=False), IMAGES, (2, 48, 48, 2)),
    },
    "indexing": {
        "embedding": indexed(F.embedding, 2000, (2048,), (2000, 256)),
        "select_columns": indexed(lambda i, a: a.index_select(1, i), 1024, (1024,), MATRIX),
        "gather": indexed(lambda i, a: a.gather(1, i), 1024, MATRIX, MATRIX),
        "scatter_add": indexed(lambda i, a, b: a.scatter_add(1, i, b), 1024, MATRIX, MATRIX, MATRIX),
        "index_add": indexed(lambda i, a, b: a.index_add(0, i, b), 2000, (8000,), (2000, 64), (8000, 64)),
        "masked_select": on(lambda a: a[a > 1]),
        "nonzero": on(torch.nonzero),
        "one_hot": lambda x: (lambda labels: F.one_hot(labels, 100), x(4096)),
    },
    "sorts": {
        "sort": on(lambda a: tuple(a.sort(stable=True)), (32, 4096)),
        "topk": on(lambda a: a.topk(10).values),
        "median": on(lambda a: a.median(1).values, (128, 1024)),
        "unique": on(torch.unique, (100_000,)),
        "searchsorted": lambda x: (torch.searchsorted, x(256).sort().values, x(128, 1024)),
        "bincount": on(torch.bincount, (500_000,)),
    },
    "products": {
        "matmul": on(torch.mm, (256, 256), (256, 256)),
        "matrix_vector": on(torch.mv, MATRIX, (1024,)),
        "small_matmuls": on(torch.bmm, (256, 16, 32), (256, 32, 16)),
        "conv1d": on(F.conv1d, (1, 32, 2048), (32, 32, 5)),
        "conv2d": on(partial(F.conv2d, padding=1), (1, 32, 32, 32), (32, 32, 3, 3)),
        "conv3d": on(partial(F.conv3d, padding=1), (1, 8, 16, 16, 16), (8, 8, 3, 3, 3)),
        "depthwise_conv": on(partial(F.conv2d, padding=1, groups=64), (1, 64, 56, 56), (64, 1, 3, 3)),
        "transposed_conv": on(partial(F.conv_transpose2d, stride=2), (1, 32, 32, 32), (32, 16, 4, 4)),
        "attention": on(F.scaled_dot_product_attention, *3 * [(1, 4, 256, 64)], floats=True),
        "fft": on(torch.fft.rfft, floats=True),
    },
}
