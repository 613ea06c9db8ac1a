"""The CUDA back end's answers. test_cuda.py runs these in a process whose NVIDIA libraries are the stand-ins."""

import contextlib
import ctypes
import gc
import sys
import types

import numpy as np
import pytest
import torch
from torch import nn
from torchvision import models

import cuda_cases
import keel
import stand_ins
import trainees
import workloads
from device_checks import DeviceChecks
from keel import _arrays
from keel._dlpack import beside_captures
from stand_ins import OnGpu, controls, on_host
from support import Counts, assert_close, assert_matches_eager, export


class TestStandIns(DeviceChecks):
    @pytest.fixture
    def device(self):
        return "cuda"


SMALL_TEXT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 1000}


def small_recommender():
    model = type("SmallRecommender", (workloads.Recommender,), {"TABLES": 3, "ROWS": 50})()
    return model, (torch.randn(2, model.DENSE_FEATURES), torch.randint(50, (3, 2, 4)))


def image_model(model):
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_(std=0.1)
        elif isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=0.1)
    return model, (torch.randn(1, 3, 32, 32),)


SMALL_SUITE = {
    "mlp": workloads.linear_chain,
    "dlrm": small_recommender,
    "resnet18": lambda: image_model(models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1])),
    "resnet50": lambda: image_model(models.ResNet(models.resnet.Bottleneck, [1, 1, 1, 1], width_per_group=8)),
    "mobilenet_v2": lambda: image_model(models.MobileNetV2(10, 0.25)),
    "vit": lambda: image_model(models.VisionTransformer(32, 16, 1, 2, 16, 32)),
    "bert": lambda: workloads.language_model("bert", 9, intermediate_size=32, **SMALL_TEXT),
    "gpt2": lambda: workloads.language_model("gpt2", 9, **SMALL_TEXT),
}


@pytest.mark.parametrize("name", SMALL_SUITE)
def test_small_workload(name):
    model, inputs = SMALL_SUITE[name]()
    assert_matches_eager(model.eval(), *inputs, device="cuda", fallback=False, of_largest=2e-4, runs=2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_other_float_types(dtype):
    model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.LayerNorm(5), nn.Linear(5, 3)).to(dtype)
    tolerance = 4 * torch.finfo(dtype).eps
    assert_matches_eager(model, torch.randn(2, 2, 7, dtype=dtype), device="cuda", fallback=False, of_largest=tolerance)


def test_an_int64_product_falls_back():
    x, y, counts = torch.tensor([1, 2, 3]), torch.tensor([3, 4, 5]), Counts()
    assert keel.load(export(torch.dot, x, y), device="cuda")(x, y).item() == 26
    assert counts.fallbacks == {"aten.dot.default": 1}


def test_the_lazy_device_trains():
    trainees.assert_trains_like_eager(trainees.mlp, keel.device(backend="cuda"))


def test_torch_compile_trains():
    module, x, counts = nn.Linear(4, 3), torch.randn(2, 4), Counts()
    torch.compile(module, backend="keel", options={"device": "cuda"})(x).sum().backward()
    torch.testing.assert_close(module.weight.grad, x.sum(0).expand(3, 4))
    assert counts.device_executions == 2


@pytest.mark.parametrize("name", cuda_cases.CASES)
def test_parallel_kernels_and_fused_products(name):
    cuda_cases.check(name)


def test_float32_channels_last():
    cuda_cases.check("layers_float32", "cuda:tf32:capture")


@pytest.mark.parametrize(
    ("quirk", "name"),
    [
        ("refuses_fusion", "layers_bfloat16"),
        ("refuses_fusion", "attention_float16"),
        ("refuses_halves", "layers_float16"),
        ("relu_loses_nan", "odd_values_through_relu"),
        ("blind_rows_are_nan", "attention_float16"),
    ],
)
def test_a_kernel_does_what_a_library_will_not_or_gets_wrong(quirk, name):
    with stand_ins.set_to(**{quirk: True}):
        cuda_cases.check(name)


def test_floats_that_are_made_from_halves_keep_their_digits():
    def function(x, w, q):
        product, wide = x @ w, q.float()
        return (
            x.float() @ w.float() + 1e-3,
            product.float() + w[0].float() / 3,
            nn.functional.conv1d(x.float()[..., None], w.float()[..., None]),
            nn.functional.scaled_dot_product_attention(wide, wide, wide),
            (x.float() / 3).bfloat16().float().softmax(1),
        )

    x, w, q = (torch.randn(shape).bfloat16() for shape in ([4, 8], [8, 8], [1, 1, 4, 8]))
    assert_matches_eager(function, x, w, q, device="cuda", fallback=False)


def test_values_that_share_their_places():
    """Casts that are only views, parts that are computed in their concatenations, and channels-last beside updates."""

    def function(x, w, cache, index):
        y, h = nn.functional.conv2d(x, w), x * 2
        joined = torch.cat([torch.cat([y + 1, y.relu()], 1), (y * 2).flatten().view_as(y)], 1)
        cache[:, 1] = y[:, 0].float()
        return (
            (y, y.float(), joined, joined.float().index_add(1, index, y[:, :2].float()), y.float().view(torch.int32)),
            (h.float().index_fill(0, index, 3), h, torch.cat([h.float().sum(1), x.float().amax(1)]).half()),
            (
                torch.stack([x.amin(), x.amax()]),
                torch.stack([index[1], index[1]]),
                y.permute(0, 2, 3, 1) + 1,
                cache * 2,
            ),
        )

    x, w = (torch.randint(-3, 4, shape).half() for shape in ([2, 4, 3, 3], [4, 4, 1, 1]))
    assert_matches_eager(function, x, w, torch.zeros(2, 2, 3, 3), torch.tensor([1, 0]), device="cuda", fallback=False)


# ---- Arrays on the GPU, through DLPack ----


def test_any_array_goes_in_and_out_with_no_copy():
    x = torch.randn(2, 3)
    model = keel.load(export(lambda x: (x.mul_(2).sum(1), x.bfloat16(), x[:0], 7), x), device="cuda")
    model(x.clone())
    given, counts = OnGpu(x.clone()), Counts()
    sums, halves, empty, number = model(given)
    assert (sums.shape, halves.dtype, empty.shape, number) == ((2,), "bfloat16", (0, 3), 7)
    assert_close((on_host(sums), on_host(halves), given.tensor), (2 * x.sum(1), (2 * x).bfloat16(), 2 * x))
    assert given.streams == [1]
    assert counts.bytes_uploaded == 0 and counts.bytes_downloaded <= 8


def test_the_path_for_cuda_tensors(monkeypatch):
    """Torch cannot make any here, so these only say that they are."""

    class Pretender(torch.Tensor):
        is_cuda = True

        def __dlpack__(self, **options):
            return OnGpu(self.as_subclass(torch.Tensor)).__dlpack__(**options)

    x, empty = torch.tensor([[1.0, -2], [3, 4]]), torch.empty
    functions = lambda x: (x.mul_(2).sum(1), x.bfloat16(), x[:0]), lambda x: (x[x > 0], x.bfloat16()[x > 0])
    models = [keel.load(export(function, x), device="cuda") for function in functions]
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch, "empty", lambda *sizes, **options: empty(*sizes, **options).as_subclass(Pretender))
    for model, function in zip(models, functions, strict=True):
        given, eagers = x.t().clone().as_subclass(Pretender), x.t().clone()
        results = _arrays.run_adapted(model._run, [given], model.inputs, model.outputs)
        assert_close([y.as_subclass(torch.Tensor) for y in (*results, given)], (*function(eagers), eagers))


def test_a_result_is_an_input_and_outlives_its_model():
    x = torch.randn(5)
    gc.collect()
    before = controls.live_objects
    model = keel.load(export(torch.neg, x), device="cuda:0:nographs")
    result = model(model(model(OnGpu(x))))
    result.__dlpack__(max_version=(1, 0))
    tensor = on_host(result)
    del model, result
    gc.collect()
    assert_close(tensor, -x)
    del tensor
    assert controls.live_objects == before


def test_results_are_of_the_arguments_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "arrays", types.SimpleNamespace(from_dlpack=on_host))
    standard = type("Array", (OnGpu,), {"__array_namespace__": lambda _: sys.modules["arrays"]})
    plain = type("Array", (OnGpu,), {"__module__": "arrays.core"})
    x = torch.randn(5)
    model = keel.load(export(torch.neg, x), device="cuda")
    for kind in standard, plain:
        torch.testing.assert_close(model(kind(x)), -x)


def test_results_whose_sizes_depend_on_data_are_the_hosts():
    x = torch.tensor([1.0, -1, 2])
    result = keel.load(export(lambda x: x[x > 0], x), device="cuda")(OnGpu(x))
    assert isinstance(result, np.ndarray) and result.tolist() == [1, 2]


def test_arrays_that_will_not_do():
    x = torch.ones(2, 2)
    saved = export(torch.neg, x)
    with pytest.raises(keel.InputError, match="host's memory"):
        keel.load(saved)(OnGpu(x))
    with pytest.raises(keel.InputError, match="on GPU 0"):
        keel.load(saved, device="cuda:1")(OnGpu(x))
    with pytest.raises(keel.InputError, match="dense"):
        keel.load(saved, device="cuda")(OnGpu(x.t()))


@pytest.mark.parametrize("device", ["cuda", "cuda:capture"])
def test_graphs_serve_any_addresses(device):
    def function(x):
        for _ in range(5):
            x = x.softmax(0)
        return x

    model = keel.load(export(function, torch.ones(9)), device=device)
    inputs, results = [torch.randn(9) for _ in range(8)], []
    for call, x in enumerate(inputs):
        with stand_ins.logged() as log:
            results.append(model(OnGpu(x)))
        assert call < 3 or [launch.call for launch in log.launches] == ["kernel", "graph", "kernel"]
    assert_close(list(map(on_host, results)), list(map(function, inputs)))


def test_the_allocations_of_torch_spoil_no_capture():
    """The stand-in aborts at a call that would."""
    driver, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxPushCurrent_v2(context)
    with stand_ins.set_to(another_is_capturing=True), beside_captures():
        assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(8)) == driver.cuMemFree_v2(address) == 0
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))
