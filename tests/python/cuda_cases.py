"""Programs that reach each way in which the CUDA back end shares out work, for the stand-ins and for a real GPU."""

import copy

import torch
from torch import nn
from torch.nn import functional as f
from torch.utils import _pytree as pytree

import keel
from support import as_module, export, leaves

NAN, INF = float("nan"), float("inf")


def reductions():
    def function(long, wide, counts):
        return (
            (long.sum(), long.amax(), long[1:].amin(), long.view(2, -1).sum(1), long.view(-1, 2).sum(0)),
            (wide.sum(0), wide.sum(1), wide[:, :9].prod(1), wide.argmax(0), wide.bfloat16().amax(1), (wide > 4).any()),
            (counts.sum(), counts.to(torch.int8).amax(), counts.to(torch.uint8).amin()),
        )

    return function, (torch.randn(40_000) + 1, torch.randn(300, 72), torch.randint(-99, 99, (20_001,)))


def scans():
    def function(long, wide, counts):
        return (
            (long.cumsum(0), long.logcumsumexp(0), *long[1:700].cummax(0), (1 + long / 1000).cumprod(0)),
            (wide.cumsum(0), wide.cumsum(1), wide[:, :5].cumsum(1), counts.cumsum(0), counts.int().cummin(0).values),
        )

    return function, (torch.randn(5000), torch.randn(150, 40), torch.randint(-99, 99, (2051,)))


def scatters():
    def function(index, updates):
        def scattered(dtype, how):
            values = updates.clamp(-1, 1) | 1 if how == "prod" else updates
            return torch.ones(7, dtype=dtype).scatter_reduce(0, index, values.to(dtype), how)

        return [
            *(scattered(dtype, "sum") for dtype in (torch.int8, torch.int32, torch.float16, torch.float32)),
            *(scattered(dtype, "amax") for dtype in (torch.int16, torch.bfloat16, torch.float64)),
            scattered(torch.float32, "amin"),
            scattered(torch.int64, "prod"),
        ]

    return function, (torch.randint(7, (300,)), torch.randint(-9, 9, (300,)))


def rows():
    def function(x, long, weight):
        holed = x.masked_fill(x > 2, -INF)
        return (
            (holed.softmax(1), holed[:, :7].log_softmax(1), x.softmax(0), x[:, 1:].softmax(1), long.softmax(1)),
            (f.layer_norm(x + 100, [1200], weight, weight), f.rms_norm(x[:, :24], [24]), f.layer_norm(long, [33_000])),
        )

    return function, (torch.randn(5, 1200), torch.randn(1, 33_000), torch.randn(1200))


def large_maps():
    """Each thread takes several elements, whether or not they are adjacent and aligned."""

    def function(x, column, ids):
        return x * column + x[0], x.t() + 1, x[:, 1:129] - 1, torch.cat([x + 1, -x], 1), x[ids], x.half().float(), x > 0

    return function, (torch.randn(300, 132), torch.randn(300, 1), torch.randint(300, (280,)))


def attention(dtype):
    def function(q, k, wide, mask, bias):
        attend = f.scaled_dot_product_attention
        return (
            attend(q, k, k, mask, enable_gqa=True),
            attend(q, q, q, is_causal=True),
            attend(q[:, :, :3], k, k, bias, scale=2, enable_gqa=True),
            attend(wide, wide, wide, is_causal=True).transpose(1, 2).flatten(2),
        )

    mask = torch.rand(2, 1, 70, 67) > 0.3
    mask[0, 0, 1] = mask[1, 0, 2, :64] = False
    shapes = (2, 70, 2, 8), (2, 67, 1, 8), (1, 5, 2, 140)
    q, k, wide = (torch.randn(shape, dtype=dtype).transpose(1, 2) for shape in shapes)
    return function, (q, k, wide, mask, torch.randn(2, 1, 1, 67, dtype=dtype))


class Layers(nn.Module):
    """Each kind of product, with each kind of epilogue."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU())
        self.body = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8))
        self.depthwise = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.BatchNorm2d(8), nn.ReLU6())
        self.up = nn.ConvTranspose2d(16, 8, 2, 2)
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.running_mean.normal_()
                layer.running_var.uniform_(0.5, 2)

    def forward(self, image):
        x = f.max_pool2d(self.stem(image), 2)
        x = (self.body(x) + x).relu()
        x = self.up(torch.cat([x, self.depthwise(x)], 1)).flatten(2).transpose(1, 2)
        x = f.layer_norm(x, [8])
        x = x + self.second(self.first(x).relu())
        return x, self.first(x[0, 0]).relu()


def layers(dtype):
    return Layers().eval().to(dtype), (torch.randn(2, 3, 6, 6, dtype=dtype),)


def odd_values_through_relu():
    def function(x, weight):
        return f.linear(x, weight, weight[0]).relu(), f.conv1d(x[..., None], weight[..., None], weight[0]).relu()

    x = torch.randn(4, 8)
    x[0, 0], x[1, 0] = NAN, INF
    return function, (x, torch.randn(8, 8))


HALVES = torch.float16, torch.bfloat16
CASES = {case.__name__: (case,) for case in (reductions, scans, scatters, rows, large_maps, odd_values_through_relu)}
CASES |= {
    f"attention_{dtype}".replace("torch.", ""): (attention, dtype) for dtype in (torch.float32, torch.float64, *HALVES)
}
CASES |= {f"layers_{dtype}".replace("torch.", ""): (layers, dtype) for dtype in (torch.float32, *HALVES)}


def build(name):
    torch.manual_seed(0)
    case, *arguments = CASES[name]
    return case(*arguments)


def assert_near_exact(results, function, inputs, epsilon=None):
    """Against eager in float64, each element within a few roundings of its own size or of its tensor's typical one."""
    exact = copy.deepcopy(as_module(function)).double()
    with torch.no_grad():
        expected = exact(*pytree.tree_map(lambda x: x.double() if x.is_floating_point() else x, inputs))
    for got, wanted in zip(leaves(results), leaves(expected), strict=True):
        rtol = 0
        if got.is_floating_point():
            rtol = epsilon or {torch.float32: 2e-5, torch.float64: 1e-12}.get(got.dtype, 6 * torch.finfo(got.dtype).eps)
        atol = rtol * wanted.double().nan_to_num(0, 0, 0).abs().mean().item()
        torch.testing.assert_close(got.to(wanted), wanted, rtol=rtol, atol=atol, equal_nan=True)


def check(name, device="cuda", epsilon=None):
    """Three runs, since the later ones are replayed."""
    function, inputs = build(name)
    model = keel.load(export(function, *inputs), device=device, fallback=False)
    for _ in range(3):
        assert_near_exact(model(*inputs), function, inputs, epsilon)
    return model, inputs
