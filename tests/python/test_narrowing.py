"""A slice of a value has only that slice computed, with eager's answer."""

import random

import pytest
import torch
from torch import nn

import keel
from support import assert_matches_eager


class Encoder(nn.Module):
    def __init__(self, pick, causal=False):
        super().__init__()
        self.pick, self.causal = pick, causal
        self.qkv, self.norm = nn.Linear(16, 48), nn.LayerNorm(16)
        self.feed = nn.Sequential(nn.Linear(16, 40), nn.GELU(), nn.Linear(40, 16))

    def forward(self, x, mask):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(
            q, k, v, None if self.causal else mask, is_causal=self.causal
        )
        x = x + mixed.transpose(1, 2).flatten(2)
        x = x * x.square().mean(-1, keepdim=True).rsqrt()
        return self.pick(self.norm(x + self.feed(x)).softmax(-1))


PICKS = {
    "first": lambda x: x[:, 0],
    "last": lambda x: x[:, -1:],
    "middle": lambda x: x[:, 3:6, 1::2],
    "one sample": lambda x: x[-1],
    "two tokens": lambda x: x[:, 0] + x[:, 1],
    "a token and the whole": lambda x: (x[:, 2], x),
    "columns": lambda x: x[..., 4:7],
    "nothing": lambda x: x[:, 4:4],
}


@pytest.mark.parametrize("pick", PICKS)
def test_encoder(pick):
    for batch, causal in [(1, False), (3, False), (3, True)]:
        model = Encoder(PICKS[pick], causal).eval()
        assert_matches_eager(model, torch.randn(batch, 10, 16), torch.randn(batch, 1, 10, 10))


def test_slices_behind_any_reshape():
    choices = random.Random(0)
    shapes = [(24, 6), (2, 12, 6), (4, 6, 6), (2, 3, 4, 6), (12, 12), (2, 72), (16, 9), (144,), (4, 6, 2, 3)]

    def picker():
        shape = choices.choice(shapes)
        order = choices.sample(range(len(shape)), len(shape))
        axis = choices.randrange(len(shape))
        size = shape[order[axis]]
        count = choices.randint(1, size // 2)
        start = choices.randint(0, size - count)
        return lambda y: y.reshape(shape).tanh().permute(order).narrow(axis, start, count)

    picks = [picker() for _ in range(60)]

    def function(x, weights, by_row):
        return [pick(x @ weights[i] + by_row) for i, pick in enumerate(picks)]

    assert_matches_eager(function, torch.randn(24, 5), torch.randn(len(picks), 5, 6), torch.randn(24, 1))


def test_an_error_outside_the_slice_is_still_raised():
    ones = torch.ones(4, 4, dtype=torch.int64)
    model = assert_matches_eager(lambda x, y: (x // (x @ y))[0], ones, ones.clone())
    with pytest.raises(keel.DataError, match="zero"):
        model(ones * torch.tensor([[1], [1], [1], [0]]), ones)
