"""Small programs that reach every primitive, for the tests of each accelerator. Each is (function, inputs)."""

import torch
from torch.nn import functional as f

NAN, INF = float("nan"), float("inf")


def cases():
    torch.manual_seed(0)
    r = torch.randn
    odd = torch.tensor([NAN, INF, -INF, 0.0, -0.0, 1.0, -2.5, 7.0, 8.0, 1e30])
    whole, index = torch.tensor([7, -7, 5, -(2**63), 2**53 + 1]), torch.tensor([[2, 0], [-1, 2]])
    holed = r(2, 3, 7, 8).index_put_((torch.tensor(0), torch.tensor(1), torch.tensor(2)), torch.tensor(NAN))
    mask = torch.rand(2, 1, 5, 7) > 0.4
    mask[0, 0, 1] = False
    return {
        "odd values": (lambda x: (x.relu(), x.maximum(-x), x.sigmoid(), x.tanh(), x.exp(), x.abs().log2()), [odd]),
        "casts": (lambda x: (x.int(), x.long(), x.bool(), x.half() * 3, (x.bfloat16() + 1e-3).float()), [odd]),
        "whole quotients": (lambda x: (x // 0.1, x % -3, x.div(3, rounding_mode="trunc")), [torch.arange(-9.0, 99)]),
        "whole quotients of halves": (
            lambda x, y: [
                x.to(dtype).div(y.to(dtype), rounding_mode=mode).float()
                for dtype in (torch.float16, torch.bfloat16)
                for mode in ("floor", "trunc")
            ],
            [torch.linspace(-900, 900, 500), torch.linspace(0.3, 7, 500)],
        ),
        "integers": (
            lambda x, y: (x // y, x % y, x * x, x >> 3, x**3, x.sum()),
            [whole, torch.tensor([2, 2, -3, 5, 1])],
        ),
        "views": (lambda x: (x.t()[1::2], x.as_strided((2, 2), (1, 3), 1), x.view(torch.int16), x.flip(0)), [r(3, 4)]),
        "joins": (
            lambda x: (torch.cat([x, x + 1], 1), f.pad(x, (1, 2)), x.slice_scatter(x[:, :2], 1, 1, 4, 2)),
            [r(3, 4)],
        ),
        "gathers": (lambda x, i: (x[i], x[:, i, i], x.gather(1, i.abs()[None])), [r(3, 4, 5), index]),
        "scatters": (
            lambda x, i: (x.index_add(0, i, x), x.index_put((i[:2],), x[:2] * 2)),
            [r(3, 4), torch.tensor([2, 0, 2])],
        ),
        "reductions": (
            lambda x: (x.sum((0, 2)), x.amax(3), x.argmin(2), (x > 0).any(1), x.var(3), x.cumsum(3)),
            [holed],
        ),
        "long sum": (lambda x: x.expand(300_000).mul(2).mean(), [torch.tensor([0.1])]),
        "exact quotients": (lambda x: ((x / 41).long(), (x * 0 + 1).mean().long()), [torch.arange(41.0) * 41]),
        "attention to nothing": (lambda q: f.scaled_dot_product_attention(q, q * -INF, q), [torch.ones(1, 1, 2, 2)]),
        "softmax": (lambda x: (x.softmax(-1), x.log_softmax(1)), [holed]),
        "norms": (lambda x, w: (f.layer_norm(x, [300], w, w), f.rms_norm(x, [300], w)), [r(2, 3, 300), r(300)]),
        "products": (
            lambda x, y, b: (x @ y, f.gelu(f.linear(x, y[0].t(), b)), x.mT @ x),
            [r(2, 3, 4), r(2, 4, 5), r(5)],
        ),
        "half products": (lambda x, y: (x.half() @ y.half(), x.bfloat16() @ y.bfloat16()), [r(3, 8), r(8, 5)]),
        "convolutions": (
            lambda x, w, b: (f.conv2d(x, w, b, 2, 1, groups=2).relu(), f.conv1d(x[:, :2, 0], w[:, :, 0], dilation=2)),
            [r(2, 4, 7, 8), r(4, 2, 3, 3), r(4)],
        ),
        "transposed convolution": (
            lambda x, w: f.conv_transpose2d(x, w, None, (2, 3), (1, 3), 1, 2),
            [r(2, 4, 5, 4), r(4, 3, 3, 2)],
        ),
        "pools": (
            lambda x: (
                f.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
                f.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
                f.avg_pool2d(x, 2, 1, 1, count_include_pad=False),
                f.adaptive_avg_pool2d(x, (3, 4)),
            ),
            [holed],
        ),
        "a window wholly in the padding": (
            lambda x: f.max_pool2d(x, 2, 1, 1, dilation=2, return_indices=True),
            [torch.arange(8.0).view(1, 2, 1, 4)],
        ),
        "attention": (
            lambda q, k, m: (
                f.scaled_dot_product_attention(q, k, k, m, enable_gqa=True),
                f.scaled_dot_product_attention(q, q, q, is_causal=True),
            ),
            [r(2, 4, 5, 8), r(2, 2, 7, 8), mask],
        ),
        "bags": (
            lambda t, i, o, w: (
                f.embedding_bag(i, t, o, mode="mean", padding_idx=1),
                f.embedding_bag(i, t, o, mode="sum", per_sample_weights=w),
            ),
            [r(5, 3), torch.tensor([1, 4, 0, 1, 2, 2]), torch.tensor([0, 1, 1, 4]), r(6)],
        ),
        "writes to an input": (lambda x, y: x[1].add_(y).sum() + x, [r(3, 4), r(4)]),
    }


class Tally(torch.nn.Module):
    """Each step of its loop writes to all of one buffer, to a row of another and to an input. It needs no_grad."""

    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.zeros(1000))
        self.register_buffer("visits", torch.zeros(16, 1000))

    def forward(self, x, rows):
        def body(i):
            self.steps.add_(1)
            self.visits.index_add_(0, rows.index_select(0, i.view(1)), torch.ones(1, 1000))
            x.add_(1)
            return (i + 1,)

        torch.while_loop(lambda i: i < rows.shape[0], body, (torch.tensor(0),))
        return self.steps[0] + self.visits[::15, 0]
