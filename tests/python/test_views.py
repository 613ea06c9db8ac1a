"""The view, split and convert operators: their values, and whether their results share storage as in PyTorch."""

import pytest
import torch

import keel
from support import assert_matches_eager, export

aten = torch.ops.aten

# Each takes a tensor of shape [2, 4, 6], and gives a tensor or several.
RESHAPES = [
    lambda x: x.reshape(-1, 6),
    lambda x: x.reshape(2, 2, 2, 3, 2),
    lambda x: x.transpose(0, 1).reshape(8, 6),
    lambda x: x.reshape_as(x.flatten(1)),
    lambda x: x.view(2, 4, 1, 2, 3),
    lambda x: x.view_as(x.unsqueeze(0)),
    lambda x: x.flatten(),
    lambda x: x.flatten(0, 1),
    lambda x: x[0, 0, 0].flatten(),
    lambda x: x[0, 0, ::2].ravel(),
    lambda x: x.ravel(),
    lambda x: x.unflatten(-1, (-1, 3)),
    lambda x: x[:, :0].reshape(0, 5),
]

UNIT_AXES = [
    lambda x: x[:1, :, :1].squeeze(),
    lambda x: x[:1, :, :1].squeeze(-1),
    lambda x: x[:1, :, :1].squeeze((0, 1)),
    lambda x: x[:1].squeeze(()),
    lambda x: x[1, 1, 1].squeeze(0),
    lambda x: x.unsqueeze(-1).unsqueeze(1),
    lambda x: torch.atleast_2d(x[0, 1]),
    lambda x: torch.atleast_3d(x[0, 0, 0], x[0, 1], x[1]),
    lambda x: x[:, :1].expand(3, -1, 5, 6),
    lambda x: x[:, :1].expand(1, 2, 0, 6),
    lambda x: x[1, 1, 1].expand_as(x),
    lambda x: torch.broadcast_tensors(x[0, :, :1], x[:, :1]),
    lambda x: torch.meshgrid(x[0, 0], x[1, :, 1], x[1, 1, 2], indexing="ij"),
    lambda x: torch.meshgrid(x[0, 0], x[1, :, 1], x[:, 1, 2], indexing="xy"),
]

PERMUTATIONS = [
    lambda x: x.permute(2, 0, -2),
    lambda x: x.transpose(0, -1),
    lambda x: x.swapaxes(0, 1).mT,
    lambda x: x[0].t(),
    lambda x: x[0].T,
    lambda x: x[0, 0].t(),
    lambda x: x[0, 0, 0].transpose(0, -1),
    lambda x: x.movedim(0, -1),
    lambda x: x.movedim((2, 0), (0, 1)),
    lambda x: x.detach().real.conj().resolve_conj(),
    lambda x: x.detach().transpose_(0, 2).unsqueeze_(1),
]

SUBSETS = [
    lambda x: x[:, 1:3, -5:100:2],
    lambda x: x[:, 3:1],
    lambda x: x[:, -100:-1],
    lambda x: x[:, 4:, 6:],
    lambda x: x.select(1, -1),
    lambda x: x.narrow(2, -4, 3),
    lambda x: x.diagonal(),
    lambda x: x.diagonal(1, 2, 1),
    lambda x: x.diagonal(-1, 0, 2),
    lambda x: x.diagonal(9, 1, 2),
    lambda x: torch.linalg.diagonal(x, offset=3),
    lambda x: x.unfold(2, 3, 2),
    lambda x: x.unfold(1, 0, 3),
    lambda x: x[0, 0, 0].unfold(0, 1, 1),
    lambda x: x.as_strided((3, 3), (2, 5), 4),
    lambda x: x[1].as_strided((2, 2), (1, 1)),
]

SPLITS = [
    lambda x: x.split(4, -1),
    lambda x: x.split([1, 0, 3], 1),
    lambda x: x.chunk(4, 2),
    lambda x: x[:, :0].chunk(3, 1),
    lambda x: x.unbind(1),
    lambda x: x.tensor_split(4, 2),
    lambda x: x.tensor_split([4, 2, -1, 9], 2),
    lambda x: x.hsplit(2),
    lambda x: x[0, 0].hsplit([1]),
    lambda x: x.vsplit([1]),
    lambda x: x.dsplit(3),
]

CONVERSIONS = [
    lambda x: x.to(x.dtype),
    lambda x: x.to(x.dtype, copy=True),
    lambda x: x.to("cpu"),
    lambda x: x.to("cpu", torch.float64),
    lambda x: x.to(x.long()),
    lambda x: x.type_as(x),
    lambda x: x.type_as(x.half()),
    lambda x: x.clone(),
    lambda x: x.mT.contiguous(),
    lambda x: x.mT.to(memory_format=torch.contiguous_format),
    lambda x: x[None].to(memory_format=torch.channels_last),
    lambda x: x[None].permute(0, 3, 1, 2).to(memory_format=torch.channels_last),
    lambda x: x[None].permute(0, 3, 1, 2).to(memory_format=torch.contiguous_format),
    lambda x: x[None].contiguous(memory_format=torch.channels_last).as_strided((48,), (1,)),
    lambda x: x.permute(2, 0, 1).clone().as_strided((48,), (1,)),
    lambda x: aten.copy(x, x[0, 0].int()),
    lambda x: aten.narrow_copy(x, 1, 1, 2),
    lambda x: aten.split_copy(x, 1),
]

GROUPS = {
    "reshapes": RESHAPES,
    "unit axes": UNIT_AXES,
    "permutations": PERMUTATIONS,
    "subsets": SUBSETS,
    "splits": SPLITS,
    "conversions": CONVERSIONS,
}

STRIDES = {
    "contiguous": lambda x: x.clone(),
    "permuted": lambda x: x.permute(2, 0, 1).contiguous().permute(1, 2, 0),
    "with gaps": lambda x: torch.cat([x, x], 2)[:, :, 1:7],
}


def numbered(*shape):
    return torch.arange(float(torch.Size(shape).numel())).reshape(shape)


@pytest.mark.parametrize(
    ("strides", "decompose"), [("contiguous", False), ("contiguous", True), ("permuted", False), ("with gaps", False)]
)
@pytest.mark.parametrize("group", GROUPS)
def test_a_later_write_shows_exactly_where_it_does_in_pytorch(group, strides, decompose):
    def program(x):
        base = STRIDES[strides](x)
        results = [operation(base) for operation in GROUPS[group]]
        base.mul_(2)
        return results

    assert_matches_eager(program, numbered(2, 4, 6), decompose=decompose, rtol=0, atol=0)


@pytest.mark.parametrize("decompose", [False, True])
def test_writes_through_views_reach_the_base(decompose):
    def program(x):
        y = x.clone()
        y.view(-1)[::5].neg_()
        y.movedim(0, 2).chunk(2)[1].add_(100)
        y.diagonal(1, 1, 2).copy_(x[0, 0, :4].int())
        y.unfold(2, 2, 2)[:, :, 1].mul_(3)
        y.to(y.dtype).unbind(1)[0].sub_(7)
        y.mT.reshape(-1).zero_()  # a copy
        return y

    assert_matches_eager(program, numbered(2, 4, 6), decompose=decompose)


def test_bits_are_viewed_as_other_dtypes():
    def program(x):
        y = x.clone()
        y.view(torch.int32)[0].add_(1)
        return y, y.view(torch.uint8), y[:, 2:].view(torch.int64), y.t().view(torch.int32)

    assert_matches_eager(program, torch.randn(3, 6), rtol=0, atol=0)


def test_every_dtype_converts_to_every_other():
    dtypes = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
    dtypes += [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    x = torch.tensor([0, 0.4, 1, 2.5, -1.9, 100.7, -127.3], dtype=torch.float64)
    inputs = [x.to(dtype) for dtype in dtypes]
    assert_matches_eager(lambda *xs: [x.to(dtype) for x in xs for dtype in dtypes], *inputs, rtol=0, atol=0)


def test_sizes_follow_the_input():
    def program(x):
        rows = x.shape[0]
        return x.view(2 * rows, -1)[1 : rows + 1], x[:1].expand(rows + 1, -1), x.narrow(0, rows - 1, 1), x + x.numel()

    shapes = [{0: torch.export.Dim.AUTO}]
    assert_matches_eager(program, numbered(5, 6), dynamic_shapes=shapes, also=[(numbered(9, 6),), (numbered(3, 6),)])


def test_resizing_shows_the_start_of_the_storage():
    assert_matches_eager(lambda x: (x.clone().resize_(2, 2), aten.resize(x, [3, 4])), numbered(2, 6))


def test_resizing_to_more_elements_is_refused():
    with pytest.raises(keel.UnsupportedError, match="resizing"):
        keel.load(export(lambda x: x.clone().resize_(20), numbered(2, 6)))(numbered(2, 6))


def test_a_view_accepts_an_input_whose_strides_would_stop_pytorch():
    model = keel.load(export(lambda x: x.contiguous().view(-1), numbered(3, 4)))
    transposed = numbered(4, 3).t()
    assert torch.equal(model(transposed), transposed.reshape(-1))


@pytest.mark.parametrize("part", [slice(5, 15), slice(0, 20, 2)])
def test_addressing_the_storage_around_an_input_is_refused(part):
    example = numbered(20)[part]
    with pytest.raises(keel.UnsupportedError, match="was a view when exported"):
        keel.load(export(lambda x: x.as_strided((2, 2), (1, 2), 0), example))(example)
