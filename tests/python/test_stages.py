"""Branches, loops and shapes that depend on data."""

import pytest
import torch
from torch._higher_order_ops import while_loop

import keel
from support import assert_matches_eager, export


class Branches(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(70, 70)

    def forward(self, x):
        hidden = self.linear(x)

        def nested(h):
            return torch.cond(h.mean() > -50, lambda h: h @ self.linear.weight, torch.cos, (h,))

        # One branch reads the weight as the first stage packed it, and the others in ways that need it plain.
        chosen = torch.cond(x.sum() > 0, lambda h: self.linear(h) + self.linear.weight[0], nested, (hidden,))
        return chosen + hidden[:, :1], x


@pytest.mark.parametrize("passes", [True, False])
def test_nested_branches(passes):
    x = torch.rand(3, 70)
    assert_matches_eager(Branches(), x, also=[(-x,), (x * -1e6,), (x,)], of_largest=1e-5, passes=passes)


def test_a_branch_on_a_size():
    def by_size(x):
        return torch.cond(x.shape[0] > 4, torch.sin, torch.cos, (x,))

    dynamic = [{0: torch.export.Dim("n")}]
    assert_matches_eager(by_size, torch.randn(3), dynamic_shapes=dynamic, also=[(torch.randn(6),)])


def repeat(x, count):
    scale = x.abs().mean()
    _, a, b = while_loop(
        lambda i, a, b: i < count,
        lambda i, a, b: (i + 1, b.clone(), torch.tanh(a + b * scale)),
        (torch.zeros((), dtype=torch.int64), x.clone(), x * 2),
    )
    return a - b + x


def test_loops_of_any_length_in_bounded_memory():
    x = torch.randn(5)
    counts = [(x, torch.tensor(n)) for n in (0, 1, 2, 7)]
    model = assert_matches_eager(repeat, x, torch.tensor(3), also=counts, memory_limit=1 << 20)
    assert model(x, torch.tensor(100_000)).isfinite().all()


def test_nested_loops():
    def nested(x, count):
        start = torch.zeros((), dtype=torch.int64)
        return while_loop(lambda i, y: i < count, lambda i, y: (i + 1, repeat(y, i)), (start, x.clone()))[1]

    assert_matches_eager(nested, torch.randn(5), torch.tensor(4), of_largest=1e-5)


def masked(x):
    kept = x[x > 0]
    rows = (x.sum(1) > 0).nonzero()
    return kept * 2, rows, torch.ones(kept.shape[0] + rows.shape[0]), x.t()[0]


@pytest.mark.parametrize("plan_cache_limit", [None, 1])
def test_shapes_that_depend_on_data(plan_cache_limit):
    others = [(torch.randn(4, 5),), (-torch.ones(4, 5),), (torch.ones(4, 5),)]
    assert_matches_eager(masked, torch.randn(4, 5), also=others, plan_cache_limit=plan_cache_limit)


def test_views_and_writes_across_a_stage():
    def across(x, n):
        y = x * 2
        row = y[1]
        x[0] = 5
        count = n.item()
        torch._check(count >= 0)
        row.add_(count)
        x[1] = row
        return y, torch.arange(count)

    x = torch.randn(3, 4)
    assert_matches_eager(across, x, torch.tensor(2), also=[(x, torch.tensor(0)), (x, torch.tensor(5))])


def test_a_run_time_assertion():
    def checked(n):
        count = n.item()
        torch._check(count >= 2)
        return torch.zeros(count)

    model = keel.load(export(checked, torch.tensor(3)))
    with pytest.raises(keel.Error, match=">= 2"):
        model(torch.tensor(1))
    assert model(torch.tensor(4)).shape == (4,)


def test_plans_for_many_shapes_stay_within_their_limit():
    layer = torch.nn.Linear(8, 8)
    saved = export(layer, torch.ones(2, 8), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    model = keel.load(saved, plan_cache_limit=100_000, memory_limit=1 << 20)
    for batch in [*range(1, 2000), 1]:
        x = torch.ones(batch, 8)
        torch.testing.assert_close(model(x), layer(x))
