"""What reaches NVIDIA's libraries: dtypes, engines, workspaces and the shapes of launches.

test_cuda.py runs these on the stand-ins, and again with the real NVRTC and cuDNN behind them. All runs are dry.
"""

import contextlib
import os

import pytest
import torch
from torch import nn
from torch.nn import functional as f

import cuda_cases
import device_cases
import keel
import stand_ins
from support import Counts, export

IS_REAL = "STAND_IN_REAL_CUDNN" in os.environ
SOME_SIZE = torch.export.Dim.DYNAMIC
MIB = 1 << 20


@pytest.fixture(autouse=True)
def dry():
    with stand_ins.set_to(is_dry=True, architecture=int(os.environ.get("STAND_IN_ARCHITECTURE", 90))):
        yield


def warm_call(function, *inputs, device="cuda:nographs"):
    """Large inputs are exported as small ones. Gives the log of the second call, and the most that was allocated."""
    small = [
        x[tuple(slice(3 + axis if size > 4000 else None) for axis, size in enumerate(x.shape))].clone() for x in inputs
    ]
    dynamic = tuple({axis: SOME_SIZE for axis, size in enumerate(x.shape) if size > 4000} for x in inputs)
    model = keel.load(export(function, *small, dynamic_shapes=dynamic), device=device, fallback=False)
    with stand_ins.logged() as first:
        model(*inputs)
    with stand_ins.logged() as log:
        model(*inputs)
    log.largest_allocation = max(entry.bytes for entry in first.of("allocate"))
    log.compiled = [entry.kernel for entry in first.of("compiled")]
    return log


def calls(log):
    return [entry.call for entry in log.launches]


def threads(kernel):
    return kernel.blocks * kernel.threads


# ---- Products ----


@pytest.mark.parametrize("dtype", cuda_cases.HALVES, ids=str)
def test_halves_reach_cublas_as_they_are(dtype):
    first, second = nn.Linear(64, 64).to(dtype), nn.Linear(64, 64).to(dtype)

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = first, second

        def forward(self, x):
            return self.first.weight @ (x + self.second(self.first(x).relu())).mT

    log = warm_call(Block(), torch.zeros(2, 8, 64, dtype=dtype))
    assert calls(log) == ["matmul"] * 3
    assert {(call.operands, call.result) for call in log.launches} == {(str(dtype).removeprefix("torch."),) * 2}
    assert [(call.bias, call.residual, call.relu) for call in log.launches] == [(1, 0, 1), (1, 1, 0), (0, 0, 0)]


def test_one_row_is_a_kernel_and_its_layers_one_graph():
    layers = [layer for _ in range(4) for layer in (nn.Linear(512, 512), nn.ReLU())]
    assert calls(warm_call(nn.Sequential(*layers), torch.zeros(1, 512), device="cuda")) == ["graph"]


def test_a_huge_batch_goes_to_cublas_in_parts():
    log = warm_call(lambda x: x @ x, torch.zeros(70_000, 2, 2))
    assert [call.batch for call in log.launches] == [65_520, 4_480]


class Residual(nn.Module):
    def __init__(self, channels=64):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, channels, 7, 2, 3, bias=False), nn.BatchNorm2d(channels), nn.ReLU())
        self.body = nn.Sequential(nn.Conv2d(channels, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels))

    def forward(self, x):
        x = f.max_pool2d(self.stem(x), 3, 2, 1)
        return (self.body(x) + x).relu().mean((2, 3))


@pytest.mark.parametrize(
    ("dtype", "option"), [("bfloat16", ""), ("float16", ""), ("float32", ":tf32"), ("float32", "")]
)
def test_a_residual_network(dtype, option):
    model, x = (item.to(getattr(torch, dtype)) for item in (Residual().eval(), torch.zeros(4, 3, 224, 224)))
    log = warm_call(model, x, device=f"cuda:nographs{option}")
    has_tensor_cores = dtype != "float32" or option == ":tf32"
    padding = ["kernel"] * 2 * has_tensor_cores
    assert calls(log)[: len(padding) + 3] == [*padding, "conv", "kernel", "conv"]
    assert len(log.launches) <= len(padding) + 7
    assert [(conv.sums, conv.relu) for conv in log.of("conv")] == [(1, 1), (2, 1)]
    for conv in log.of("conv"):
        assert (conv.operands, conv.heuristic) == (dtype, "A")
        assert conv.channels_last == has_tensor_cores
    assert log.of("conv")[-1].tensor_cores == has_tensor_cores
    if IS_REAL:
        # For TF32 on an A100, the engine that cuDNN ranks first wants room for two copies of the image.
        copies = 2 if option == ":tf32" and os.environ["STAND_IN_ARCHITECTURE"] == "80" else 0
        image_bytes = 4 * 64 * 56 * 56 * x.itemsize
        assert log.of("conv")[-1].workspace < copies * image_bytes + MIB, "cuDNN transposes nothing"


def test_strict_float32_gets_a_ranked_engine():
    shapes = (128, 28, 3), (512, 7, 3), (1024, 14, 1)
    inputs = [x for c, side, k in shapes for x in (torch.zeros(1, c, side, side), torch.zeros(128, c, k, k))]
    log = warm_call(
        lambda *xs: [f.conv2d(x, w, padding=w.shape[2] // 2) for x, w in zip(xs[::2], xs[1::2], strict=True)], *inputs
    )
    assert [(conv.heuristic, conv.tensor_cores) for conv in log.of("conv")] == [("A", 0)] * 3


def test_a_large_layer_keeps_the_tensor_cores_whatever_workspace_that_takes():
    def function(x, weight):
        return f.conv2d(x.expand(64, 60, 56, 56), weight, padding=1).amax((2, 3))

    (conv,) = warm_call(function, torch.zeros(1, 60, 1, 1), torch.zeros(60, 60, 3, 3), device="cuda:tf32:nographs").of(
        "conv"
    )
    assert (conv.heuristic, conv.tensor_cores) == ("A", 1)
    assert IS_REAL or conv.workspace > 32 * MIB


# ---- Attention ----


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_long_attention_stores_no_scores(dtype):
    def function(x):
        heads = x.unflatten(2, (8, 128)).transpose(1, 2)
        return f.scaled_dot_product_attention(heads, heads, heads, is_causal=True).transpose(1, 2).flatten(2)[:, 0]

    x = torch.zeros(1, 4096, 1024, dtype=getattr(torch, dtype))
    log = warm_call(function, x)
    assert log.largest_allocation <= 48 * MIB, "the scores would take 256 MiB or more"
    attention = log.launches[0]
    assert len(log.launches) == 2
    if dtype == "float32":
        assert attention.blocks >= 2 * 132
    else:
        assert (attention.call, attention.operands, attention.causal, attention.heuristic) == (
            "attention",
            dtype,
            1,
            "A",
        )
        assert not IS_REAL or "flash" in log.compiled[0]


def test_a_padding_mask_is_converted_once_and_never_spread():
    def function(q, k, mask):
        for _ in range(2):
            q = f.scaled_dot_product_attention(q, k, k, mask, enable_gqa=True)
        return q

    q, k = (torch.zeros(2, heads, 197, 64, dtype=torch.float16) for heads in (8, 2))
    log = warm_call(function, q, k, torch.ones(2, 1, 1, 197, dtype=torch.bool))
    assert calls(log) == ["kernel", "attention", "attention"]
    assert threads(log.launches[0]) <= 512 and log.launches[1].mask


# ---- Kernels ----


@pytest.mark.parametrize(
    ("function", "shape", "most_launches"),
    [
        pytest.param(torch.sum, [1 << 23], 2, id="sum"),
        pytest.param(lambda x: x.sum(0), [16384, 768], 3, id="columns"),
        pytest.param(lambda x: x.cumsum(0), [1 << 23], 5, id="cumsum"),
        pytest.param(lambda x: f.group_norm(x, 8), [1, 64, 1 << 17], 16, id="group norm"),
        pytest.param(lambda x: x.softmax(1), [8192, 768], 1, id="softmax"),
        pytest.param(lambda x: f.layer_norm(x.bfloat16(), [768]), [8192, 768], 2, id="layer norm"),
    ],
)
def test_large_work_fills_the_gpu(function, shape, most_launches):
    log = warm_call(function, torch.empty(shape))
    assert len(log.launches) <= most_launches
    assert log.launches[0].blocks >= 4 * 132 and threads(log.launches[0]) >= 1 << 17


def test_a_large_scatter_has_a_thread_for_each_update():
    def function(index, x):
        return torch.zeros(9, dtype=torch.int32).index_add(0, index, x), x[:2].half().scatter_reduce(
            0, index, x.half(), "amax"
        )

    log = warm_call(function, torch.zeros(1 << 20, dtype=torch.int64), torch.zeros(1 << 20, dtype=torch.int32))
    assert sum(threads(kernel) == 1 << 20 for kernel in log.launches) == 2


def test_a_lookup_and_its_check_are_two_launches():
    assert calls(warm_call(nn.Embedding(100, 64), torch.zeros(2, 128, dtype=torch.int64))) == ["kernel"] * 2


def test_layers_upload_nothing_but_their_input_again():
    model, (x,) = cuda_cases.build("layers_bfloat16")
    loaded = keel.load(export(model, x), device="cuda", fallback=False)
    loaded(x)
    counts = Counts()
    loaded(x)
    assert counts.bytes_uploaded == x.nbytes


@pytest.mark.skipif(not IS_REAL, reason="the stand-in's compiler runs these in cuda_on_stand_ins.py")
class TestTheRealCompiler:
    @pytest.mark.parametrize("name", [*cuda_cases.CASES, *device_cases.cases()])
    def test_every_kind_of_kernel(self, name):
        function, inputs = cuda_cases.build(name) if name in cuda_cases.CASES else device_cases.cases()[name]
        model = keel.load(export(function, *inputs), device="cuda", fallback=False)
        with contextlib.suppress(keel.DataError):  # The checks of a dry run see only zeros.
            model(*inputs)

    def test_a_gpu_that_it_does_not_know_gets_ptx(self):
        with stand_ins.set_to(architecture=990), stand_ins.logged() as log:
            keel.load(export(torch.neg, torch.ones(2)), device="cuda:1")(torch.ones(2))
        assert [module.image for module in log.of("module")] == ["ptx"]
