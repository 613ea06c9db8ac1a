"""Views, in-place writes and what outputs may share."""

import numpy as np
import pytest
import torch

import keel
from support import assert_matches_eager, export


def write_seen_through_reshape(x):
    a = x + 1
    b = a.reshape(-1)
    a.add_(1)
    return b * 2


def write_with_unused_result(x):
    y = x.clone()
    y[:, 0] = 0
    return y


def write_not_seen_through_copying_reshape(x):
    a = x + 1
    b = a.t().reshape(-1)
    a.mul_(3)
    return a, b


def reshape_aliases_only_for_the_traced_strides(x):
    a = x.t() + 1  # keeps the transposed strides, so its transpose is contiguous
    b = a.t().reshape(-1)
    b[::3] = 7
    return a


def old_value_read_after_write(x):
    y = x * 2
    before = y.clone()
    y[1:3, ::2] += 5
    return before, y


def write_from_overlapping_rows(x):
    y = x + 0
    y[1:] = y[:-1].clone()
    return y


def write_through_diagonal(x):
    y = x.clone()
    y.diagonal(1).neg_()
    return y


def write_through_raw_strides(x):
    y = x.clone()
    y.as_strided((3, 2), (7, 5), 1).fill_(9)
    return y, y.as_strided((4, 4), (2, 3), 2) * 1


def write_through_another_dtype(x):
    y = x.clone()
    y.view(torch.int32)[0] &= 0x7FFFFFFF
    return y


def metadata_changed_in_place(x):
    y = x + 1
    y.t_()
    y.unsqueeze_(0)
    y[0, 0] = 3
    return y


def writes_to_pieces(x):
    y = x.clone()
    left, right = y.chunk(2, 1)
    left.mul_(right)
    right.zero_()
    return y


def write_to_input(x):
    x[0].add_(1)
    return x.sum(1)


def input_replaced_by_its_own_flip(x):
    old = x * 1
    x.copy_(x.flip(0))
    return old


def out_argument(x):
    y = torch.empty_like(x)
    torch.add(x, 1, out=y)
    return y


@pytest.mark.parametrize("passes", [True, False])
@pytest.mark.parametrize(
    "function",
    [
        write_seen_through_reshape,
        write_with_unused_result,
        write_not_seen_through_copying_reshape,
        reshape_aliases_only_for_the_traced_strides,
        old_value_read_after_write,
        write_from_overlapping_rows,
        write_through_diagonal,
        write_through_raw_strides,
        write_through_another_dtype,
        metadata_changed_in_place,
        writes_to_pieces,
        write_to_input,
        input_replaced_by_its_own_flip,
        out_argument,
    ],
)
def test_writes_reach_exactly_the_views_that_they_do_in_eager(function, passes):
    assert_matches_eager(function, torch.randn(4, 6), passes=passes)


@pytest.mark.parametrize("decompose", [False, True])
def test_inputs_that_swap_contents(decompose):
    def swap(a, b):
        old = a.clone()
        a.copy_(b)
        b.copy_(old)
        return old

    assert_matches_eager(swap, torch.randn(5), torch.randn(5), decompose=decompose)


def test_overwriting_results_changes_neither_the_input_nor_later_results():
    def trivial(x):
        y = x + 2
        return x * 1, x + 0, x, y, y, torch.zeros(3)

    model = keel.load(export(trivial, torch.ones(3)))
    x = np.array([1, 2, 3], np.float32)
    for _ in range(3):
        results = model(x)
        assert [r.tolist() for r in results] == [[1, 2, 3]] * 3 + [[3, 4, 5]] * 2 + [[0, 0, 0]]
        for result in results:
            result[...] = -1
        assert x.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.transpose(2, 3).contiguous().transpose(2, 3),
        lambda x: x.repeat_interleave(2, 3)[..., ::2],
        lambda x: x[:1].expand(2, -1, -1, -1),
    ],
    ids=["channels_last", "transposed", "stepped", "expanded"],
)
def test_an_input_s_strides_do_not_change_the_answer(arrange):
    model = keel.load(export(lambda x: x * 2, torch.ones(2, 3, 4, 5)))
    x = arrange(torch.randn(2, 3, 4, 5))
    assert torch.equal(model(x), x * 2)


def test_a_view_that_counts_on_the_example_s_strides():
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert_matches_eager(lambda x: x.permute(0, 2, 3, 1).view(2, -1) + 1, x)


def test_a_write_reaches_a_strided_input_and_nothing_between():
    model = keel.load(export(write_to_input, torch.ones(2, 3)))
    whole = torch.zeros(2, 6)
    model(whole[:, ::2])
    assert whole.tolist() == [[1, 0, 1, 0, 1, 0], [0] * 6]


def test_a_written_input_may_not_overlap_another():
    model = keel.load(export(lambda a, b: a.add_(1) + b, torch.ones(3), torch.ones(3)))
    x = torch.ones(4)
    with pytest.raises(keel.InputError, match="overlaps"):
        model(x[:3], x[1:])
    assert x.tolist() == [1] * 4


def test_a_size_that_only_a_guard_records():
    def head(x):
        return x[: int(0.7 * x.shape[0])] * 2

    model = keel.load(export(head, torch.ones(4), dynamic_shapes=[{0: torch.export.Dim.AUTO}]))
    assert model(torch.ones(4)).tolist() == [2, 2]
    with pytest.raises(keel.InputError, match=r"0\.7"):
        model(torch.ones(10))


def test_tied_and_sliced_weights_are_stored_once():
    class Shared(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(4000, 256)
            self.head = torch.nn.Linear(256, 4000, bias=False)
            self.head.weight = self.table.weight
            self.other = torch.nn.Parameter(torch.randn(4000, 256))
            self.part = torch.nn.Parameter(self.other.detach()[100:3900])

        def forward(self, ids):
            x = self.table(ids)
            return self.head(x), x @ self.other.t(), x @ self.part.t()

    two_matrices = 2 * 4000 * 256 * 4
    ids = torch.tensor([3, 3999])
    assert_matches_eager(Shared(), ids, of_largest=1e-5, memory_limit=int(1.3 * two_matrices))


@pytest.mark.parametrize(
    "write",
    [
        lambda n: n.div_(2),
        lambda n: n.add_(0.5),
        lambda n: n.bool().mul_(n),
        lambda n: torch.sqrt(n, out=torch.empty_like(n)),
    ],
)
def test_a_result_is_not_truncated_to_fit_its_target(write, dev):
    """Export refuses these itself, so only the lazy device gets this far."""
    n = torch.tensor([1, 2, 3])
    with pytest.raises(RuntimeError, match="can't be cast"):
        write(n)
    lazy = n.to(dev)
    with pytest.raises(RuntimeError, match="cannot be written"):
        write(lazy)
    assert lazy.cpu().tolist() == [1, 2, 3]
    assert lazy.int().add_(lazy).lt_(4.5).cpu().tolist() == [1, 1, 0]


def test_a_write_through_the_cartesian_product_of_one_vector():
    model = assert_matches_eager(lambda x: torch.cartesian_prod(x).add_(1) * 2, torch.ones(3))
    assert model.inputs[0].is_written


MOVES = {
    "to a device": lambda x, other: x.to("meta"),
    "with a dtype": lambda x, other: x.to("meta", torch.float32),
    "to a tensor's": lambda x, other: x.to(other),
    "type_as": lambda x, other: x.type_as(other),
    "to a numbered CPU": lambda x, other: x.to("cpu:0"),
}


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize("case", MOVES)
def test_a_move_between_devices_is_a_copy(case, decompose):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", torch.ones(2))

        def forward(self, x):
            other = torch.zeros(2, device="meta")
            return MOVES[case](x, other).add_(1), MOVES[case](self.weight, other).mul_(3), x.to("cpu") + self.weight

    x = torch.zeros(2)
    model = keel.load(export(Model(), x, decompose=decompose))
    assert not model.has_state and not model.inputs[0].is_written
    assert [[y.tolist() for y in model(x)] for _ in range(2)] == [[[1, 1], [3, 3], [1, 1]]] * 2
