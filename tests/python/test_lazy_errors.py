"""On the lazy device, bad data raises at the operator, as it does on the CPU, and costs nothing else."""

import copy
import random

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import keel
from support import Counts


def through_a_product(index):
    """The same numbers, which only running the pending work can tell."""
    column = index.double().reshape(-1, 1)
    return (column @ torch.ones(1, 1, dtype=torch.float64, device=index.device)).long().reshape(index.shape)


def after_a_sync(index):
    index = through_a_product(index)
    keel.sync()
    return index


def after_a_long_chain(index):
    for _ in range(200):
        index = (index + 1) - 1
    return index


def written_into_a_large_tensor(index):
    data = torch.full((10_000,), 1000, device=index.device)
    data[7:10] = index
    keel.sync()
    return data[7:10]


# Ways for an index to reach its operator, and whether checking it there takes a sync.
ROUTES = {
    "from the host": (lambda index: index, False),
    "views and casts": (lambda index: index.int().expand(2, 3).t()[:, 1].float().long(), False),
    "arithmetic": (lambda index: torch.cat([index * 2, index + 500])[:3] // 2, False),
    "computed before": (after_a_sync, False),
    "part of a data set": (written_into_a_large_tensor, False),
    "a long chain": (after_a_long_chain, True),
    "a product": (through_a_product, True),
}

# Each takes a [4, 3] table and three indices. The last of these is good if it is 2, and bad if it is 4.
USES = {
    "embedding": lambda x, i: functional.embedding(i, x),
    "renormalised embedding": lambda x, i: functional.embedding(i, x, max_norm=0.5),
    "bag": lambda x, i: functional.embedding_bag(i[None], x),
    "offsets": lambda x, i: functional.embedding_bag(i * 0, x, i),
    "index": lambda x, i: x[i],
    "negative index": lambda x, i: x[-1 - i],
    "gather": lambda x, i: x.gather(0, i[None]),
    "take": lambda x, i: x.take(i * 3),
    "cross entropy": lambda x, i: functional.cross_entropy(x.t(), i),
    "ignored labels": lambda x, i: functional.cross_entropy(x.t(), i.masked_fill(i == 0, -100)),
    "one hot": lambda x, i: functional.one_hot(i, 4),
    "index_add_": lambda x, i: x.index_add_(0, i.flip(0), torch.ones_like(x[:3])),
    "scatter_": lambda x, i: x.scatter_(0, i.flip(0)[:, None], 5.0),
    "division": lambda x, i: 12 // (i - 4),
    "remainder in place": lambda x, i: torch.full_like(i, 7).remainder_(i - 4),
    "probability": lambda x, i: functional.binary_cross_entropy(i / 3, torch.ones_like(x[0])),
    "repeats": lambda x, i: x[0].repeat_interleave(3 - i, output_size=6),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("use", USES)
def test_bad_data_raises_at_the_operator_and_changes_nothing(dev, use, route):
    call, (reach, needs_sync) = USES[use], ROUTES[route]
    host, good, bad = torch.randn(4, 3), torch.tensor([0, 1, 2]), torch.tensor([0, 1, 4])
    with pytest.raises((IndexError, RuntimeError)) as on_cpu:
        call(host.clone(), bad)
    table, index = host.to(dev), reach(bad.to(dev))
    table += 1
    with pytest.raises(keel.DataError) as on_device:
        call(table, index)
    assert isinstance(on_device.value, on_cpu.type)
    assert_close(table.cpu(), host.add_(1), rtol=0, atol=0)

    index = reach(good.to(dev))
    counts = Counts()
    result = call(table, index)
    assert (counts.executions <= needs_sync, counts.fallbacks) == (True, {})
    assert_close((result.cpu(), table.cpu()), (call(host, good), host))


def test_indices_that_cannot_be_bad_take_no_sync(dev):
    x, counts = torch.randn(2, 4, 6, 6, device=dev, requires_grad=True), Counts()
    y = x @ x
    best = y.topk(2).indices
    picks = [y.gather(3, best), y.flatten()[best.sum(3).cumsum(2)], y[:, y.argmax(1).clamp(max=3) % 4], y.sort().values]
    others = [
        functional.max_pool2d(y, 2),
        functional.interpolate(y, scale_factor=1.5),
        functional.dropout(y),
        y.amax(1),
    ]
    sum(z.sum() for z in picks + others).backward()
    assert counts.executions == 0


def random_step(choose):
    """A function of two integer vectors of length 4."""
    k = choose.choice([-7, -2, -1, 1, 2, 3, 5, 100, 2**31, 2**62])
    dtype = choose.choice([torch.bool, torch.int8, torch.uint8, torch.int32, torch.float64])
    compare = choose.choice([torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge])
    with_either = [torch.add, torch.sub, torch.mul, torch.floor_divide, torch.remainder, torch.fmod, torch.bitwise_and]
    with_either += [torch.clamp_min, torch.clamp_max, lambda x, y: torch.div(x, y, rounding_mode="trunc")]
    binary = choose.choice(with_either)
    return choose.choice(
        [
            *[lambda x, y: binary(x, k), lambda x, y: binary(x, y % 50)] * 3,
            lambda x, y: torch.where(compare(x, k) | compare(x, y) & ~compare(y, k), x, y),
            lambda x, y: x.clamp(-(2**40), 2**40).to(dtype).long(),
            lambda x, y: x.abs(),
            lambda x, y: -x,
            lambda x, y: x.cumsum(0),
            lambda x, y: x.sum() + y.amax(),
            lambda x, y: x.argsort(stable=True) + y.argmin(),
            lambda x, y: torch.cat([x[1:], y[:1]]),
            lambda x, y: x[y],
        ]
    )


def test_an_index_from_random_arithmetic_is_refused_exactly_when_it_is_bad(dev):
    def outcome(steps, start, device):
        x, y = start.to(device)
        try:
            for step in steps:
                x, y = step(x, y).expand(4), x
            return torch.arange(5, device=device)[x]
        except (IndexError, RuntimeError):
            return None

    choose, refused = random.Random(0), 0
    for _ in range(400):
        steps = [random_step(choose) for _ in range(choose.randint(1, 4))]
        start = torch.randint(choose.randint(-3, 1), choose.randint(2, 6), (2, 4))
        expected, result = outcome(steps, start, "cpu"), outcome(steps, start, dev)
        assert_close(result, expected, check_device=False)
        refused += result is None
    assert 50 < refused < 350


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.table, self.after = nn.BatchNorm1d(2), nn.Embedding(6, 2), nn.BatchNorm1d(2)
        self.head = nn.Linear(2, 3)

    def forward(self, x, tokens, labels, scale):
        hidden = self.after(self.before(x) * self.table(through_a_product(tokens) if scale == 2 else tokens))
        scores = self.head(hidden)
        chance = scores[:, 0].sigmoid() * (3 if scale == 3 else 1)
        return functional.cross_entropy(scores, labels) + functional.binary_cross_entropy(chance, x[:, 0].sigmoid())


def batch(fault):
    x, tokens, labels = torch.randn(8, 2), torch.randint(6, (8,)), torch.randint(3, (8,))
    tokens[3] += 6 * (fault in ("token", "computed token"))
    labels[5] += 3 * (fault == "label")
    return x, tokens, labels, {"computed token": 2, "probability": 3}.get(fault, 1)


OPTIMIZERS = {
    "adam": lambda weights: torch.optim.Adam(weights, 0.01, eps=1e-3),
    "fused": lambda weights: torch.optim.AdamW(weights, 0.01, eps=1e-3, fused=True),
    "momentum": lambda weights: torch.optim.SGD(weights, 0.01, momentum=0.9),
}


@pytest.mark.parametrize("syncs", [False, True])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("fault", ["token", "computed token", "label", "probability"])
def test_a_loop_that_skips_bad_batches_ends_as_on_the_cpu(dev, fault, optimizer, syncs):
    def train(model, device):
        stepper, skipped = OPTIMIZERS[optimizer](model.to(device).parameters()), []
        schedule = torch.optim.lr_scheduler.ExponentialLR(stepper, 0.9)
        for step, (*tensors, scale) in enumerate(batches):
            try:
                model(*(x.to(device) for x in tensors), scale).backward()
                stepper.step()
                schedule.step()
                stepper.zero_grad()
                if syncs:
                    keel.sync()
            except (IndexError, RuntimeError):
                skipped.append(step)
        return skipped, model.state_dict(), stepper.state_dict()["state"], schedule.get_last_lr()

    model, batches = Tagger(), [batch(fault if step in (0, 3, 4) else None) for step in range(7)]
    expected = train(copy.deepcopy(model), "cpu")
    assert expected[0] == [0, 3, 4]
    assert_close(train(model, dev), expected, check_device=False, rtol=1e-4, atol=1e-5)


def test_a_call_that_fails_halfway_writes_nothing(dev):
    first, second = torch.ones(2, device=dev), torch.ones(3, device=dev)
    with pytest.raises(RuntimeError):
        torch._foreach_add_([second, first], [torch.ones(2, device=dev)] * 2)
    assert (first.tolist(), second.tolist()) == ([1, 1], [1, 1, 1])


def test_a_tensor_that_cannot_fit_is_refused_at_once(dev):
    total = torch.ones(1, device=dev) + 1
    with pytest.raises(keel.OutOfMemoryError):
        total += (total.expand(2**22, 2**22) * 2).sum()
    assert total.item() == 2
