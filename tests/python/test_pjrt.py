"""The PJRT back end, on XLA's real CPU plugin and on a wrapper around it that refuses and logs."""

import json
import re

import pytest
import torch
from torch.nn.functional import max_pool2d, max_pool3d

import keel
import workloads
from device_checks import Accumulator, DeviceChecks
from pjrt_wrapper import link_wrapper
from programs import BUILD, TAGGER, assert_passes_silently, run
from support import Counts, assert_matches_eager, assert_model_matches, export


@pytest.fixture(scope="module", autouse=True)
def one_process_for_all():
    yield keel.load(TAGGER, device="pjrt:cpu")


@pytest.fixture
def wrapped(tmp_path):
    return link_wrapper(BUILD, tmp_path / "wrapper.so")[0]


class TestRealPlugin(DeviceChecks):
    @pytest.fixture
    def device(self):
        return "pjrt:cpu"

    def test_sorting_and_scans(self, device):
        x = torch.tensor([[2, float("nan"), -1, 2, 0.0, -0.0], [5, 4, 3, 2, 1, 0]])

        def function(x):
            return *x.sort(stable=True), *x.sort(descending=True, stable=True), x.logcumsumexp(1)

        assert_model_matches(keel.load(export(function, x), device=device, fallback=False), function, x)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in ("mlp20", "minilm_s16") else pytest.mark.slow) for name in workloads.SUITE],
)
def test_workload(name):
    workload = workloads.build(name)
    model = keel.load(export(workload.module, *workload.inputs), device="pjrt:cpu", fallback=False)
    assert_model_matches(model, workload.module, *workload.inputs, of_largest=2e-4)


def test_the_lazy_device_trains_with_its_tensors_on_the_plugin():
    code = """
        import keel, support, torch, trainees
        dev = keel.device()
        for make in (trainees.mlp, trainees.bert):
            trainees.assert_trains_like_eager(make, dev)
        assert torch.nn.BatchNorm1d(4).to(dev)(torch.randn(8, 4).to(dev)).isfinite().all()
        x = torch.ones(100_000).to(dev) + 1
        keel.sync()
        counts = support.Counts()
        assert x.mul_(2).sum().item() == 400_000
        assert counts.device_executions == 1 and counts.bytes_uploaded + counts.bytes_downloaded < 100
    """
    assert_passes_silently(code, KEEL_DEVICE="pjrt:cpu")


@pytest.mark.parametrize("backend", ["cpu", "pjrt:cpu"])
def test_bad_data_raises_at_the_lazy_operator_and_the_device_goes_on(backend):
    code = """
        import keel, pytest, torch
        x = torch.arange(3).to(keel.device())
        drawn, total = torch.multinomial(x + 1.0, 1), torch.ones(3).to(x.device)
        total += 1
        pytest.raises(IndexError, lambda: x[x + 9]).match("index 9")
        pytest.raises(keel.DataError, lambda: x // (x * 0)).match("division by zero")
        pytest.raises(IndexError, lambda: total.index_add_(0, (total @ total).long(), total[:1])).match("index")
        assert drawn.item() in (x + 0).tolist() and total.tolist() == [2, 2, 2]
    """
    assert_passes_silently(code, KEEL_DEVICE=backend)


@pytest.mark.parametrize("device", ["cpu", "pjrt:cpu"])
def test_max_pool_windows_that_miss_the_input(device):
    def function(narrow, flat, solid):
        return (
            max_pool2d(narrow, 2, 1, 1, 3, return_indices=True),
            max_pool2d(flat, 2, 2, 1, 3, ceil_mode=True, return_indices=True),
            max_pool2d(flat, 2, 2, 1, 3, ceil_mode=True),
            max_pool3d(solid, 2, 2, 1, (3, 1, 3), ceil_mode=True, return_indices=True),
            max_pool2d(narrow - torch.inf, 2, 1, 1, return_indices=True),
        )

    inputs = torch.randn(1, 2, 2, 4), torch.randn(1, 2, 1, 5), torch.randn(1, 1, 1, 3, 1)
    assert_matches_eager(function, *inputs, device=device, fallback=False)


@pytest.mark.parametrize("device", ["cpu", "pjrt:cpu"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_whole_quotients_of_halves_round_at_each_step(device, dtype):
    def function(x, y):
        return x // y, x.div(y, rounding_mode="trunc"), x // 0.3

    x, y = (torch.randn(1024) * 300).to(dtype), torch.randn(1024).to(dtype)
    assert_matches_eager(function, x, y, device=device, fallback=False, rtol=0, atol=0)


def test_torch_compile():
    module, x = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh()), torch.randn(2, 4)
    counts = Counts()
    torch.testing.assert_close(torch.compile(module, backend="keel", options={"device": "pjrt:cpu"})(x), module(x))
    assert counts.device_executions == 1


def test_the_command_prints_stablehlo_and_fallbacks(keel_command, wrapped, tmp_path):
    path = tmp_path / "m.pt2"
    path.write_bytes(export(lambda x: (x + 1).gcd(x) * 2, torch.arange(3)))
    first, second = run(keel_command, "info", path, "--stablehlo").split("// -----")
    assert "stablehlo.add" in first and "stablehlo.multiply" in second
    plan = json.loads(run(keel_command, "info", path, "--json", "--device", wrapped))["plan"]
    assert (plan["device_programs"], plan["fallbacks"]) == (2, [{"name": "aten.gcd.default", "primitives": 1}])
    assert "aten.gcd.default" in run(keel_command, "info", path, "--device", wrapped)


# ---- The wrapper ----


def test_a_refused_int64_dot_falls_back_or_raises(wrapped):
    x, y = torch.tensor([1, 2, 3]), torch.tensor([3, 4, 5])
    saved = export(lambda x, y: (x + 0) @ y, x, y)
    counts = Counts()
    assert keel.load(saved, device=wrapped)(x, y).item() == 26
    assert list(counts.fallbacks.values()) == [1]

    bystander = keel.load(export(Accumulator(), x), device=wrapped).runner()
    once = bystander(x)
    with pytest.raises(keel.UnsupportedError, match="no dot of s64"):
        keel.load(saved, device=wrapped, fallback=False)(x, y)
    torch.testing.assert_close(bystander(x), 2 * once)


def test_a_refused_int64_dot_on_the_lazy_device(wrapped):
    code = """
        import keel, torch
        dev = keel.device()
        assert (torch.tensor([1, 2, 3], device=dev) @ torch.tensor([3, 4, 5], device=dev)).item() == 26
        assert list(keel.metrics()["fallbacks"].values()) == [1]
    """
    assert_passes_silently(code, KEEL_DEVICE=wrapped)


# ---- What reaches a GPU's plugin ----


@pytest.fixture
def gpu(tmp_path):
    """The wrapper under the name of XLA's GPU plugin, and a function that reads the new part of its log."""
    path, log = tmp_path / "xla_cuda_plugin.so", tmp_path / "xla_cuda_plugin.so.log"
    device, controls = link_wrapper(BUILD, path)
    controls.platform = b"cuda"
    log.touch()
    with log.open() as file:
        yield device, file.read


def test_a_gpu_is_not_taken_whole(gpu, monkeypatch):
    device, read_log = gpu

    def options(name):
        keel.load(TAGGER, device=name)
        return " ".join(re.findall("option (.*)", read_log()))

    assert options(device) == "preallocate=0 memory_fraction=1 visible_devices=0"
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "true")
    assert options(f"{device}:3") == "preallocate=1 memory_fraction=0.75 visible_devices=3"
    monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", ".25")
    assert options(f"{device}:tf32:1") == "preallocate=1 memory_fraction=0.25 visible_devices=1"
    monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", "half")
    with pytest.raises(keel.DeviceError, match="XLA_CLIENT_MEM_FRACTION must be a positive number"):
        options(device)


def test_another_device_of_a_plugin_can_be_chosen():
    x = torch.tensor([1, 2, 3])
    runner = keel.load(export(Accumulator(), x), device="pjrt:cpu:1", fallback=False).runner()
    once = runner(x)
    torch.testing.assert_close([runner(x), runner(x)], [2 * once, 3 * once])


def test_a_gpu_divides_in_float64(gpu):
    def function(x, y):
        return x / y, (x / 7).long(), x.div(y, rounding_mode="trunc"), x // y, x.half() / y.half()

    device, read_log = gpu
    y = torch.rand(4096) + 1
    assert_matches_eager(function, y * torch.arange(4096), y, device=device, fallback=False, rtol=0, atol=0, runs=1)
    quotients = re.findall(r'"stablehlo.divide".*x(\w+)>$', read_log(), re.MULTILINE)
    assert quotients.count("f32") == 1 and quotients.count("f64") >= 4


@pytest.mark.parametrize(
    ("dtype", "suffix", "operands", "precision"),
    [
        (torch.float32, "", "f32", "HIGHEST"),
        (torch.float32, ":tf32", "f32", "HIGH"),
        (torch.float16, "", "f16", "DEFAULT"),
        (torch.bfloat16, "", "bf16", "DEFAULT"),
    ],
)
def test_products_get_their_own_type(gpu, dtype, suffix, operands, precision):
    device, read_log = gpu
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 3), torch.nn.Linear(6, 7)).to(dtype)
    assert_matches_eager(module, torch.randn(2, 3, 8, 8).to(dtype), device=device + suffix, fallback=False, runs=1)
    log = read_log()
    products = re.findall(r"(dot_general|convolution).*precision (\w+)>.*x(\w+)>, .*x(\w+)>\) -> .*x(\w+)>", log)
    assert products == [(name, precision, operands, operands, "f32") for name in ("convolution", "dot_general")]


def test_attention_takes_its_scores_from_halves(gpu):
    device, read_log = gpu
    q, k, v = torch.randn(3, 1, 2, 5, 8).bfloat16().unbind()
    attend = torch.nn.functional.scaled_dot_product_attention
    model = keel.load(export(lambda q, k, v: attend(q, k, v), q, k, v), device=device, fallback=False)
    torch.testing.assert_close(model(q, k, v), attend(q.double(), k.double(), v.double()).bfloat16())
    assert re.findall(r"dot_general.*x(\w+)>, .*x(\w+)>\) ->", read_log()) == [("bf16", "bf16"), ("f32", "f32")]


def test_weights_have_their_own_shape_unless_on_a_gpu(wrapped, tmp_path):
    log = tmp_path / "wrapper.so.log"
    log.touch()
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 5, (3, 1)), torch.nn.Linear(8, 7))
    assert_matches_eager(module, torch.randn(2, 3, 8, 8), device=wrapped, fallback=False, runs=1)
    assert sorted(re.findall("upload (.*)", log.read_text())) == ["384", "5", "5 3 3", "7", "7 8"]
    assert re.search(r"%\d+: tensor<7x8xf32>", log.read_text())


# ---- The process ----


def test_a_child_forked_while_another_thread_counts_can_read_the_metrics():
    code = """
        import keel, os, signal, threading, warnings
        warnings.simplefilter("ignore")
        counting, forked = threading.Event(), threading.Event()
        def count():
            with keel._metrics._lock:
                counting.set()
                forked.wait()
        threading.Thread(target=count).start()
        counting.wait()
        if os.fork() == 0:
            signal.alarm(30)
            os._exit(keel.metrics()["executions"])
        forked.set()
        assert os.wait()[1] == 0
    """
    assert_passes_silently(code)
