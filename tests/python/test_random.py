"""Random operators draw from PyTorch's distributions. Both sides are seeded, so the outcomes are fixed."""

import math

import pytest
import torch
import torch.nn.functional as F

import keel
from support import assert_matches_eager, export

DRAWS = 20_000


def load_seeded(function, *args):
    runner = keel.load(export(function, *args)).runner()
    runner.seed(0)
    return runner


def kolmogorov_distance(first, second):
    """The largest gap between two empirical distribution functions. Values a rounding error apart count as one."""
    first, second = (x.flatten().double().sort().values for x in (first, second))
    points = torch.cat([first, second])
    points = points + 1e-5 * points.abs()
    below = [torch.searchsorted(x, points, right=True) / len(x) for x in (first, second)]
    return (below[0] - below[1]).abs().max().item()


DISTRIBUTIONS = {
    "rand": lambda x: torch.rand(DRAWS),
    "rand float16": lambda x: torch.rand_like(x, dtype=torch.float16),
    "randn": lambda x: torch.randn(DRAWS),
    "randn float64": lambda x: torch.randn_like(x, dtype=torch.float64),
    "uniform_": lambda x: x.clone().uniform_(-2, 5),
    "normal_": lambda x: x.clone().normal_(3, 0.5),
    "normal of tensors": lambda x: torch.normal(x * 4, x),
    "normal of a number": lambda x: torch.normal(2.0, x),
    "log_normal_": lambda x: x.clone().log_normal_(0.5, 0.25),
    "exponential_": lambda x: x.clone().exponential_(3),
    "cauchy_": lambda x: x.clone().cauchy_(1, 2),
    "geometric_": lambda x: x.clone().geometric_(0.2),
    "bernoulli": lambda x: torch.bernoulli(x / 3),
    "bernoulli_": lambda x: x.clone().bernoulli_(0.8),
    "bernoulli_ of a tensor": lambda x: x.clone().bernoulli_(x / 3),
    "randint": lambda x: torch.randint(-3, 7, (DRAWS,)),
    "randint_like": lambda x: torch.randint_like(x, 5),
    "random_ int8": lambda x: x.to(torch.int8).random_(),
    "random_ int64": lambda x: x.long().random_(),
    "multinomial": lambda x: torch.multinomial(torch.tensor([1.0, 0, 5, 2]), DRAWS, replacement=True),
    "multinomial's second pick": lambda x: torch.multinomial(torch.tensor([1.0, 0, 5, 2]).expand(DRAWS, 4), 2)[:, 1],
    "dropout": lambda x: F.dropout(x, 0.3),
    "dropout_": lambda x: F.dropout(x.clone(), 0.3, inplace=True),
    "native_dropout": lambda x: torch.native_dropout(x, 0.3, True)[0],
    "dropout2d": lambda x: F.dropout2d(x.view(100, -1, 1, 1), 0.3),
    "alpha_dropout": lambda x: F.alpha_dropout(x, 0.3, training=True),
    "feature_alpha_dropout": lambda x: F.feature_alpha_dropout(x.view(100, -1, 1), 0.3, training=True),
    "rrelu": lambda x: F.rrelu(x - 0.8, training=True),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distribution_is_pytorchs(name):
    x = torch.linspace(0, 1, DRAWS)
    drawn, expected = load_seeded(DISTRIBUTIONS[name], x)(x), DISTRIBUTIONS[name](x)
    assert (drawn.dtype, drawn.shape) == (expected.dtype, expected.shape)
    # Two samples of one distribution are this far apart once in 10,000 times.
    assert kolmogorov_distance(drawn, expected) < math.sqrt(-math.log(1e-4 / 2) / DRAWS)


def test_draws_differ_between_calls_and_operators_and_repeat_after_seeding():
    x = torch.zeros(64)
    runner = load_seeded(lambda x: (torch.rand_like(x), torch.rand_like(x)), x)
    first, second = runner(x), runner(x)
    assert not torch.equal(*first)
    assert not torch.equal(first[0], second[0])
    runner.seed(0)
    assert torch.equal(runner(x)[0], first[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_rounding_does_not_take_rand_to_one(dtype):
    x = torch.zeros(DRAWS, dtype=dtype)
    assert load_seeded(torch.rand_like, x)(x).max() < 1


def test_randperm_is_a_permutation():
    x = torch.zeros(100)
    order = load_seeded(lambda x: torch.randperm(len(x)), x)(x)
    assert sorted(order.tolist()) == list(range(100)) != order.tolist()


def test_feature_dropout_drops_whole_channels():
    x = torch.ones(4, 32, 3, 3)
    channels = load_seeded(lambda x: F.dropout2d(x, 0.5), x)(x).flatten(2)
    assert torch.equal(channels.amin(2), channels.amax(2))
    assert channels.unique().tolist() == [0, 2]


def test_dropout_in_eval_mode_is_an_alias():
    def write_through_dropout(x):
        y = x + 1
        F.dropout(y, 0.5, training=False).mul_(2)
        return y

    assert_matches_eager(write_through_dropout, torch.randn(5))


def test_in_place_dropout_writes_only_in_training():
    x = torch.ones(100)
    assert not keel.load(export(lambda x: F.dropout(x, 0.5, False, inplace=True) + 1, x)).inputs[0].is_written
    result = load_seeded(lambda x: F.dropout(x, 0.5, True, inplace=True) + 1, x)(x)
    assert x.unique().tolist() == [0, 2]
    assert torch.equal(result, x + 1)


@pytest.mark.parametrize("weights", [[1.0, -1.0], [0.0, 0.0], [1.0, math.nan]])
def test_multinomial_refuses_what_is_not_a_distribution(weights):
    runner = load_seeded(lambda x: torch.multinomial(x, 1), torch.ones(2))
    with pytest.raises(keel.DataError, match="weight"):
        runner(torch.tensor(weights))
