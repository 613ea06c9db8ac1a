"""The recorder refuses what eager does. These use the lazy device, where no tracing checks a call first."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import keel
from support import assert_matches_eager

MASK, FLOATS, INDEX = torch.tensor([True, False]), torch.tensor([1.0, 2.0]), torch.tensor([1, 0])
BATCH = torch.arange(8.0).reshape(4, 2)

# Each has words of Keel's message, a function and its arguments.
REFUSED = {
    "float minus bool": ("'other' cannot be bool", torch.sub, FLOATS, MASK),
    "bool minus bool": ("'self' cannot be bool", torch.sub, MASK, MASK),
    "one minus bool": ("'self' cannot be bool", lambda x: 1 - x, MASK),
    "minus True": ("'other' cannot be bool", lambda x: x - True, FLOATS),
    "relu": ("'self' cannot be bool", torch.relu, MASK),
    "hardtanh": ("'self' cannot be bool", functional.hardtanh, MASK),
    "argmax": ("'self' cannot be bool", torch.argmax, MASK),
    "isin": ("'test_elements' cannot be bool", torch.isin, FLOATS, MASK),
    "where": ("must be bool", torch.where, INDEX, FLOATS, FLOATS),
    "lerp": ("'end' must have", lambda x, y: x.lerp(y, 0.5), FLOATS, FLOATS.double()),
    "addcdiv": ("both be integers", torch.addcdiv, FLOATS, INDEX + 1, INDEX + 1),
    "index_put": ("source of float32", lambda x, i: x.index_put([i], i), FLOATS, INDEX),
    "index_add": ("source of float32", lambda x, i: x.index_add(0, i, i), FLOATS, INDEX),
    "running variance": ("share one dtype", functional.batch_norm, BATCH, FLOATS, FLOATS.double()),
    "running mean": ("share one dtype", functional.batch_norm, BATCH, FLOATS.half(), FLOATS),
    "both statistics": ("share one dtype", functional.batch_norm, BATCH.double(), FLOATS, FLOATS),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_eager_refuses(name):
    words, function, *args = REFUSED[name]
    with pytest.raises(RuntimeError):
        function(*args)
    with pytest.raises(RuntimeError, match=words):
        function(*[x.to(keel.device()) for x in args])


def test_what_eager_accepts_beside_those():
    def function(x, mask, mean):
        filled = x.index_put([mask], torch.tensor(3))
        return filled, x + mask, mask.max(0).indices, functional.batch_norm(BATCH.bfloat16(), mean, x)

    assert_matches_eager(function, FLOATS, MASK, FLOATS / 2)


@pytest.mark.parametrize("momentum", [0.1, 1.0])
def test_batch_norm_trains_an_expanded_running_variance(momentum):
    def train(device):
        x = torch.arange(24.0).reshape(4, 3, 2).sin().to(device)
        mean, variance = torch.zeros(3, device=device), torch.ones(1, device=device)
        y = functional.batch_norm(x, mean, variance.expand(3), training=True, momentum=momentum)
        return y.cpu(), mean.cpu(), variance.cpu()

    # Eager's threads would race for the one element.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        expected = train("cpu")
    finally:
        torch.set_num_threads(threads)
    assert_close(train(keel.device()), expected)
