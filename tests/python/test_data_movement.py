"""Joining, rearranging, padding, indexing and scattering, against eager PyTorch."""

import pytest
import torch
import torch.nn.functional as F

import keel
from support import assert_close, assert_matches_eager, export

as_exported_and_decomposed = pytest.mark.parametrize("decompose", [False, True], ids=["exported", "decomposed"])


def numbered(*shape, dtype=torch.float32):
    """Elements that all differ, so that one in the wrong place shows."""
    return torch.arange(1, torch.Size(shape).numel() + 1).reshape(shape).to(dtype)


def check(function, *args, **options):
    return assert_matches_eager(function, *args, rtol=0, atol=0, **options)


@as_exported_and_decomposed
def test_joining(decompose):
    def join(x, whole, legacy_empty):
        return (
            torch.cat([x, whole, x], -1),
            torch.cat([legacy_empty, x, x[:0]]),
            torch.stack([x, whole], 1),
            torch.hstack([x[0], x[1, 1]]),
            torch.vstack([x, x[0]]),
            torch.dstack([x[0], x[1]]),
            torch.column_stack([x, x[:, 0]]),
            torch.block_diag(x, x[0], x[0, 0]),
            torch.cartesian_prod(x[0], x[:, 0]),
            torch.diff(x, n=2, prepend=x[:, :1], append=x * x),
        )

    check(
        join,
        numbered(2, 3),
        numbered(2, 3, dtype=torch.int64),
        torch.empty(0, dtype=torch.float64),
        decompose=decompose,
    )


def test_padding_sequences():
    pad = torch.nn.utils.rnn.pad_sequence
    check(lambda x: (pad([x, x[:1]]), pad([x[:2], x], True, -1.0, "left")), numbered(3, 2))


@as_exported_and_decomposed
def test_repeating(decompose):
    def repeat(x, counts):
        return (
            x.repeat(2, 1, 3),
            x.repeat(0, 2),
            x.tile(2),
            x.repeat_interleave(2, 0),
            x.repeat_interleave(counts, 1),
            x.repeat_interleave(counts, -1, output_size=5),
        )

    x = numbered(2, 3)
    check(repeat, x, torch.tensor([2, 0, 3]), also=[(x, torch.tensor([0, 5, 0]))], decompose=decompose)


@as_exported_and_decomposed
def test_rearranging(decompose):
    def rearrange(x):
        return (
            x.roll((-1, 7), (1, 3)),
            x.roll(5),
            x.flip(0, -1),
            [x.rot90(turns, (3, 1)) for turns in (-1, 0, 1, 2)],
            F.pixel_shuffle(x, 2),
            F.pixel_unshuffle(x, 2),
            F.channel_shuffle(x, 2),
            [x.tril(-1), x.triu(2), x.triu(-100)],
            [x[0, 0].diag(offset) for offset in (-1, 3, 9)],
            x[0].diag_embed(-1, 3, 1),
        )

    check(rearrange, numbered(2, 4, 2, 6, dtype=torch.int16), decompose=decompose)


@as_exported_and_decomposed
@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding(mode, decompose):
    def pad(x):
        return F.pad(x[0], (2, 1), mode), F.pad(x, (1, -1, 0, 2), mode), F.pad(x, (-1, 2, 1, 1, 1, 0), mode)

    check(pad, numbered(2, 3, 4, 5), decompose=decompose)


def test_autocast_widens_some_paddings():
    def pad(x):
        with torch.autocast("cpu", torch.bfloat16):
            modes = ("constant", "reflect", "replicate", "circular")
            return [F.pad(x, (1,) * count, mode) for mode in modes for count in (4, 6)]

    check(pad, numbered(1, 2, 2, 2, dtype=torch.bfloat16))


@as_exported_and_decomposed
def test_indexing_with_integers(decompose):
    def index(x, i, j):
        positions = j.expand(2, 2, 2)
        return (
            [x[i], x[:, i], x[i, j], x[:, i, j], x[i, :, j], x[..., j.int()], x[j[:0]]],
            [x.index_select(1, j), x.gather(2, positions), x.take(i), x.take_along_dim(j[None, None], 2)],
            F.one_hot(j, 4),
        )

    check(index, numbered(3, 4, 5), torch.tensor([[0], [-1], [2]]), torch.tensor([3, 0]), decompose=decompose)


@as_exported_and_decomposed
def test_data_decides_the_shape(decompose):
    def select(x, mask):
        return (
            [x[mask], x.movedim(2, 0)[:, mask], x.masked_select(mask[..., None])],
            [mask.nonzero(), *torch.where(mask), torch.nonzero_static(mask, size=3, fill_value=-7)],
        )

    x = numbered(2, 3, 2)
    mask = torch.tensor([[True, False, True], [False, True, False]])
    check(select, x, mask, also=[(x, mask & False), (x, mask | True)], decompose=decompose)


@as_exported_and_decomposed
def test_writing_by_index(decompose):
    def write(x, i, mask):
        y = x.clone()
        y[:, i] = -x[:, :2]
        y[i, :, i] = 0.5
        y[mask] = x[0, 0]
        y[y > 50] = 0
        repeated = torch.cat([i, i])
        return (
            y,
            x.index_put((repeated,), x[0], accumulate=True),
            x.index_put((mask,), x[:, 0]),
            x.index_add(1, repeated, x, alpha=2),
            x.index_fill(2, i - 3, 9),
            x.put(repeated, x[0, :, 0], accumulate=True),
            x.masked_scatter(mask[..., None], -x),
        )

    check(write, numbered(3, 4, 5), torch.tensor([2, 0]), torch.eye(3, 4, dtype=torch.bool), decompose=decompose)


@pytest.mark.parametrize("dtype", [torch.int32, torch.bfloat16, torch.float64])
def test_scattering_with_each_reduction(dtype):
    def scatter(x, index):
        source = 4 - x
        reduced = [
            (
                x.scatter_reduce(1, index, source, reduction, include_self=include_self),
                x.index_reduce(1, index[0], source[:, :3], reduction, include_self=include_self),
            )
            for reduction in ("prod", "mean", "amax", "amin")
            for include_self in (False, True)
        ]
        return reduced, x.scatter(1, index[:, :2], source), x.scatter(1, index, 7), x.scatter_add(1, index, source)

    check(scatter, numbered(2, 4, dtype=dtype), torch.tensor([[3, 0, 3], [1, 2, 1]]))


def test_functional_writes_through_views():
    def write(x):
        return (
            x.slice_scatter(-x[:, :2], 1, -3, 100, 2),
            x.select_scatter(-x[0], 0, -1),
            x.diagonal_scatter(-x[0, :, :2], 1, 2, 0),
            torch.as_strided_scatter(x, -x[0, :2, :2], (2, 2), (1, 7), 3),
            x.reshape(-1, 2).clone().fill_diagonal_(0, wrap=True),
        )

    check(write, numbered(3, 4, 5))


def test_a_view_can_follow_a_channels_last_result():
    def pixels(x):
        x = x.contiguous(memory_format=torch.channels_last)
        results = [torch.cat([x, x], 1), F.pad(x, (1, 1)), x.flip(2)]
        for result in results:
            result.permute(0, 2, 3, 1).view(-1)[::3] = 0
        # Export takes these two to be contiguous, although in eager they are not.
        return results, x.roll(1, 1).contiguous().view(-1), F.channel_shuffle(x, 3).contiguous().view(-1)

    check(pixels, numbered(2, 3, 4, 5))


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(1, 2, 4096, 16))
        self.register_buffer("values", torch.zeros(1, 2, 4096, 16))

    def forward(self, positions, rows):
        self.keys.index_copy_(2, positions, rows)
        self.values[:, :, positions] = rows
        return self.keys[:, :, :4] + self.values[:, :, :4]


def test_a_cache_is_written_in_place_and_survives_a_bad_index():
    rows = numbered(1, 2, 2, 16)
    runner = check(Cache(), torch.tensor([1, 3]), rows).runner()
    with pytest.raises(keel.DataError, match=r"index 4096 .* size 4096"):
        runner(torch.tensor([0, 4096]), rows)
    assert_close(runner(torch.tensor([1, 3]), rows), Cache()(torch.tensor([1, 3]), rows))


@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (lambda x, i: x[i], [0, -4], "index -4 .* size 3"),
        (lambda x, i: x.index_select(0, i), [0, -1], "index -1 .* size 3"),
        (lambda x, i: x.scatter(0, i, 1.0), [3, 0], "index 3 .* size 3"),
        (lambda x, i: F.one_hot(i, 3), [0, 3], "num_classes"),
        (lambda x, i: x[:2].repeat_interleave(i, output_size=1), [1, 1], "output_size"),
        (lambda x, i: x[:2].masked_scatter(i > 0, x[:1]), [1, 1], "more true elements"),
    ],
)
def test_bad_data_is_an_error_and_the_next_call_works(function, bad, message):
    x, good = numbered(3), torch.tensor([0, 1])
    model = keel.load(export(function, x, good))
    with pytest.raises(keel.DataError, match=message):
        model(x, torch.tensor(bad))
    assert_close(model(x, good), function(x, good))


@pytest.mark.parametrize("function", [lambda x, i: F.embedding(i, x), lambda x, i: x.t().index_select(1, i)])
def test_an_index_is_checked_even_where_the_rows_are_empty(function):
    table = torch.zeros(3, 0)
    model = assert_matches_eager(function, table, torch.tensor([0, 2]))
    for bad in torch.tensor([[0, 3], [-1, 0]]):
        with pytest.raises(RuntimeError, match="out of DATA bounds"):
            function(table, bad)
        with pytest.raises(keel.DataError, match="out of range"):
            model(table, bad)


@pytest.mark.parametrize("picks", [600, 9000], ids=["saved by rows", "saved whole"])
def test_a_late_bad_index_leaves_the_state_as_it_was(picks):
    class Totals(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("totals", numbered(4000, 64))

        def forward(self, index, rows):
            return self.totals.index_add_(0, index, rows).sum()

    index, rows = torch.arange(picks) % 4000, torch.ones(picks, 64)
    runner = keel.load(export(Totals(), index, rows), threads=2).runner()
    index[-1] = 4000
    with pytest.raises(keel.DataError, match="index 4000 is out of range"):
        runner(index, rows)
    assert_close(runner.state()["totals"], numbered(4000, 64), rtol=0, atol=0)
