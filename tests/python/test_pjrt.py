"""The PJRT back end, on XLA's real CPU plugin and on a wrapper around it that refuses and fails."""

import ctypes
import gc
import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn.functional import max_pool2d, max_pool3d

import keel
import workloads
from device_checks import Accumulator, DeviceChecks
from programs import BUILD, EXIT_REPEATS, TAGGER, assert_passes_silently, run
from support import Counts, assert_matches_eager, assert_model_matches, export

WRAPPER = BUILD / "tests/libpjrt_wrapper.so"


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


def test_the_command_prints_stablehlo_and_fallbacks(keel_command, tmp_path):
    path = tmp_path / "m.pt2"
    path.write_bytes(export(lambda x: (x + 1).gcd(x) * 2, torch.arange(3)))
    first, second = run(keel_command, "info", path, "--stablehlo").split("// -----")
    assert "stablehlo.add" in first and "stablehlo.multiply" in second
    plan = json.loads(run(keel_command, "info", path, "--json", "--device", f"pjrt:{WRAPPER}"))["plan"]
    assert (plan["device_programs"], plan["fallbacks"]) == (2, [{"name": "aten.gcd.default", "primitives": 1}])
    assert "aten.gcd.default" in run(keel_command, "info", path, "--device", f"pjrt:{WRAPPER}")


# ---- The wrapper ----


class Controls(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_int64) for name in ("calls_until_failure", "live_objects", "nanoseconds", "major_version")
    ]


def new_wrapper(path):
    """A copy has a state of its own, both in Keel and in the wrapper."""
    shutil.copy(WRAPPER, path)
    return f"pjrt:{path}", Controls.in_dll(ctypes.CDLL(path), "wrapper")


def test_a_refused_int64_dot_falls_back_or_raises(tmp_path):
    device, _ = new_wrapper(tmp_path / "wrapper.so")
    x, y = torch.tensor([1, 2, 3]), torch.tensor([3, 4, 5])
    saved = export(lambda x, y: (x + 0) @ y, x, y)
    counts = Counts()
    assert keel.load(saved, device=device)(x, y).item() == 26
    assert list(counts.fallbacks.values()) == [1]

    bystander = keel.load(export(Accumulator(), x), device=device).runner()
    once = bystander(x)
    with pytest.raises(keel.UnsupportedError, match="no dot of s64"):
        keel.load(saved, device=device, fallback=False)(x, y)
    torch.testing.assert_close(bystander(x), 2 * once)


def test_a_refused_int64_dot_on_the_lazy_device():
    code = """
        import keel, torch
        dev = keel.device()
        assert (torch.tensor([1, 2, 3], device=dev) @ torch.tensor([3, 4, 5], device=dev)).item() == 26
        assert list(keel.metrics()["fallbacks"].values()) == [1]
    """
    assert_passes_silently(code, KEEL_DEVICE=f"pjrt:{WRAPPER}")


def test_each_call_fails_in_turn(tmp_path):
    module, ids = Accumulator(), torch.tensor([1, 2, 3])
    saved, expected = export(module, ids), module.table(ids).sum(0)[:2].detach()
    for position in itertools.count(1):
        device, controls = new_wrapper(tmp_path / f"wrapper{position}.so")
        controls.calls_until_failure = position
        runner = None
        try:
            runner = keel.load(saved, device=device).runner()
            torch.testing.assert_close([runner(ids), runner(ids)], [expected, 2 * expected])
        except keel.DeviceError as error:
            assert "the test's failure" in str(error)
            if runner:
                runner.reset()
                torch.testing.assert_close(runner(ids), expected)
        del runner
        if controls.live_objects:
            gc.collect()
        assert controls.live_objects == 0
        if controls.calls_until_failure > 0:
            break
    assert position > 40


def assert_always_fails(device, message):
    def attempt(_):
        with pytest.raises(keel.DeviceError, match=message) as failure:
            keel.load(TAGGER, device=device)
        return str(failure.value)

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(attempt, range(104)))) == 1


def test_a_plugin_that_cannot_start_fails_alike_every_time(tmp_path):
    assert_always_fails("pjrt", "needs a plugin")
    assert_always_fails(f"pjrt:{tmp_path}/missing.so", "cannot load")
    assert_always_fails(f"pjrt:{BUILD}/libkeel.so", "not a PJRT plugin")
    device, controls = new_wrapper(tmp_path / "future.so")
    controls.major_version = 1
    assert_always_fails(device, r"version 1\.\d+ of the PJRT API")
    device, controls = new_wrapper(tmp_path / "failing.so")
    controls.calls_until_failure = 1
    assert_always_fails(device, "did not start: PJRT_Plugin_Initialize failed")


def test_a_library_named_libtpu_is_not_loaded_unprepared(tmp_path, monkeypatch):
    monkeypatch.delenv("TPU_SKIP_MDS_QUERY", raising=False)
    dummy = shutil.copy(WRAPPER, tmp_path / "libtpu.so")
    assert_always_fails(f"pjrt:{dummy}", "was not loaded")
    with open("/proc/self/maps") as maps:
        assert "libtpu.so" not in maps.read()


# ---- The process ----


def test_listing_the_devices_loads_no_plugin():
    assert_passes_silently(
        "import keel; assert 'pjrt:cpu' in keel.backends(); assert 'xla_cpu' not in open('/proc/self/maps').read()"
    )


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


def test_exit_with_buffers_alive_and_work_in_flight():
    code = f"""
        import keel, numpy, threading, time
        model, ids = keel.load({str(TAGGER)!r}, device="pjrt:cpu"), numpy.zeros(4096, "int64")
        model(ids)
        def repeat(rows):
            while True:
                model(ids[:rows])
        for rows in (4096, 7):
            threading.Thread(target=repeat, args=[rows], daemon=True).start()
        time.sleep(0.02)
    """
    for _ in range(EXIT_REPEATS):
        assert_passes_silently(code)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_use_in_a_forked_child_is_an_error():
    model, ids = keel.load(TAGGER, device="pjrt:cpu"), torch.arange(3)
    before = model(ids)
    if (child := os.fork()) == 0:
        status = 1
        try:
            for use in (lambda: model(ids.numpy()), lambda: keel.load(TAGGER, device="pjrt:cpu")):
                with pytest.raises(keel.DeviceError, match="forked"):
                    use()
            model = None
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    torch.testing.assert_close(model(ids), before)
