"""Every tuned kernel and every pass, on hard data, element by element against float64."""

import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import keel
from hard_data import (
    KINDS,
    ROUNDINGS,
    ROUNDINGS_OF_EQUAL_TERMS,
    assert_as_right_as_eager,
    draw,
    in_float64,
    with_magnitudes,
)
from programs import BUILD, run
from support import export, instruction_sets

SEED = int(os.environ.get("KEEL_RANDOM_SEED", "0"))
MILLION = 1_000_003
DEEP_KINDS = ("constant", "ones", "large offset", "outlier")


@dataclass
class Case:
    kernel: str  # one that the profile must show
    build: Callable  # gives the function or the module
    shapes: list
    terms: Callable | None = None  # of the float64 inputs; None for a sum of products
    kinds: tuple = tuple(KINDS)
    is_exact_on_whole_numbers: bool = False

    @property
    def is_deep(self):
        return max(map(max, self.shapes)) > 256


class WithWeights(nn.Module):
    """Applies a function with each of some constant weights."""

    def __init__(self, function, weights):
        super().__init__()
        self.function, self.weights = function, nn.ParameterList(weights)

    def forward(self, x):
        return [self.function(x, weight) for weight in self.weights]


def product(kernel, function, *shapes, kinds=tuple(KINDS)):
    return Case(kernel, lambda: function, shapes, kinds=kinds, is_exact_on_whole_numbers=True)


def layer(kernel, function, x, weight, kinds=tuple(KINDS), weights=("plain", "mostly zeros")):
    return Case(kernel, lambda: WithWeights(function, [draw(kind, weight) for kind in weights]), [x], kinds=kinds)


def deep_layer(kernel, function, x, weight):
    return layer(kernel, function, x, weight, DEEP_KINDS, ("constant",))


def formula(kernel, function, terms, *shapes, kinds=tuple(KINDS)):
    return Case(kernel, lambda: function, shapes, terms, kinds)


# ---- Convolutions ----


def padded_conv(x, weight):
    return F.conv2d(x, weight, padding=1)


def depthwise_conv(x, weight):
    convolve = F.conv1d if x.ndim == 3 else F.conv2d
    return convolve(x, weight, groups=x.shape[1] // weight.shape[1])


def hard_filters(channels, taps=(3, 3)):
    def plain():
        return torch.randn(channels, channels, *taps)

    blind, halves, weak_corners = plain(), plain(), plain()
    blind[..., 1, 1] = 0
    halves[: channels // 2, channels // 2 :] = halves[channels // 2 :, : channels // 2] = 0
    weak_corners[..., ::2, ::2] *= 1e-4
    identity = nn.init.dirac_(plain()) + 1e-5 * plain()
    kinds = ("plain", "constant", "outlier", "mixed units", "squares overflow", "squares underflow", "NaN")
    return [blind, halves, weak_corners, identity, plain().abs(), *(draw(kind, blind.shape) for kind in kinds)]


def whole_filters(channels):
    whole, mixed = draw("whole numbers", (2, channels, channels, 3, 3))
    return [whole.clone(), torch.ones_like(whole), mixed * 100 / 2**10]


def expanded_depthwise():
    norm = nn.BatchNorm2d(24)
    norm.weight.data, norm.bias.data = torch.randn(24), torch.randn(24)
    return nn.Sequential(nn.Conv2d(8, 24, 1), nn.Conv2d(24, 24, 3, padding=1, groups=24), norm)


# ---- The terms of what is not a sum of products ----


def softmax_terms(x, axis):
    return x.softmax(axis) * (1 + (x - x.amax(axis, keepdim=True)).abs())


def spreads(x):
    # The float64 answer is not taken from var_mean, which makes NaN of a mean that is infinite.
    both = (x.var(1), x.mean(1)) if x.dtype == torch.float64 else torch.var_mean(x, 1)
    return [x.var(-1), x.std(0), x.std(), x.std((0, 2), correction=0), *both]


def spread_terms(x):
    return [*spreads(x)[:-1], x.abs().mean(1)]


def rms_norm(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def group_norm(x):
    return F.group_norm(x.permute(0, 3, 1, 2), 4)


def instance_norm(x):
    return F.instance_norm(x)


def batch_norm(x):
    return F.batch_norm(x.mT, None, None, training=True)


def norm(function, *shapes, kinds=tuple(KINDS)):
    kernel = "norm, channels last" if function is group_norm else "norm"
    return formula(kernel, function, lambda x: function(x).abs() + (function is not rms_norm), *shapes, kinds=kinds)


def written_attention(q, k, v):
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v


def attention_terms(q, k, v):
    """An error in a score is an error in its weight, and so the scores' own terms count."""
    weights = (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1)
    score_terms = (q.abs() @ k.abs().mT).amax(-1, keepdim=True) / math.sqrt(q.shape[-1])
    is_decided = score_terms < 1e5
    return (weights @ v.abs() * (1 + score_terms)).where(is_decided, 1e7 * v.abs().amax(-2, keepdim=True))


def attention(function, queries, keys, kinds=tuple(KINDS)):
    shapes = (1, 1, queries, 8), (1, 1, keys, 8), (1, 1, keys, 4)
    return formula("attention", function, attention_terms, *shapes, kinds=kinds)


def functions(x):
    unary = torch.exp, torch.expm1, torch.log, torch.log1p, torch.tanh, torch.sigmoid, torch.erf, torch.sqrt, F.silu
    return [function(x) for function in (*unary, torch.sin, torch.cos, F.softplus, F.elu, F.hardswish, F.gelu)]


def function_terms(x):
    return [y.abs() for y in functions(x)[:-2]] + [x.abs()] * 2


def rarer_functions(x):
    unary = torch.tan, torch.atan, torch.asin, torch.acos, torch.sinh, torch.cosh, torch.asinh, torch.acosh, torch.atanh
    y = x.flip(0)
    binary = x.abs() ** y.clamp(-3, 3), x ** y.round(), x.atan2(y), x.fmod(y), x % y
    return [
        *(function(x) for function in (*unary, torch.log10, torch.erfc, torch.erfinv)),
        *binary,
        (x.abs() + 3).lgamma(),
    ]


def fused_sums(x):
    return [(x * x).sum(1), (x.abs() + x.flip(0)).sum(0), (x[:, None] * x).sum(2)]


def complex_product(x, y):
    return torch.view_as_real(torch.view_as_complex(x) * torch.view_as_complex(y))


def complex_terms(x, y):
    return x[..., :1].abs() * y.abs() + x[..., 1:].abs() * y.abs().flip(-1)


def planar_pools(x):
    return [F.avg_pool2d(x, 3, 2, 1), F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, return_indices=True)[1].to(x.dtype)]


def bags(table):
    return F.embedding_bag(torch.arange(60).view(6, 10) * 7 % 50, table, mode="sum")


def deep_bag(table):
    return F.embedding_bag(torch.arange(MILLION)[None] % 3, table, mode="sum")


class Recurrent(nn.Module):
    """ReLU cells, whose terms are what they give for the magnitudes of their weights and inputs."""

    def __init__(self):
        super().__init__()
        self.rnn = nn.RNN(20, 24, nonlinearity="relu", bidirectional=True)

    def forward(self, x):
        return self.rnn(x)[0]


def with_folded_weight(x, weight):
    """The weight is folded, the repeated product is merged, and the maps are moved before the reshape and fused."""
    first, second = (F.linear(x, weight * 3 + weight).flatten() for _ in range(2))
    return first * 0.1 + second


def extremes(x):
    return [x.amax(0), x.amin(1), x.argmax(1).to(x.dtype), x.argmin(0).to(x.dtype)]


def moves(x):
    return [x.t().contiguous(), x[torch.arange(9) * 5 % 9], torch.cat([x, x], 1)]


def resizes(x):
    """Sizes that are powers of two make the weights exact, so that they are the same in float64."""
    images = x, x.contiguous(memory_format=torch.channels_last)
    grown = [F.interpolate(image, scale_factor=2, mode="bilinear") for image in images]
    return grown + [F.interpolate(image, scale_factor=0.25, mode="bilinear", antialias=True) for image in images]


def samples(x):
    grid = ((torch.arange(2 * 90) * 37 % 161 - 80) / 64).to(x.dtype).view(1, 9, 10, 2)
    return [F.grid_sample(image, grid, align_corners=False) for image in (x, x[:, :3])]


def scatters(x):
    rows, columns = torch.arange(9) % 4, torch.arange(9 * 70).view(9, 70) * 7 % 11
    return [x.index_add(0, rows, x), x.scatter_add(1, columns, x), F.fold(x, (7, 10), 3, padding=1)]


def extreme_scatters(x):
    rows = (torch.arange(9) % 4)[:, None].expand_as(x)
    return [
        x.scatter_reduce(0, index, x, kind)
        for kind in ("amax", "amin")
        for index in (rows, (rows + torch.arange(70)) % 9)
    ]


def rearrangements(x):
    padded = [F.pad(x[None], (3, 3, 1, 1), mode) for mode in ("reflect", "circular", "constant")]
    return [x.flip(1), F.interpolate(x[None], scale_factor=2), F.unfold(x[None], 2), *padded]


def selections(x):
    values = [x.sort().values, x.topk(3).values, x.topk(90).values, x.median(1).values, x.kthvalue(7).values]
    return [*values, torch.searchsorted(values[0], x).to(x.dtype), torch.nonzero_static(x > 0, size=99).to(x.dtype)]


def unrounded(kernel, function, *shapes):
    return formula(kernel, function, lambda *inputs: [0 * y for y in function(*inputs)], *shapes)


CASES = {
    "matmul": product("matmul_unpacked", torch.matmul, (13, 70), (70, 37)),
    "matmul in passes": product("matmul_unpacked", torch.matmul, (9, 1700), (1700, 20)),
    "matmul, few rows": product("matmul_thin", torch.matmul, (3, 900), (900, 37)),
    "matmul, dot products": product("matmul_thin", F.linear, (2, 3500), (5, 3500)),
    "linear": layer("matmul", F.linear, (13, 70), (100, 70)),
    "linear, one row": layer("matmul_thin", F.linear, (1, 1700), (280, 1700)),
    "deep matmul": product("matmul_unpacked", torch.matmul, (5, MILLION), (MILLION, 5), kinds=DEEP_KINDS),
    "deep Gram matrix": product("matmul_thin", lambda x: x.T @ x, (MILLION, 2), kinds=DEEP_KINDS),
    "deep dot product": product("matmul_thin", torch.dot, (MILLION,), (MILLION,), kinds=DEEP_KINDS),
    "deep linear": deep_layer("matmul_thin", F.linear, (1, MILLION), (3, MILLION)),
    "deep, wide linear": deep_layer("matmul_thin", F.linear, (1, 20_000), (256, 20_000)),
    "conv": product("conv", F.conv2d, (1, 5, 9, 11), (15, 5, 3, 3)),
    "conv, padded": layer("conv", padded_conv, (3, 5, 4, 3), (16, 5, 3, 3)),
    "conv, transposed": layer("conv", lambda x, w: F.conv_transpose2d(x, w, stride=2), (1, 6, 5, 7), (6, 9, 3, 3)),
    "conv, pointwise": layer("conv_pointwise", F.conv2d, (1, 20, 6, 7), (24, 20, 1, 1)),
    "conv, depthwise": layer("conv_depthwise", depthwise_conv, (1, 20, 9, 12), (20, 1, 3, 3)),
    "conv, narrow groups": layer("conv_narrow_groups", depthwise_conv, (1, 32, 9, 12), (32, 2, 3, 3)),
    "conv, pointwise and depthwise": Case("conv_pointwise_depthwise", expanded_depthwise, [(1, 8, 10, 11)]),
    "Winograd 4x4": Case("conv_winograd_4x4", lambda: WithWeights(padded_conv, hard_filters(32)), [(1, 32, 22, 23)]),
    "Winograd 2x2": Case("conv_winograd_2x2", lambda: WithWeights(padded_conv, hard_filters(64)), [(1, 64, 9, 11)]),
    "Winograd in 3-d": Case(
        "conv_winograd_4x4",
        lambda: WithWeights(lambda x, w: F.conv3d(x, w, padding=(0, 1, 1)), hard_filters(16, (3, 3, 3))),
        [(1, 16, 4, 11, 12)],
    ),
    "conv, planar": layer("conv_planar", padded_conv, (1, 32, 7, 42), (3, 32, 5, 5)),
    "conv, planar and transposed": layer(
        "conv_planar", lambda x, w: F.conv_transpose1d(x, w, stride=3), (1, 20, 200), (20, 2, 7)
    ),
    "Winograd, whole filters": Case(
        "conv_winograd_4x4",
        lambda: WithWeights(padded_conv, whole_filters(32)),
        [(1, 32, 16, 16)],
        kinds=("whole numbers", "ones"),
        is_exact_on_whole_numbers=True,
    ),
    "deep conv": deep_layer("conv", F.conv2d, (1, 4, 501, 501), (2, 4, 500, 500)),
    "deep depthwise conv": deep_layer("conv_depthwise", depthwise_conv, (1, 2, MILLION + 2), (2, 1, MILLION)),
    "sum": product("reduce", lambda x: [x.sum(0), x.sum(1), x.sum()], (70, 90)),
    "deep sum": product("reduce", lambda x: [x.sum(0), x.sum()], (MILLION, 2), kinds=DEEP_KINDS),
    "deep running sum": product("scan", lambda x: x.cumsum(0), (MILLION,), kinds=DEEP_KINDS),
    "fused sums": formula("reduce", fused_sums, lambda x: fused_sums(x.abs()), (20, 300)),
    "deep fused sum": product("reduce", lambda x: [(x * x).sum(0), (x * 3).sum()], (MILLION, 2), kinds=DEEP_KINDS),
    "running totals": product("scan", lambda x: [x.cumsum(0), x.cumsum(1), x.cumprod(0)], (9, 250)),
    "extremes": formula("arg reduce", extremes, lambda x: [0 * y for y in extremes(x)], (20, 37)),
    "variance": formula("moments", spreads, spread_terms, (5, 37, 70)),
    "deep variance": formula("moments", spreads, spread_terms, (2, MILLION // 2, 2), kinds=DEEP_KINDS),
    "pool": Case("pool", lambda: lambda x: [F.avg_pool2d(x, 3), F.adaptive_avg_pool2d(x, 2)], [(1, 5, 21, 30)]),
    "planar pool": Case("pool", lambda: planar_pools, [(1, 9, 7, 50)]),
    "deep pool": Case("pool", lambda: lambda x: F.avg_pool1d(x, MILLION), [(1, 2, MILLION)], kinds=DEEP_KINDS),
    "bag": product("embedding bag", bags, (50, 20)),
    "deep bag": product("embedding bag", deep_bag, (3, 20), kinds=DEEP_KINDS),
    "softmax of rows": formula("softmax", lambda x: x.softmax(1), lambda x: softmax_terms(x, 1), (9, 70)),
    "softmax of columns": formula("softmax", lambda x: x.softmax(0), lambda x: softmax_terms(x, 0), (70, 9)),
    "log softmax": formula("softmax", lambda x: x.log_softmax(1), lambda x: 1 - x.log_softmax(1), (9, 70)),
    "deep softmax": formula(
        "softmax", lambda x: x.softmax(0), lambda x: softmax_terms(x, 0), (MILLION, 2), kinds=("small spread", "plain")
    ),
    "layer norm": norm(lambda x: F.layer_norm(x, [70]), (9, 70)),
    "group norm": norm(group_norm, (2, 9, 7, 20)),
    "instance norm": norm(instance_norm, (2, 3, 9, 40)),
    "written RMS norm": norm(rms_norm, (9, 70)),
    "deep layer norm": norm(lambda x: F.layer_norm(x, [MILLION]), (1, MILLION), kinds=DEEP_KINDS),
    "batch norm in training": formula("moments", batch_norm, lambda x: batch_norm(x).abs() + 1, (3, 40, 9)),
    "attention": attention(F.scaled_dot_product_attention, 20, 150),
    "attention, one query": attention(F.scaled_dot_product_attention, 1, 150),
    "written attention": attention(written_attention, 20, 150),
    "deep attention": attention(F.scaled_dot_product_attention, 1, MILLION, kinds=("constant", "plain")),
    "functions": formula("map", functions, function_terms, (9, 70)),
    "rarer functions": formula("map", rarer_functions, lambda x: [y.abs() for y in rarer_functions(x)], (9, 70)),
    "complex product": formula("complex product", complex_product, complex_terms, (9, 35, 2), (35, 2)),
    "moves": product("gather", moves, (9, 70)),
    "resizes": formula("resample", resizes, with_magnitudes(resizes), (1, 17, 8, 16)),
    "grid samples": formula("grid sample", samples, with_magnitudes(samples), (1, 17, 8, 16)),
    "scatters": product("scatter", scatters, (9, 70)),
    "extreme scatters": unrounded("scatter", extreme_scatters, (9, 70)),
    "rearrangements": unrounded("update", rearrangements, (70, 80)),
    "selections": unrounded("sort", selections, (3, 300)),
    "recurrent": Case("recurrent", Recurrent, [(9, 3, 20)]),
    "folded and merged": layer("matmul", with_folded_weight, (13, 70), (100, 70)),
    "narrowed": product("matmul_thin", lambda x, w: (x @ w)[:, 0], (2, 16, 40), (40, 30)),
}


def load_on_each_instruction_set(saved, monkeypatch, **options):
    models = {}
    for isa in instruction_sets():
        monkeypatch.setenv("KEEL_ISA", isa)
        models[isa] = keel.load(saved, threads=2, poison=True, **options)
    return models


def hard_inputs(case):
    """Each kind of data in each input alone, and in all of them."""
    count = len(case.shapes)
    choices = [range(count)] + [[index] for index in range(count)] * (count > 1 and len(case.kinds) == len(KINDS))
    for kind in case.kinds:
        for chosen in choices:
            kinds = [kind if index in chosen else "plain" for index in range(count)]
            yield kinds, list(map(draw, kinds, case.shapes))


def roundings_for(case, kinds):
    if case.is_exact_on_whole_numbers and set(kinds) <= {"whole numbers", "ones"}:
        return 0
    has_equal_terms = case.terms is None and set(kinds) <= {"constant", "constant rows", "ones", "large offset"}
    return ROUNDINGS_OF_EQUAL_TERMS if has_equal_terms and case.is_deep else ROUNDINGS


@pytest.mark.parametrize("name", CASES)
@torch.no_grad()
def test_each_element_is_as_right_as_eagers(name, monkeypatch, tmp_path):
    torch.manual_seed(SEED)
    case = CASES[name]
    function = case.build()
    function = function.eval() if isinstance(function, nn.Module) else function
    path = tmp_path / "model.pt2"
    path.write_bytes(export(function, *map(torch.randn, case.shapes)))
    models = load_on_each_instruction_set(path, monkeypatch)

    exact, terms = in_float64(function), case.terms or with_magnitudes(function)
    for kinds, inputs in hard_inputs(case):
        wide = [x.double() for x in inputs]
        results = {f"{kinds} on {isa}": model(*inputs) for isa, model in models.items()}
        assert_as_right_as_eager(results, function(*inputs), exact(*wide), terms(*wide), roundings_for(case, kinds))

    steps = json.loads(run(BUILD / "keel", "bench", path, "--profile", "--runs", 1, "--json"))["steps"]
    assert case.kernel in [step["kernel"] for step in steps]


FLOAT64_PRODUCTS = {
    "matmul": (torch.matmul, (13, 700), (700, 37)),
    "matrix and vector": (lambda x, y: (x @ y, y @ x.T.contiguous()), (21, 700), (700,)),
    "conv": (lambda x, w: F.conv2d(x, w, padding=1), (2, 40, 3, 3), (24, 40, 3, 3)),
    "planar conv": (F.conv2d, (1, 2, 20, 50), (2, 2, 3, 3)),
}


@pytest.mark.parametrize("name", FLOAT64_PRODUCTS)
def test_each_element_of_a_float64_product_is_eagers(name, monkeypatch):
    torch.manual_seed(SEED)
    function, *shapes = FLOAT64_PRODUCTS[name]
    saved = export(function, *(draw("plain", shape, torch.float64) for shape in shapes))
    models = load_on_each_instruction_set(saved, monkeypatch)
    for kind in KINDS:
        inputs = draw(kind, shapes[0], torch.float64), draw("plain", shapes[1], torch.float64)
        results, eager = {f"{kind} on {isa}": model(*inputs) for isa, model in models.items()}, function(*inputs)
        assert_as_right_as_eager(results, eager, eager, with_magnitudes(function)(*inputs))


def test_float64_attention_is_eagers(monkeypatch):
    torch.manual_seed(SEED)
    function, shapes = F.scaled_dot_product_attention, [(1, 1, 20, 8), (1, 1, 150, 8), (1, 1, 150, 4)]
    plain = [draw("plain", shape, torch.float64) for shape in shapes]
    models = load_on_each_instruction_set(export(function, *plain), monkeypatch)
    for kind in KINDS:
        for chosen in range(3):
            inputs = [draw(kind, x.shape, x.dtype) if index == chosen else x for index, x in enumerate(plain)]
            results = {f"{kind} in {chosen} on {isa}": model(*inputs) for isa, model in models.items()}
            assert_as_right_as_eager(results, function(*inputs), written_attention(*inputs), attention_terms(*inputs))


# ---- Other dtypes ----


def along_axes(x):
    """Each result, with the size of its terms."""
    images, sizes = x.view(1, 4, 5, -1), x.abs()
    normed = [F.layer_norm(x, x.shape[1:]), F.group_norm(images, 2), F.group_norm(images.permute(0, 3, 1, 2), 2)]
    return [
        *((x.sum(axis), sizes.sum(axis)) for axis in (0, 1)),
        *((x.cumsum(axis), sizes.cumsum(axis)) for axis in (0, 1)),
        *((x.softmax(axis), softmax_terms(x, axis)) for axis in (0, 1)),
        *((y, y) for y in (x.var(0), x.var(1))),
        *((y, 0 * y) for y in (*extremes(x), F.max_pool2d(images, 2))),
        *((y, y.abs() + 1) for y in normed),
        (F.avg_pool2d(images, 2), F.avg_pool2d(images.abs(), 2)),
    ]


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_kernels_along_axes_in_other_dtypes(dtype, monkeypatch):
    """The reference kernels, which compensate their sums, stand for the exact answer."""

    def function(x):
        return [result for result, _ in along_axes(x)]

    torch.manual_seed(SEED)
    models = load_on_each_instruction_set(export(function, torch.randn(20, 70, dtype=dtype)), monkeypatch)
    exact = keel.load(export(function, torch.randn(20, 70).double()), reference=True)
    for kind in KINDS:
        x = draw(kind, (20, 70), torch.float64).to(dtype)
        results = {f"{kind} on {isa}": model(x) for isa, model in models.items()}
        terms = [size for _, size in along_axes(x.double())]
        assert_as_right_as_eager(results, function(x), exact(x.double()), terms, ROUNDINGS if x.itemsize == 8 else 1)


BFLOAT16_PRODUCTS = {
    "linear": (F.linear, (13, 900), (70, 900)),
    "batched": (torch.matmul, (3, 9, 40), (3, 40, 37)),
    "conv": (lambda x, w: F.conv2d(x, w, stride=2, padding=1), (2, 40, 9, 7), (24, 40, 3, 3)),
    "transposed conv": (lambda x, w: F.conv_transpose2d(x, w, stride=2), (1, 20, 5, 7), (20, 32, 3, 3)),
}


@pytest.mark.parametrize("name", BFLOAT16_PRODUCTS)
def test_each_element_of_a_bfloat16_product_is_eagers(name, monkeypatch):
    torch.manual_seed(SEED)
    function, *shapes = BFLOAT16_PRODUCTS[name]
    saved = export(function, *(draw("plain", shape).bfloat16() for shape in shapes))
    models = load_on_each_instruction_set(saved, monkeypatch)
    for kind in KINDS:
        inputs = draw(kind, shapes[0]).bfloat16(), draw("plain", shapes[1]).bfloat16()
        wide = [x.double() for x in inputs]
        results = {f"{kind} on {isa}": model(*inputs) for isa, model in models.items()}
        assert_as_right_as_eager(results, function(*inputs), function(*wide), with_magnitudes(function)(*wide), 1)


def test_a_product_that_the_model_widens_keeps_denormals(isa):
    def function(x, y):
        return x.float() @ y.float()

    x, y = torch.full((40, 64), 2.0**-130).bfloat16(), torch.full((64, 40), 2.0**100).bfloat16()
    assert keel.load(export(function, x, y))(x, y).equal(torch.full((40, 40), 2.0**-24))


def test_functions_of_float64(monkeypatch):
    def function(x):
        return functions(x) + rarer_functions(x)

    torch.manual_seed(SEED)
    models = load_on_each_instruction_set(export(function, torch.randn(9, 70).double()), monkeypatch)
    for kind in KINDS:
        x = draw(kind, (9, 70), torch.float64)
        eager, terms = function(x), function_terms(x) + [y.abs() for y in rarer_functions(x)]
        assert_as_right_as_eager({f"{kind} on {isa}": model(x) for isa, model in models.items()}, eager, eager, terms)


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8])
def test_integers_are_exact_over_their_whole_range(dtype, monkeypatch):
    def function(x):
        y = x.flip(0) | 2
        maps = x * 31 + 7, x % 101, x // 7, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x >> 3, x < y, x.float()
        return *maps, x.sum(0), x.sum(1), x.prod(1), x.cumsum(1), *x.cummax(0), *x.max(0), *x.min(1), x.count_nonzero()

    torch.manual_seed(SEED)
    limits = torch.iinfo(dtype)
    x = torch.randint(limits.min + 1, limits.max, (20, 70), dtype=dtype) >> torch.randint(limits.bits, (20, 1)).to(
        dtype
    )
    x[0, :3] = torch.tensor([limits.min + 1, limits.max, 0])
    for model in load_on_each_instruction_set(export(function, x), monkeypatch).values():
        torch.testing.assert_close(model(x), function(x), rtol=0, atol=0)


# ---- What follows a product ----

CONTRACTIONS = {
    "linear": (lambda: nn.Linear(16, 24), (8, 16)),
    "linear in passes": (lambda: nn.Linear(2000, 24), (8, 2000)),
    "linear, one row": (lambda: nn.Linear(16, 24), (1, 16)),
    "conv in passes": (lambda: nn.Conv2d(100, 24, 3, stride=2), (1, 100, 7, 7)),
    "Winograd": (lambda: nn.Conv2d(32, 24, 3), (1, 32, 18, 18)),
    "planar conv": (lambda: nn.Conv1d(1, 24, 3), (1, 1, 500)),
    "pointwise and depthwise": (lambda: expanded_depthwise()[:2], (1, 8, 10, 11)),
}

TAILS = [
    lambda y, a, b, other: (y * a).clamp(-5, 5),
    lambda y, a, b, other: y + a + (-a),
    lambda y, a, b, other: y * a * b,
    lambda y, a, b, other: (y + a) * b + a,
    lambda y, a, b, other: y * a + b,
]
TAILS_WITH_A_RESIDUAL = [
    lambda y, a, b, other: y * a + b + other,
    lambda y, a, b, other: (y + other - other) * a.reciprocal(),
]


class Tails(nn.Module):
    """Gives each tail on a product of its own, which it can join, and then the product itself."""

    def __init__(self, contraction, rank, tails):
        super().__init__()
        self.tails = tails
        self.layers = nn.ModuleList(in_float64(contraction).float() for _ in range(len(tails) + 1))
        hard = torch.tensor([0, 1, 0.1, 1.5 * 2**23, 1e30, 1e-30, -1e38, math.inf, math.nan, -3])
        for name in "ab":
            self.register_buffer(name, hard[torch.randperm(24) % len(hard)].view(-1, *[1] * (rank - 2)))

    def forward(self, x, other):
        ends = [tail(layer(x), self.a, self.b, other) for tail, layer in zip(self.tails, self.layers, strict=False)]
        return ends, self.layers[-1](x)


@pytest.mark.parametrize("name", CONTRACTIONS)
@torch.no_grad()
def test_an_epilogue_changes_no_bit(name, monkeypatch):
    torch.manual_seed(SEED)
    build, shape = CONTRACTIONS[name]
    # With a residual the two convolutions would be separate steps, which sum in another order.
    tails = TAILS if name == "pointwise and depthwise" else TAILS + TAILS_WITH_A_RESIDUAL
    module, x = Tails(build(), len(shape), tails), torch.randn(shape) * 3
    other = torch.randn_like(module.layers[0](x)) * 1e6
    for model in load_on_each_instruction_set(export(module, x, other), monkeypatch).values():
        ends, y = model(x, other)
        expected = [tail(y, module.a, module.b, other) for tail in tails]
        torch.testing.assert_close(ends, expected, rtol=0, atol=0, equal_nan=True)


# ---- Single values ----


@pytest.mark.parametrize("function", [F.scaled_dot_product_attention, written_attention])
@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize(
    ("gap", "value"),
    [(0, 3e38), (80, math.inf), (80, 1e35), (95, 3e38)],
    ids=["overflow", "infinite", "tiny", "denormal"],
)
def test_attention_with_extreme_values(function, queries, gap, value, isa):
    q, k, v = torch.ones(1, 1, queries, 1), torch.zeros(1, 1, 100, 1), torch.ones(1, 1, 100, 4)
    k[..., 50:, :], v[..., 50:, :] = -gap, value
    expected = function(q.double(), k.double(), v.double()).float()
    torch.testing.assert_close(keel.load(export(function, q, k, v))(q, k, v), expected, rtol=2e-5, atol=0)


@pytest.mark.parametrize("queries", [1, 20])
def test_attention_with_a_scale_that_would_overflow_the_queries(queries, isa):
    def function(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, scale=100)

    q, k, v = torch.full((2, 1, queries, 1), 1e37), torch.full((2, 1, 70, 1), -1e-37), torch.ones(2, 1, 70, 4)
    inputs = q, k, v, torch.tensor([True, False]).view(2, 1, 1, 1)
    torch.testing.assert_close(keel.load(export(function, *inputs))(*inputs), v[:, :, :queries] * inputs[-1])


def test_large_whole_filters_give_whole_sums(isa):
    module, x = WithWeights(padded_conv, [torch.full((32, 32, 3, 3), 100_001.0)]), torch.randn(1, 32, 24, 24).sign()
    assert keel.load(export(module, x))(x)[0].equal(padded_conv(x, torch.ones(32, 32, 3, 3)) * 100_001)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_constant_row_has_no_spread(dtype, isa):
    def function(x):
        return x.var(1), x.t().std(0), F.layer_norm(x, [300])

    x = (torch.randn(64, 1, dtype=dtype) * torch.logspace(-30, 30, 64)[:, None]).expand(64, 300).contiguous()
    assert not any(result.any() for result in keel.load(export(function, x))(x))


def test_batch_norm_of_a_transposed_input_keeps_its_digits_far_from_zero():
    def function(x, mean, variance):
        return F.batch_norm(x.mT, mean, variance)

    inputs = torch.randn(2, 30, 4) * 0.01 + 101325, torch.full((4,), 101325.0), torch.full((4,), 1e-4)
    expected = function(*(x.double() for x in inputs)).float()
    torch.testing.assert_close(keel.load(export(function, *inputs))(*inputs), expected, rtol=1e-6, atol=0)


def test_a_product_counts_past_what_a_float_can_add_one_to(isa):
    def function(x):
        return x.T @ x

    x = torch.ones(20_000_000, 2)
    assert keel.load(export(function, x))(x).tolist() == [[2e7, 2e7]] * 2


def test_deep_sums_of_float64():
    def function(x):
        return x.sum(0), x.sum(), x[:, 0] @ x[:, 1], x.softmax(0)[0], (x + x.cumsum(0).sign() * 1e9).var(0)

    x = torch.full((MILLION, 8), 0.1, dtype=torch.float64)
    expected = 0.1 * MILLION, 0.8 * MILLION, 0.1 * 0.1 * MILLION, 1 / MILLION, 0
    for result, value in zip(keel.load(export(function, x))(x), expected, strict=True):
        torch.testing.assert_close(result, torch.full_like(result, value), rtol=4e-15, atol=0)
