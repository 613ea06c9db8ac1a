"""Loops, and numbers that are data: counters, indices and offsets."""

import functools
import io
import itertools
import json
import math
import subprocess

import pytest
import torch
from torch._higher_order_ops import map as map_rows, scan, while_loop

import keel
from device_cases import Tally
from support import assert_close, assert_matches_eager, assert_model_matches, export

AUTO = torch.export.Dim.AUTO
ROWS = 64


def within(index, size):
    """An index that is read from a tensor, as export needs it."""
    index = index.item()
    torch._check(index >= 0)
    torch._check(index < size)
    return index


def counted(x, count, body, *carried):
    """Applies `body(i, *carried)` for each i below `count`, which is a tensor."""
    start = torch.zeros((), dtype=torch.int64)
    steps = while_loop(
        lambda i, *_: i < count, lambda i, *values: (i + 1, *body(within(i, x.shape[0]), *values)), (start, *carried)
    )
    return steps[1:]


# ---- Loops over the rows of x, which is [rows, 2, 3] ----


def mapped(x):
    return map_rows(lambda row, scale: (row.sin() * scale, row.sum() > 0), x, x[0] * 2)


def scanned(x):
    return scan(lambda carry, row: ((carry / 2 + row).tanh(), (carry + row).t()), torch.zeros(2, 3), x)


def scanned_in_reverse_along_the_last_axis(x):
    return scan(lambda carry, row: (carry / 2 + row, carry * row), x[0].clone(), x.movedim(0, 2), dim=2, reverse=True)


def nested(x):
    return map_rows(lambda row: scan(lambda carry, line: (carry + line, carry * line), torch.ones(3), row), x)


def computing_with_the_counter(x):
    def body(i, total):
        window = torch.arange(i, i + 3) + torch.full((3,), i // 2)
        return ((total / 2 + x[i] * (i % 3) - window).tril(i % 2).clamp(min=-i),)

    return counted(x, torch.full((), x.shape[0]), body, torch.zeros(2, 3))


def filling_a_copy(x):
    def body(i, out):
        out = out.clone()
        out.select(0, i)[1].copy_(out.select(0, i)[0] + x.select(0, i)[1] + i)
        return (out,)

    return counted(x, torch.full((), x.shape[0]), body, x * 2)


def with_a_branch_after_the_update(x):
    def body(i, out, total, unchanged):
        row = x[i]
        out = out.select_scatter(row + total, 0, i)
        return out, torch.cond(row.sum() > 0, torch.sin, torch.cos, (total,)) + row, unchanged.clone()

    return counted(x, torch.full((), x.shape[0]), body, torch.zeros_like(x), torch.zeros(2, 3), x + 1)


def reading_the_old_row_after_the_update(x):
    def body(i, line, total):
        return line.select_scatter(total, 0, i), total / 2 + line[i]

    return counted(x, torch.full((), x.shape[0]), body, x * 2, torch.ones(2, 3))


def writing_to_the_input(x):
    def body(i, total):
        x.select(0, i).add_(total)
        return (total + 1,)

    return counted(x, torch.full((), x.shape[0]), body, torch.zeros(2, 3))


LOOPS = [
    mapped,
    scanned,
    scanned_in_reverse_along_the_last_axis,
    nested,
    computing_with_the_counter,
    filling_a_copy,
    with_a_branch_after_the_update,
    reading_the_old_row_after_the_update,
    writing_to_the_input,
]
each_loop = pytest.mark.parametrize("loop", LOOPS, ids=lambda loop: loop.__name__)


@functools.cache
def exported(loop, decompose=False):
    """Two have a transposed example, whose rows do not lie one after another."""
    is_transposed = loop in (scanned, writing_to_the_input)
    example = torch.randn(2, ROWS, 3).transpose(0, 1) if is_transposed else torch.randn(ROWS, 2, 3)
    with torch.no_grad():
        return export(loop, example, dynamic_shapes=[{0: AUTO}], decompose=decompose)


@each_loop
def test_loops_of_any_length(loop):
    in_pytorch = torch.export.load(io.BytesIO(exported(loop))).module()
    for options in {}, {"passes": False, "reference": True}, {"plan_cache_limit": 1}:
        model = keel.load(exported(loop), poison=True, **options)
        for rows in 2, 3, 11:
            assert_model_matches(model, in_pytorch, torch.randn(rows, 2, 3), runs=2)


@pytest.mark.parametrize(
    ("loop", "decompose"),
    [*((loop, False) for loop in LOOPS), (filling_a_copy, True)],
    ids=lambda x: getattr(x, "__name__", x),
)
def test_no_step_of_a_loop_works_on_all_rows(loop, decompose, keel_command, tmp_path):
    (tmp_path / "loop.pt2").write_bytes(exported(loop, decompose))
    command = [keel_command, "bench", tmp_path / "loop.pt2", "--runs", "1", "--profile", "--json"]
    steps = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["steps"]
    repeated = [step for step in steps if step["calls"] > ROWS / 4]
    assert repeated
    # A scatter works in place, and its result is all that it writes into.
    assert [step for step in repeated if math.prod(step["shape"]) >= ROWS and "scatter" not in step["kernel"]] == []


@pytest.mark.parametrize("loop", [mapped, scanned])
def test_one_row_and_none(loop):
    model, x = keel.load(exported(loop)), torch.randn(1, 2, 3)
    assert_close(model(x), loop(x))
    with pytest.raises(keel.Error):
        model(torch.randn(0, 2, 3))


def test_rows_of_different_shapes_are_not_stacked():
    model = keel.load(export(lambda x: map_rows(lambda row: row[row > 0] * 2, x), torch.ones(2, 3)))
    assert model(torch.tensor([[1.0, -1, 3], [-1, 4, 5]])).tolist() == [[2, 6], [8, 10]]
    with pytest.raises(keel.DataError, match="different shapes"):
        model(torch.tensor([[1.0, 2, 3], [4, -1, -1]]))


def test_carried_tensors_that_swap_or_share_their_memory():
    def shuffle(x, count):
        def body(i, a, b, c):
            updated = a.select_scatter(b[i] + c[0], 0, i)
            return b.clone(), updated, a.t().clone(memory_format=torch.contiguous_format)

        return counted(x, count, body, x, x * 2, x * 3)

    x = torch.randn(5, 5)
    assert_matches_eager(shuffle, x, torch.tensor(5), also=[(x, torch.tensor(n)) for n in (0, 1, 2)])


def test_an_error_in_a_later_step_leaves_the_state():
    class Lookups(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", torch.zeros(4))

        def forward(self, ids):
            self.table.add_(1)
            return map_rows(lambda i, table: table.select(0, i.item()).clone(), ids, self.table)

    runner = keel.load(export(Lookups(), torch.tensor([0, 1, 2]))).runner()
    with pytest.raises(keel.Error, match="index 4 is out of range for dimension 0, which has size 4"):
        runner(torch.tensor([0, 1, 4]))
    assert runner(torch.tensor([3, -4, 0])).tolist() == [1, 1, 1]


def test_a_write_to_a_carried_tensor_in_the_first_step_reaches_the_caller():
    def function(x, count):
        (y,) = counted(x, count, lambda i, y: (y.add_(1) * 2,), x)
        return y.add_(1), x + 0

    x = torch.randn(4)
    with torch.no_grad():
        model = assert_matches_eager(function, x, torch.tensor(3), also=[(x, torch.tensor(0))])
    assert model.inputs[0].is_written
    assert not keel.load(export(lambda x: filling_a_copy(x)[0].add_(1), torch.ones(4, 2, 3))).inputs[0].is_written


def test_a_loop_that_writes_to_state_takes_bounded_memory_and_is_undone():
    eager, x = Tally(), torch.zeros(3)
    with torch.no_grad():
        saved = export(eager, x, torch.tensor([0, 1]), dynamic_shapes=[None, {0: AUTO}])
    runner, rows = keel.load(saved, memory_limit=2 << 20).runner(), torch.arange(5000) % 16
    with pytest.raises(keel.DataError, match="index 16 is out of range"):
        runner(x, torch.cat([rows, torch.tensor([16])]))
    assert not x.any()
    assert runner(x, rows).tolist() == [5000 + 313, 5000 + 312]
    assert x.tolist() == [5000] * 3


# ---- Positions ----

VIEWS = {
    "row": lambda x, i: x.select(0, i),
    "column": lambda x, i: x.select(2, i),
    "twice": lambda x, i: x.select(1, i).select(1, 3 - i),
    "of_a_slice": lambda x, i: x[1:, ::2, 1:].select(0, i)[1:],
    "transposed": lambda x, i: x.transpose(0, 2).select(1, i).t(),
    "reshaped": lambda x, i: x.select(0, i).view(3, 10)[:, 3:].unsqueeze(1),
    "diagonal": lambda x, i: x.select(2, i).diagonal(),
    "narrow": lambda x, i: x.narrow(1, i, 2),
    "window": lambda x, i: x[:, :, i : i + 2],
    "bytes": lambda x, i: x.select(0, i).view(torch.int16),
    "as_strided": lambda x, i: x.select(0, i).as_strided((2, 2), (3, 1)),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views_at_a_position_that_is_data(name):
    def read_and_write(x, index):
        view = VIEWS[name](x, within(index, 4))
        before, kept = view.clone(), x[x > 0]
        view.add_(1)
        return before, kept, view.clone()

    x = torch.randn(5, 5, 6)
    assert_matches_eager(read_and_write, x, torch.tensor(1), also=[(x, torch.tensor(0)), (x, torch.tensor(3))], runs=1)


def test_positions_in_a_tensor_that_is_permuted_expanded_or_empty():
    def read(x, index):
        i = within(index, 3)
        return (x * 2).select(0, i), x.select(1, i), x.expand(3, 3, 4, 5).select(0, i), x[:, :0].select(0, i)

    x = torch.randn(5, 3, 4).permute(1, 2, 0)
    assert_matches_eager(read, x, torch.tensor(1), also=[(x, torch.tensor(2))])


def test_bounds_are_clamped_and_count_from_the_end():
    def between(x, bounds):
        start, end = bounds[0].item(), bounds[1].item()
        return torch.ops.aten.slice(x, 1, start, end, 2).sum(1)

    x = torch.randn(2, 7)
    model = keel.load(export(between, x, torch.tensor([1, 4])))
    for start, end in itertools.product([-9, -3, 0, 2, 7, 2**62], repeat=2):
        assert_close(model(x, torch.tensor([start, end])), x[:, start:end:2].sum(1))


def test_a_row_chosen_by_comparing_positions_may_be_none():
    def choose(x, index):
        return torch.where(torch.arange(4).view(4, 1) == index, x[:, :1].neg().expand(2, 4, 3), x), torch.where(
            torch.arange(4).view(1, 4, 1) == index, x[:, :1].neg().expand(2, 4, 3), x
        )

    x = torch.randn(2, 4, 3)
    assert_matches_eager(choose, x, torch.tensor(1), also=[(x, torch.tensor(n)) for n in (-1, 0, 3, 4)], runs=1)


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(2, 12, 3))

    def forward(self, x, position: int):
        self.keys[:, position : position + 1] = x
        return (self.keys * (torch.arange(12) <= position).unsqueeze(1)).sum(1), position + 1


@pytest.mark.parametrize("decompose", [False, True])
def test_an_integer_input_that_is_a_position(decompose):
    eager, x = Cache(), torch.randn(2, 1, 3)
    saved = export(eager, x, 3, dynamic_shapes=[None, torch.export.Dim.DYNAMIC], decompose=decompose)
    runner = keel.load(saved).runner()
    for position in range(2, 11):
        assert_close(runner(x * position, position), eager(x * position, position))
    with pytest.raises(keel.InputError, match="position"):
        runner(x, 40)


def test_sizes_and_branches_that_follow_from_positions():
    def function(x, start: int, end: int, limit):
        window = torch.ops.aten.slice(x, 0, start, end).sum() + torch.arange(start, end + 9).sum()
        chosen = torch.cond(start % 3 > 0, torch.sin, torch.cos, (x,))
        # This call needs two numbers, and stops for the second.
        return window, chosen, torch.ops.aten.hardtanh(x, start, limit.item()), torch.arange(start, end + 9)

    x, limit, dynamic = torch.arange(12.0), torch.tensor(9), torch.export.Dim.DYNAMIC
    saved = export(function, x, 2, 4, limit, dynamic_shapes=[None, dynamic, dynamic, None])
    for options in {}, {"plan_cache_limit": 1}:
        model = keel.load(saved, **options)
        for start, length in [*itertools.product([2, 3, 4, 7], [2, 3, 5])] * 2:
            assert_close(model(x, start, start + length, limit), function(x, start, start + length, limit))


def test_a_position_adds_no_stage(keel_command, tmp_path):
    saved = export(Cache(), torch.ones(2, 1, 3), 3, dynamic_shapes=[None, torch.export.Dim.DYNAMIC])
    (tmp_path / "cache.pt2").write_bytes(saved)
    listing = subprocess.run([keel_command, "info", "--ir", tmp_path / "cache.pt2"], capture_output=True, check=True)
    assert b"scatter" in listing.stdout and b"reduce" in listing.stdout


# ---- Arithmetic ----


def arithmetic(pair):
    a, b = pair[0].item(), pair[1].item()
    exact = a + b, a - b, a * b, -a, a / b, torch.sym_max(a, b), torch.sym_min(a, b), torch.sym_float(a)
    compared = a < b, a <= b, a == b, a != b, (a > b) & (a > 0), (a >= b) | (a > 0), torch.sym_not(a > b)
    compared = [torch.sym_ite(holds, 1, 0) for holds in compared]
    if pair.is_floating_point():
        return *exact, *compared, math.trunc(a)
    return *exact, *compared, a // b, a % b, torch.sym_ite(a > 0, a, b)


@pytest.mark.parametrize("dtype", [torch.int64, torch.float64], ids=str)
def test_arithmetic_on_numbers_that_are_data_is_pythons(dtype):
    model = keel.load(export(arithmetic, torch.tensor([7, 2], dtype=dtype)))
    for pair in itertools.product([-7.5, -2, 2, 7.5, 2**31 + 1], repeat=2):
        pair = torch.tensor(pair, dtype=torch.float64).to(dtype)
        results, expected = model(pair), arithmetic(pair)
        assert results == expected
        assert list(map(type, results)) == list(map(type, expected))
    for pair in [1, 0], [2**62, 2], [-(2**63), -1]:
        if pair[1] == 0 or dtype == torch.int64:
            with pytest.raises(keel.Error, match="undefined, or does not fit"):
                model(torch.tensor(pair, dtype=dtype))


def test_a_number_that_is_data_promotes_and_must_fit_as_any_number():
    def use(x, small, numbers):
        n, real = numbers[0].long().item(), numbers[1].item()
        scaled = x * real, x**n, small + n, torch.add(x, x, alpha=n), small * real
        return *scaled, small.masked_fill(small > 1, n), x.clamp(max=real)

    x, small = torch.rand(3).half(), torch.arange(3, dtype=torch.int8)
    others = [(x, small, torch.tensor([-2, 2e4]))]
    model = assert_matches_eager(use, x, small, torch.tensor([3, 0.1]), also=others, runs=1)
    for numbers in [128.0, 1], [1, 1e5]:
        with pytest.raises(keel.Error, match="does not fit"):
            model(x, small, torch.tensor(numbers))
