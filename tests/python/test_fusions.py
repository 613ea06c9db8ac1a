"""What the CPU back end runs as one step gives eager's answers, for special values too."""

import json
import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import keel
from programs import BUILD, run
from support import assert_matches_eager, assert_model_matches, export, instruction_sets


def profile_of_file(path):
    return json.loads(run(BUILD / "keel", "bench", path, "--profile", "--runs", 1, "--json"))


def profile_of(tmp_path, model, *args):
    path = tmp_path / "model.pt2"
    path.write_bytes(export(model, *args))
    return profile_of_file(path)


def kernels_of(tmp_path, model, *args):
    return [step["kernel"] for step in profile_of(tmp_path, model, *args)["steps"]]


# ---- A pointwise convolution and a depthwise one ----


def expanded_depthwise(inputs, channels, taps, stride, padding, activation=nn.ReLU6):
    layers = nn.Sequential(
        nn.Conv2d(inputs, channels, 1, bias=False),
        nn.BatchNorm2d(channels),
        activation(),
        nn.Conv2d(channels, channels, taps, stride, padding, groups=channels),
        nn.BatchNorm2d(channels),
        activation(),
    )
    for norm in layers[1], layers[4]:
        for values in norm.weight, norm.bias, norm.running_mean:
            nn.init.normal_(values)
    return layers.eval()


class SideBySide(nn.ModuleList):
    def forward(self, *inputs):
        return [block(x) for block, x in zip(self, inputs, strict=True)]


def test_pointwise_and_depthwise_at_any_size(tmp_path, monkeypatch):
    draw = random.Random(0).choice
    blocks, inputs = SideBySide(), []
    for height, width in [(5, 5), (7, 7), (14, 14), (6, 61), (75, 6), (33, 130), (101, 37)] * 5:
        depth, padding = draw([1, 3, 16, 40]), (draw([0, 1, 2, 4]), draw([0, 1, 2, 6]))
        activation = draw([nn.ReLU6, nn.Identity, nn.SiLU, nn.Tanh])
        blocks.append(
            expanded_depthwise(depth, draw([2, 16, 24, 58, 72, 130]), draw([3, 5]), draw([1, 2]), padding, activation)
        )
        inputs.append(torch.randn(draw([1, 2]), depth, height, width))
    inputs[2][0, 0, 3, 4], inputs[4][0, 0, 0, 0] = math.nan, math.nan

    saved = tmp_path / "model.pt2"
    saved.write_bytes(export(blocks, *inputs))
    for isa in instruction_sets():
        monkeypatch.setenv("KEEL_ISA", isa)
        # The planar kernel may take a block whose channels would leave much of a vector empty.
        narrow = (2, 24) if isa.startswith("avx512") else (2,)
        steps = profile_of_file(saved)["steps"]
        fused = {int(s["module"].partition(".")[0]) for s in steps if s["kernel"] == "conv_pointwise_depthwise"}
        assert fused >= {i for i, block in enumerate(blocks) if block[0].out_channels not in narrow}
        for threads in 1, 3:
            assert_model_matches(
                keel.load(saved, threads=threads, poison=True), blocks, *inputs, runs=2, of_largest=1e-5
            )


class AlsoExpanded(nn.Module):
    def __init__(self, use):
        super().__init__()
        self.use, self.layers = use, expanded_depthwise(8, 32, 3, 1, 1)

    def forward(self, x):
        return self.use(self.layers[:3](x), self.layers[3:])


@pytest.mark.parametrize(
    "use",
    [
        lambda wide, rest: (rest(wide), wide),
        lambda wide, rest: rest(wide) + wide,
        lambda wide, rest: rest(wide.transpose(2, 3)),
        lambda wide, rest: rest(wide[:, :, 1:]),
    ],
    ids=["returned", "added", "transposed", "sliced"],
)
def test_an_expansion_that_is_needed_otherwise_is_stored(use):
    assert_matches_eager(AlsoExpanded(use).eval(), torch.randn(1, 8, 9, 9), of_largest=1e-5)


# ---- Activations ----


@pytest.mark.parametrize("shift", [0.0, 1e-6, 1.0])
def test_what_only_looks_like_gelu_is_accurate_near_zero(shift):
    def function(x, weight):
        y = x @ weight
        return 0.5 * y * (torch.tanh(0.8 * (y + 0.04 * y**3)) + shift)

    assert_matches_eager(function, torch.rand(8, 4) * 1e-7, torch.rand(4, 20), rtol=1e-5, atol=0)


# ---- Attention that is written out ----

ATTENTIONS = {
    "plain": lambda scores, bias, hidden: scores,
    "added": lambda scores, bias, hidden: scores / 3 + bias,
    "added to": lambda scores, bias, hidden: bias + 0.3 * scores,
    "filled": lambda scores, bias, hidden: (scores * 0.3).masked_fill(hidden, -math.inf),
    "filled with a number": lambda scores, bias, hidden: scores.masked_fill(hidden, -2.0),
    "chosen": lambda scores, bias, hidden: torch.where(~hidden, scores, torch.finfo().min),
}


def attention_inputs(batch, queries, keys):
    hidden = torch.rand(queries, keys) < 0.3
    hidden[:, 64:], hidden[1:2] = True, True
    bias = torch.randn(keys, queries).t().masked_fill(hidden, -math.inf)
    return torch.randn(*batch, queries, 12), torch.randn(*batch, keys, 12), torch.randn(*batch, keys, 20), bias, hidden


@pytest.mark.parametrize("form", ATTENTIONS)
@pytest.mark.parametrize(("batch", "queries", "keys"), [((), 1, 150), ((3,), 2, 5), ((2, 2, 3), 70, 150)])
def test_written_out_attention(tmp_path, form, batch, queries, keys):
    def attend(q, k, v, bias, hidden):
        return ATTENTIONS[form](q @ k.mT, bias, hidden).softmax(-1) @ v

    q, k, v, bias, hidden = inputs = attention_inputs(batch, queries, keys)
    assert "attention" in kernels_of(tmp_path, attend, *inputs)
    bad_keys, bad_values = k.clone(), v.clone()
    bad_keys[..., -1, 0] = bad_values[..., -1, 0] = math.nan
    also = [(q, bad_keys, v, bias, hidden), (q, k, bad_values, bias, hidden)]
    assert_matches_eager(attend, *inputs, also=also, of_largest=1e-5)


@pytest.mark.parametrize(
    "finish",
    [
        lambda scores, v: (weights := scores.softmax(-1), weights @ v),
        lambda scores, v: (scores, scores.softmax(-1) @ v),
        lambda scores, v: scores.softmax(-2) @ v,
        lambda scores, v: scores.log_softmax(-1) @ v,
        lambda scores, v: (3 / (scores.abs() + 1)).softmax(-1) @ v,
        lambda scores, v: (scores * 0).softmax(-1) @ v,
        lambda scores, v: (scores + scores).softmax(-1) @ v,
        lambda scores, v: scores.mT.softmax(-1) @ v,
        lambda scores, v: scores[:1].softmax(-1) @ v,
    ],
)
def test_what_only_looks_like_attention(finish):
    assert_matches_eager(lambda q, k, v: finish(q @ k.mT, v), *torch.randn(3, 2, 9, 9).unbind(), of_largest=1e-5)


@pytest.mark.parametrize("is_written_out", [False, True])
def test_memory_of_attention_grows_in_line_with_the_sequence(tmp_path, is_written_out):
    def attend(x):
        return (x @ x.mT / 4).softmax(-1) @ x if is_written_out else nn.functional.scaled_dot_product_attention(x, x, x)

    def arena_bytes(length):
        return profile_of(tmp_path, lambda x: attend(x + 1), torch.randn(1, 2, length, 16))["memory_bytes"]["arena"]

    assert arena_bytes(2048) <= 4 * arena_bytes(512)


# ---- RMS norm that is written out ----


def rms_norm(x, weight, axis=-1):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(axis, keepdim=True) + 1e-6)).to(x.dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_written_out_rms_norm(tmp_path, dtype):
    x, weight = torch.randn(2, 5, 37).to(dtype), torch.randn(37).to(dtype)
    x[0, 0], x[0, 1, 3], x[0, 2, 3], x[0, 3, 3] = 0, math.nan, math.inf, 1e30
    assert kernels_of(tmp_path, rms_norm, x, weight) == (["norm"] if dtype == torch.float32 else ["norm", "map"])
    assert_matches_eager(rms_norm, x, weight)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: rms_norm(x, y[0], axis=0),
        lambda x, y: rms_norm(x, y[:, :1]),
        lambda x, y: y * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6),
        lambda x, y: x * torch.rsqrt((x * y).abs().mean(-1, keepdim=True) + 1e-6),
        lambda x, y: x * torch.rsqrt(x.pow(2).sum(-1, keepdim=True) / 5 + 1e-6),
        lambda x, y: x * (2 / torch.sqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)),
        lambda x, y: x * torch.rsqrt(x.pow(2).mean(-1) + 1e-6),
    ],
)
def test_what_only_looks_like_rms_norm(function):
    assert_matches_eager(function, torch.randn(6, 6), torch.randn(6, 6))


def test_the_weight_of_one_row_joins_its_norm(tmp_path):
    assert kernels_of(tmp_path, rms_norm, torch.randn(1, 1, 37), torch.randn(37)) == ["norm"]


# ---- Rotary embeddings and masks ----


def turned(x):
    low, high = x.chunk(2, -1)
    return torch.cat([-high, low], -1)


@pytest.mark.parametrize(("dtype", "length"), [(torch.float32, 1), (torch.float32, 70), (torch.bfloat16, 3)])
def test_a_rotary_embedding_is_one_map(tmp_path, dtype, length):
    def embed(q, k, cos, sin):
        q, k = q.view(2, length, 3, 40).transpose(1, 2), k.view(2, length, 2, 48).transpose(1, 2)[..., :40]
        return [(x * cos.mT + turned(x) * sin.mT).float().softmax(-1) for x in (q, k)]

    args = [torch.randn(shape).to(dtype) for shape in [(2, length, 120), (2, length, 96), (40, length), (40, length)]]
    args[0][0, 0, 3], args[1][1, 0, 25] = math.inf, math.nan
    steps = profile_of(tmp_path, embed, *args)["steps"]
    assert not [step for step in steps if step["kernel"] == "concat" and step["shape"][0] == 2]
    assert_matches_eager(embed, *args)


@pytest.mark.parametrize(
    "turn",
    [
        lambda x: torch.cat([-x[..., :4], x[..., 4:]], -1),
        lambda x: torch.cat([x[..., 4:], -x[..., :4]], -1),
        lambda x: torch.cat([-x[..., 3:], x[..., :3]], -1),
        lambda x: torch.cat([-x[..., 1::2], x[..., ::2]], -1),
        lambda x: turned(x.transpose(0, 1)),
        lambda x: turned(x * 2),
    ],
)
def test_what_only_looks_like_a_rotary_embedding(turn):
    args = torch.randn(3, 3, 8), torch.randn(3, 8), torch.randn(3, 8)
    assert_matches_eager(lambda x, cos, sin: (x * cos + turn(x) * sin).softmax(-1), *args)


def test_positions_are_compared_exactly():
    def masks(positions):
        starts = (0, -4, 2**24 - 9, 2**24 - 3, 2**40)
        slots = [torch.arange(8) + start for start in starts]
        compared = [compare(each, positions[:, None]) for each in slots for compare in (torch.le, torch.gt, torch.eq)]
        return *compared, compared[0].sum()

    edges = [0, 2**24 - 4, 2**24, 2**40, 2**63 - 4, -(2**24)]
    assert_matches_eager(masks, torch.tensor([edge + i for edge in edges for i in range(-3, 4)]))


# ---- Nothing widens a whole tensor to work on it ----


def reductions(x):
    return x.argmax(), x.argmin(0), x.amax(1), x.sum(), x.sum(0), (x > 1).sum(1), x.count_nonzero()


def statistics(x):
    return x.mean(1), x.var(0), x.logsumexp(1), x.any(0)


def lines(x):
    images = x.view(1, 64, -1, 128)
    return x.softmax(1), x.log_softmax(0), x.cumsum(1), F.layer_norm(x, [1024]), F.avg_pool2d(images, 2)


def distances(x):
    return torch.cdist(x[:256], x[256:512], p=1)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (reductions, torch.uint8),
        (reductions, torch.bfloat16),
        (statistics, torch.float16),
        (lines, torch.bfloat16),
        (distances, torch.float32),
    ],
)
def test_working_memory_is_smaller_than_the_input(tmp_path, function, dtype):
    x = torch.ones(1024, 1024, dtype=dtype)
    path = tmp_path / "model.pt2"
    path.write_bytes(export(function, x))
    report = json.loads(run(BUILD / "keel", "bench", path, "--profile", "--runs", 1, "--threads", 1, "--json"))
    assert report["memory_bytes"]["arena"] < x.nbytes / 2
    assert not any(step["is_reference"] for step in report["steps"])


def test_a_complex_rotary_embedding_is_one_step(tmp_path):
    def rotate(x, turns):
        return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turns[:, None]).flatten(-2)

    inputs = torch.randn(2, 7, 3, 16), torch.randn(7, 8, dtype=torch.complex64)
    assert kernels_of(tmp_path, rotate, *inputs) == ["complex product"]
    assert_matches_eager(rotate, *inputs)


# ---- A product of bfloat16 ----


def test_a_bfloat16_input_is_widened_only_where_the_processor_needs_that(tmp_path, isa):
    layer, x = nn.Linear(64, 64, bias=False).bfloat16(), torch.randn(32, 64).bfloat16()
    casts = sum(step["calls"] for step in profile_of(tmp_path, layer, x)["steps"] if step["kernel"] == "map")
    assert casts == (1 if isa == "avx512_bf16" else 2)


def test_a_bfloat16_matrix_is_not_copied_for_each_product_of_a_batch(tmp_path, isa):
    weight, x = torch.randn(128, 128).bfloat16(), torch.randn(50, 128, 8).bfloat16()
    assert [50, 128, 128] not in [step["shape"] for step in profile_of(tmp_path, torch.matmul, weight, x)["steps"]]
    assert_matches_eager(torch.matmul, weight, x)
