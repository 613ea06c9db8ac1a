"""Buffers that a model writes to, and what a failed run leaves of them."""

import pytest
import torch

import keel
from support import assert_matches_eager, export


class Counter(torch.nn.Module):
    def __init__(self, how):
        super().__init__()
        self.register_buffer("count", torch.ones(1))
        self.how = how

    def forward(self, x):
        if self.how == "in_place":
            self.count.add_(1)
        elif self.how == "assignment":
            self.count = self.count + 1
        elif self.how == "slice":
            self.count[:] = self.count + 1
        elif self.how == "index":
            self.count[0] += 1
        else:
            self.count.to(torch.float32).add_(1)
        return self.count


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize("how", ["in_place", "assignment", "slice", "index", "alias"])
def test_a_runner_counts_on_its_own(how, decompose):
    x = torch.zeros(1)
    model = keel.load(export(Counter(how), x, decompose=decompose))
    runner = model.runner()
    results = [runner(x) for _ in range(3)]
    assert [r.item() for r in results] == [2, 3, 4]
    assert model.runner()(x).item() == 2
    twin = runner.clone()
    runner.reset()
    assert (runner(x).item(), twin(x).item()) == (2, 5)
    with pytest.raises(keel.UsageError, match="runner"):
        model(x)


class Cache(torch.nn.Module):
    """Writes part of one buffer and all of another, and only then does what can fail."""

    def __init__(self, slots=8, branches=False):
        super().__init__()
        self.register_buffer("keys", torch.zeros(1, 2, slots, 4))
        self.register_buffer("steps", torch.zeros(1))
        self.table = torch.nn.Embedding(5, 4)
        self.branches = branches

    def forward(self, key, position, token):
        self.keys.index_copy_(2, position, key)
        self.keys[:, 0, :1] += 1
        self.steps += 1
        total = self.keys[:, :, :8].sum(2) + self.steps
        if self.branches:
            total = torch.cond(total.sum() > 0, torch.sin, torch.cos, (total,))
        return total + self.table(token)


def step(position, token=0):
    return torch.full((1, 2, 1, 4), position + 1.0), torch.tensor([position]), torch.tensor([token])


@pytest.mark.parametrize("branches", [False, True])
@pytest.mark.parametrize("bad", [step(1, token=5), step(8)], ids=["late", "early"])
def test_a_failed_run_leaves_the_state_as_it_was(bad, branches):
    eager = Cache(branches=branches)
    runner = keel.load(export(eager, *step(0))).runner()
    for position in range(3):
        with pytest.raises(keel.DataError, match=r"range|bounds"):
            runner(*bad)
        torch.testing.assert_close(runner(*step(position)), eager(*step(position)))


def test_a_failed_run_leaves_a_written_input_as_it_was():
    def update(cache, position, token):
        cache.index_fill_(0, position, 1)
        return cache[token]

    model = keel.load(export(update, torch.zeros(4, 2), torch.tensor([0]), torch.tensor([0])))
    cache = torch.zeros(4, 2)
    with pytest.raises(keel.DataError):
        model(cache, torch.tensor([1]), torch.tensor([4]))
    assert not cache.any()


def test_a_cache_in_the_model_is_not_copied():
    slots = 1 << 18
    cache_bytes = 2 * slots * 4 * 4
    # The file's copy and the runner's, with no room for a third.
    assert_matches_eager(Cache(slots), *step(3), memory_limit=int(2.5 * cache_bytes))


@pytest.mark.parametrize("decompose", [False, True])
def test_a_cache_that_is_an_input_is_not_copied(decompose):
    def update(cache, key, position):
        cache[:, :, position] = key
        return cache[:, :, :8].sum(2)

    cache = torch.zeros(1, 2, 1 << 18, 4)
    assert_matches_eager(update, cache, *step(3)[:2], decompose=decompose, memory_limit=cache.nbytes // 2)


def test_a_write_to_a_converted_copy_is_not_state():
    class Converts(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("base", torch.arange(3))

        def forward(self, x):
            return self.base.to(torch.float32).add_(x)

    assert not assert_matches_eager(Converts(), torch.randn(3)).has_state
