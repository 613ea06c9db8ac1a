"""Neural network layers against eager PyTorch, where OpInfo's samples do not reach."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.modules.linear_cross_entropy import _linear_cross_entropy_batch_chunked

import keel
from archives import graph_of, with_json
from support import assert_close, assert_matches_eager, export

aten = torch.ops.aten
both_forms = pytest.mark.parametrize("decompose", [False, True], ids=["exported", "decomposed"])
half_types = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


# ---- Recurrent layers ----


@pytest.mark.parametrize("bias", [True, False])
def test_recurrent_cells(bias):
    x, hidden, memory = torch.randn(3, 5), torch.randn(3, 7), torch.randn(3, 7)
    assert_matches_eager(nn.LSTMCell(5, 7, bias), x, (hidden, memory))
    for cell in nn.GRUCell(5, 7, bias), nn.RNNCell(5, 7, bias), nn.RNNCell(5, 7, bias, "relu"):
        assert_matches_eager(cell, x, hidden)


# ---- Running statistics ----


class WithStatistics(nn.Module):
    """Shows the statistics that a norm has gathered, beside its output."""

    def __init__(self, norm):
        super().__init__()
        self.norm = norm

    def forward(self, x):
        return self.norm(x), self.norm.running_mean.clone(), self.norm.running_var.clone()


@both_forms
@pytest.mark.parametrize("kind", [nn.BatchNorm2d, nn.InstanceNorm2d])
def test_training_updates_running_statistics(kind, decompose):
    module = WithStatistics(kind(3, momentum=0.3, affine=True, track_running_stats=True))
    model = assert_matches_eager(module, torch.randn(4, 3, 5, 2) * 3 + 1, decompose=decompose)
    assert model.has_state


def test_batch_norm_in_evaluation_mode_has_no_state():
    assert not assert_matches_eager(nn.BatchNorm1d(3).eval(), torch.randn(4, 3)).has_state


# ---- Half precision ----


def small_networks():
    yield nn.Sequential(nn.Linear(40, 24), nn.LayerNorm(24), nn.GELU(), nn.Linear(24, 8)), (2, 5, 40)
    yield nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=8)), (2, 3, 9, 9)
    yield nn.Sequential(nn.ConvTranspose1d(4, 8, 3, 2), nn.GroupNorm(2, 8), nn.AvgPool1d(2), nn.RMSNorm(6)), (2, 4, 6)
    yield nn.TransformerEncoderLayer(16, 2, 32, batch_first=False), (5, 2, 16)
    yield nn.GRU(6, 8), (5, 2, 6)
    yield nn.LSTM(6, 8), (5, 2, 6)


@half_types
def test_half_weights(dtype):
    for module, shape in small_networks():
        assert_matches_eager(
            module.eval().to(dtype), torch.randn(shape).to(dtype), of_largest=3 * torch.finfo(dtype).eps
        )


def test_autocast_gives_each_operator_its_dtype():
    def region(x, weight, image, kernel):
        with torch.autocast("cpu", torch.bfloat16):
            y = F.linear(x, weight)
            return (
                y,
                x @ weight.T,
                x @ weight[0],
                torch.mv(x, weight[0]),
                torch.einsum("ik,jk->ij", x, weight),
                torch.einsum("ik,jk->ijk", x, weight),
                torch.einsum("ik->i", x),
                torch.tensordot(x, weight, ([1], [1])),
                torch.inner(x, weight),
                torch.inner(x[0], weight[0]),
                torch.tensordot(x, x, 2),
                torch.matrix_power(x[:, :4], 1),
                torch.matrix_power(x[:, :4], 2),
                torch.linalg.multi_dot([x, weight.T, weight]),
                F.layer_norm(y, (6,), weight[:, 0]),
                F.mse_loss(y, x[:, :6]),
                F.cross_entropy(y, torch.arange(4)),
                torch.cdist(y, y + 1),
                F.conv2d(image, kernel),
                F.max_pool3d(F.conv2d(image, kernel), 2),
                F.scaled_dot_product_attention(image, image, image),
            )

    arguments = torch.randn(4, 8), torch.randn(6, 8), torch.randn(2, 3, 6, 6), torch.randn(4, 3, 3, 3)
    assert_matches_eager(region, *arguments, of_largest=2e-2)


# ---- Embedding bags ----

MODES = pytest.mark.parametrize("mode", ["sum", "mean", "max"])
TABLE = torch.linspace(-1, 1, 40).sin().reshape(10, 4)
INDICES = torch.tensor([3, 9, 0, 3, 7])


@MODES
@both_forms
def test_empty_bags_are_zeros(mode, decompose):
    def bags(table, indices, offsets):
        return F.embedding_bag(indices, table, offsets, mode=mode)

    arguments = TABLE, INDICES, torch.tensor([0, 1, 1, 3, 5])
    model = assert_matches_eager(bags, *arguments, decompose=decompose)
    assert not model(*arguments)[[1, 4]].any()


@pytest.mark.parametrize("operator", [aten._embedding_bag, aten._embedding_bag_forward_only])
@pytest.mark.parametrize("mode", [0, 1, 2])
@pytest.mark.parametrize(("include_last", "padding"), [(False, -1), (True, -1), (False, 3)])
def test_all_four_outputs_of_embedding_bag(operator, mode, include_last, padding):
    def bags(table, indices, offsets):
        outputs = operator(table, indices, offsets, False, mode, False, None, include_last, padding)
        return outputs, [output + 1 for output in outputs]

    assert_matches_eager(bags, TABLE, INDICES, torch.tensor([0, 1, 1, 3, 5]))


@MODES
def test_embedding_bag_without_offsets_has_no_bags(mode):
    def bags(table, indices, offsets):
        return F.embedding_bag(indices, table, offsets, mode=mode)

    arguments = TABLE, INDICES, torch.zeros(0, dtype=torch.long)
    assert keel.load(export(bags, *arguments))(*arguments).shape == (0, 4)


@MODES
@pytest.mark.parametrize("offsets", [[0, 3, 1, 5], [0, 1, 3, 4], [0, 1, 3, 6], [1, 2, 3, 5], [0, -1, 3, 5]], ids=str)
def test_bad_offsets_fail_and_the_next_call_works(mode, offsets):
    def bags(table, indices, offsets):
        return F.embedding_bag(indices, table, offsets, mode=mode, include_last_offset=True)

    good = TABLE, INDICES, torch.tensor([0, 1, 3, 5])
    runner = keel.load(export(bags, *good)).runner()
    with pytest.raises(keel.Error, match="offset"):
        runner(TABLE, INDICES, torch.tensor(offsets))
    assert_close(runner(*good), bags(*good))


@pytest.mark.parametrize("count", [3, 100_000])
@pytest.mark.parametrize("bad", [10, -1])
def test_an_id_outside_the_table_fails_and_the_next_call_works(count, bad):
    module, ids = nn.Embedding(10, 4).requires_grad_(False), torch.randint(10, (count,))
    runner = keel.load(export(module, ids), threads=2).runner()
    with pytest.raises(keel.Error, match=str(bad)):
        runner(torch.cat([ids[1:], torch.tensor([bad])]))
    assert_close(runner(ids), module(ids))


# ---- Attention ----


def masks_hiding(hidden):
    return ~hidden, torch.zeros(hidden.shape).masked_fill(hidden, -torch.inf)


@both_forms
def test_a_fully_masked_row_of_attention_is_zeros(isa, decompose):
    q, k, v = torch.randn(3, 2, 2, 5, 8).unbind()
    hidden = torch.zeros(5, 5, dtype=torch.bool)
    hidden[2] = True
    for mask in masks_hiding(hidden):
        model = assert_matches_eager(F.scaled_dot_product_attention, q, k, v, mask, decompose=decompose)
        assert not model(q, k, v, mask)[:, :, 2].any()


def test_a_fully_masked_row_of_handwritten_attention_is_nan(isa):
    def attention(q, k, v, hidden):
        return (q @ k.mT).masked_fill(hidden, -torch.inf).softmax(-1) @ v

    arguments = *torch.randn(3, 2, 2, 5, 8).unbind(), (torch.arange(5) == 2).reshape(5, 1)
    assert assert_matches_eager(attention, *arguments)(*arguments)[:, :, 2].isnan().all()


def test_attention_whose_first_keys_are_all_masked(isa):
    q, k, v = torch.randn(1, 2, 9, 16), torch.randn(1, 2, 900, 16), torch.randn(1, 2, 900, 16)
    for mask in masks_hiding((torch.arange(900) < 700).reshape(1, 900)):
        assert_matches_eager(F.scaled_dot_product_attention, q, k, v, mask)


@pytest.mark.parametrize(
    ("query", "key", "value", "options"),
    [
        ((5, 8), (7, 8), (7, 3), {"is_causal": True}),
        ((2, 5, 8), (1, 7, 8), (7, 3), {"scale": 0.7}),
        ((1, 1, 5, 8), (2, 3, 7, 8), (2, 1, 7, 8), {}),
        ((2, 3, 2, 5, 8), (2, 1, 2, 7, 8), (3, 2, 7, 8), {"is_causal": True}),
        ((2, 6, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8), {"enable_gqa": True}),
        ((2, 6, 5, 8), (2, 2, 7, 8), (2, 3, 7, 8), {"enable_gqa": True}),
        ((2, 2, 5, 8), (2, 2, 0, 8), (2, 2, 0, 8), {}),
    ],
)
def test_attention_shapes(query, key, value, options):
    def attention(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, **options)

    assert_matches_eager(attention, torch.randn(query), torch.randn(key), torch.randn(value))


def test_the_attention_kernels_of_a_gpu():
    aten = torch.ops.aten

    def on_a_gpu(q, k, v, bias):
        flash = aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True, scale=0.3)
        efficient = aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, 0.0, True)
        cudnn = aten._scaled_dot_product_cudnn_attention(q, k[:, :1], v[:, :1], bias, False)
        return flash[0], efficient[0], cudnn[0], efficient[1][..., :3], aten._scaled_dot_product_attention_math(q, k, v)

    q, k, v, bias = torch.randn(2, 2, 3, 8), torch.randn(2, 2, 5, 8), torch.randn(2, 2, 5, 8), torch.randn(2, 2, 3, 5)
    seen = torch.ones(3, 5, dtype=torch.bool)
    causal_bias = bias.masked_fill(~seen.tril(), -torch.inf)
    expected = (
        F.scaled_dot_product_attention(q, k, v, seen.tril(2), scale=0.3),
        F.scaled_dot_product_attention(q, k, v, causal_bias),
        F.scaled_dot_product_attention(q, k[:, :1], v[:, :1], bias, enable_gqa=True),
        (q @ k.mT / 8**0.5 + causal_bias).logsumexp(-1),
        aten._scaled_dot_product_attention_math(q, k, v),
    )
    assert_close(keel.load(export(on_a_gpu, q, k, v, bias))(q, k, v, bias), expected)


def test_attention_dropout_drops_weights_and_rescales_the_rest():
    def attention(q, k, v, dropout=0.25):
        return F.scaled_dot_product_attention(q, k, v, dropout_p=dropout)

    # With the identity for values, the output is the weights.
    arguments = torch.randn(1, 1, 100, 8), torch.randn(1, 1, 100, 8), torch.eye(100).reshape(1, 1, 100, 100)
    runner = keel.load(export(attention, *arguments)).runner()
    runner.seed(0)
    weights = runner(*arguments)
    kept = weights != 0
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.02)
    assert_close(weights[kept], attention(*arguments, dropout=0)[kept] / 0.75)


# ---- Resizing ----

RESIZE_MODES = [
    {"mode": "nearest"},
    {"mode": "nearest-exact"},
    {"mode": "bilinear"},
    {"mode": "bilinear", "align_corners": True},
    {"mode": "bilinear", "antialias": True},
    {"mode": "bicubic"},
    {"mode": "bicubic", "align_corners": True},
    {"mode": "bicubic", "antialias": True},
    {"mode": "lanczos", "antialias": True},
]


@pytest.mark.parametrize("options", RESIZE_MODES, ids=lambda options: "-".join(map(str, options.values())))
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.uint8], ids=str)
def test_resizing(options, dtype):
    def resize(x):
        by_size = [F.interpolate(x, size, **options) for size in [(1, 1), (5, 50), (13, 7), (97, 41)]]
        return by_size + [F.interpolate(x, scale_factor=s, **options) for s in [0.37, (1.03, 2.02), (1.7, 0.5), 4.1]]

    image = torch.randint(256, (2, 3, 13, 22)).to(dtype, memory_format=torch.channels_last)
    assert_matches_eager(resize, image, of_largest=1e-5 if dtype == torch.float32 else 1e-12)


def test_a_scale_factor_that_is_a_tensor_is_read_for_its_value():
    def resize(x, scale):
        return F.interpolate(x, scale_factor=2.5, mode="linear")

    def scale_by_the_input(document):
        graph = graph_of(document)
        graph["nodes"][0]["inputs"][-1]["arg"] = {"as_tensors": [graph["inputs"][1]["as_tensor"]]}

    x, scale = torch.randn(1, 2, 5), torch.tensor(2.5)
    assert_close(keel.load(with_json(export(resize, x, scale), scale_by_the_input))(x, scale), resize(x, scale))


# ---- Backward operators ----

ALL = [True] * 3


@pytest.mark.parametrize(("transposed", "groups"), [(False, 1), (False, 2), (True, 1), (True, 2)])
def test_convolution_backward(transposed, groups):
    x, weight = torch.randn(2, 4, 8, 9), torch.randn((4, 6 // groups, 3, 2) if transposed else (6, 4 // groups, 3, 2))
    options = [2, 1], [1, 2], [1, 2], transposed, [int(transposed), 0], groups
    grad = torch.randn_like(aten.convolution(x, weight, None, *options))
    assert_matches_eager(lambda *t: aten.convolution_backward(*t, [6], *options, ALL), grad, x, weight, of_largest=1e-5)


def test_pooling_backward():
    def gradients(x):
        window = [3, 2], [2, 1], [1, 1]
        pooled, indices = aten.max_pool2d_with_indices(x, *window, [1, 1], True)
        return (
            aten.max_pool2d_with_indices_backward(pooled, x, *window, [1, 1], True, indices),
            aten.avg_pool2d_backward(pooled, x, *window, True, True, None),
            aten.avg_pool2d_backward(pooled, x, *window, True, False, None),
            aten.avg_pool2d_backward(pooled, x, *window, True, False, 5),
            aten._adaptive_avg_pool2d_backward(pooled, x),
        )

    assert_matches_eager(gradients, torch.randn(2, 3, 8, 7))


def test_norm_backward():
    def gradients(grad, x, weight):
        _, *layer = aten.native_layer_norm(x, [6], weight, weight, 1e-5)
        _, *group = aten.native_group_norm(x, weight, None, 2, 6, 6, 3, 1e-5)
        return (
            aten.native_layer_norm_backward(grad, x, [6], *layer, weight, weight, ALL),
            aten.native_group_norm_backward(grad, x, *group, weight, 2, 6, 6, 3, ALL),
        )

    assert_matches_eager(gradients, torch.randn(2, 6, 6), torch.randn(2, 6, 6), torch.randn(6), of_largest=1e-5)


@pytest.mark.parametrize("by_frequency", [False, True])
def test_embedding_backward(by_frequency):
    def gradient(grad, indices):
        return aten.embedding_dense_backward(grad, indices, 10, 7, by_frequency)

    assert_matches_eager(gradient, torch.randn(5, 4), INDICES)


# ---- Other overloads ----


@both_forms
@pytest.mark.parametrize("axis", [0, 1, 2, None])
def test_weight_norm(axis, decompose):
    module = nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 6, 3), dim=axis)
    module.parametrizations.weight.original0.data.mul_(2)
    assert_matches_eager(module, torch.randn(2, 4, 9), decompose=decompose)


@pytest.mark.parametrize(
    "equation",
    ["iij,jk,kl->li", "...ab,b...c,cd", "aab,cd,ef->f", "a b c, c d, d a -> b", "Zab,bA,Az", "ab...,b...,ca->c"],
)
def test_einsum_of_three_operands(equation):
    operands = torch.randn(3, 3, 3), torch.randn(3, 3), torch.randn(3, 3)
    assert_matches_eager(lambda *t: torch.einsum(equation, *t), *operands)


def test_integer_products_are_exact():
    big = torch.tensor([2**53 + 1, 0, 1])
    assert_matches_eager(
        torch.dot, torch.tensor([1, 2, 3]), torch.tensor([3, 4, 5]), also=[(big, torch.tensor([1, 5, 0]))]
    )


@pytest.mark.parametrize("operator", [aten.fractional_max_pool2d, aten.fractional_max_pool3d])
def test_fractional_max_pool_with_given_samples(operator):
    rank = 2 if operator is aten.fractional_max_pool2d else 3
    x = torch.randn(2, 3, *[9, 12, 7][:rank]).round()
    x[x == 2] = torch.nan
    assert_matches_eager(lambda x, u: operator(x, [2, 3, 2][:rank], [5, 4, 1][:rank], u), x, torch.rand(2, 3, rank))


def test_convolution_over_no_channels_gives_no_channels():
    assert_matches_eager(F.conv2d, torch.randn(8, 0, 4, 1), torch.randn(1, 0, 1, 1))


@both_forms
def test_bilinear(decompose):
    assert_matches_eager(nn.Bilinear(3, 4, 5), torch.randn(2, 6, 3), torch.randn(2, 6, 4), decompose=decompose)


def test_results_have_the_strides_that_later_views_need():
    def block(x, kernel):
        tokens = F.max_pool2d(F.conv2d(x, kernel), 2).permute(0, 2, 3, 1).view(2, 9, 2, 4).transpose(1, 2)
        attended = F.scaled_dot_product_attention(tokens, tokens, tokens)
        attended.transpose(1, 2).view(2, 9, 8)[:, 0] = 0
        return attended

    x = torch.randn(2, 3, 8, 8).contiguous(memory_format=torch.channels_last)
    assert_matches_eager(block, x, torch.randn(8, 3, 3, 3), of_largest=1e-5)


def test_values_that_are_not_finite_spread_as_in_eager():
    def operators(x):
        return (
            F.interpolate(x, (4, 9), mode="bilinear"),
            F.interpolate(x, (7, 3), mode="bicubic"),
            F.max_pool2d(x, 2, 1, 1, 2, ceil_mode=True, return_indices=True),
            torch.addmm(torch.ones(4, 4), x[0, 1], x[0, 0].T, alpha=0),
            torch.cdist(x[0, 1], x[0, 0], torch.inf),
            torch.cdist(x[0, 1], x[0, 0], 0),
            F.pdist(x[0, 1], 0),
            F.grid_sample(torch.arange(27.0).view(1, 1, 3, 3, 3), x[None, ..., :3], "nearest", "border", False),
        )

    x = torch.randn(1, 2, 4, 5)
    x[0, 0, 1, 1], x[0, 1, 2, 2] = torch.inf, torch.nan
    assert_matches_eager(operators, x)


def test_the_gradients_that_a_chunked_linear_cross_entropy_gives():
    def function(*args):
        return _linear_cross_entropy_batch_chunked(
            *args, "mean", 1, 0.0, 2, "accurate", torch.float32, False, *[True] * 3
        )

    targets = torch.tensor([0, 1, 2, 4, 4, 3])
    assert_matches_eager(function, torch.randn(6, 4), torch.randn(5, 4), targets, torch.randn(5), torch.rand(5))


class IntegerProducts(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.register_buffer("weight", torch.randint(-120, 250, (20, 70)).to(dtype))

    def forward(self, x, image):
        filters = self.weight[:6, :18].reshape(6, 2, 3, 3)
        thin = x @ x[0], x[:, 0] @ x, x[:, :1] @ x[:1], x[0] @ x[1]
        return F.linear(x, self.weight), x.T @ x, *thin, F.conv2d(image, filters, padding=1)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])
def test_integer_products_wrap_as_eagers_do(dtype):
    inputs = [torch.randint(-(2**62), 2**62, shape).to(dtype) for shape in [(9, 70), (1, 2, 9, 40)]]
    assert_matches_eager(IntegerProducts(dtype), *inputs, runs=1, rtol=0, atol=0)
