"""The CUDA back end's answers. test_cuda.py runs these in a process whose NVIDIA libraries are the stand-ins."""

import ctypes

import pytest
import torch
from torch import nn
from torchvision import models

import keel
import trainees
import workloads
from device_checks import DeviceChecks
from support import Counts, assert_matches_eager, export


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


def as_device_capsule(tensor):
    """DLPack for a tensor's memory, marked as the stand-ins mark that of GPU 0."""
    capsule = torch.utils.dlpack.to_dlpack(tensor)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    fields = (ctypes.c_uint64 * 2).from_address(
        pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    )
    fields[0] |= 1 << 48
    fields[1] = 2
    return capsule


def test_dlpack_memory_goes_in_and_out_with_no_copy():
    """Torch cannot make CUDA tensors here, so this stands just below the code that asks it for them."""
    x, counts = torch.randn(2, 3), Counts()
    model = keel.load(export(lambda x: x.mul_(2).sum(1), x), device="cuda")
    given = x.clone()

    def make_output(_, shape):
        result = torch.empty(shape)
        return result, as_device_capsule(result)

    ((result, _),) = model._run((as_device_capsule(given),), make_output)
    torch.testing.assert_close((result, given), (2 * x.sum(1), 2 * x))
    assert counts.bytes_uploaded + counts.bytes_downloaded == 0
