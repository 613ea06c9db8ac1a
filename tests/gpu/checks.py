"""Checks and timings of the CUDA back end on a real GPU. driver.py lists them, and gives each a process."""

import copy
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from driver import Skip
from torch.nn import functional as f

import cuda_cases
import device_cases
import keel
import timing
import trainees
import workloads
from support import assert_close, assert_matches_eager, export

FIXTURES = Path(__file__).parents[1] / "fixtures/host"
torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def loaded(function, *inputs, device="cuda"):
    return keel.load(export(function, *inputs), device=device, fallback=False)


# ---- Answers ----


def primitives(share, shares, device="cuda"):
    for name, (function, inputs) in list(device_cases.cases().items())[int(share) :: int(shares)]:
        print(name)
        assert_matches_eager(function, *inputs, device=device, fallback=False)


def case(name):
    for device in "cuda", "cuda:capture":
        cuda_cases.check(name, device)


def tf32_layers():
    cuda_cases.check("layers_float32", "cuda:tf32", epsilon=8 * 2**-10)


def assert_near_exact_on_the_gpu(function, *inputs):
    inputs = [x.cuda() for x in inputs]
    cuda_cases.assert_near_exact(loaded(function, *inputs)(*inputs), function, inputs)


def long_attention(dtype):
    def function(q, k, mask):
        attend = partial(f.scaled_dot_product_attention, enable_gqa=True)
        return attend(q, k, k, is_causal=True), attend(q, k, k, mask), attend(q[:, :, :1], k, k, mask)

    q, k = (torch.randn(2, heads, 2047, 128, dtype=getattr(torch, dtype)) for heads in (4, 2))
    assert_near_exact_on_the_gpu(function, q, k, torch.rand(2, 1, 1, 2047) > 0.2)


def large_reductions():
    def function(x, index):
        counts = torch.zeros_like(index[:99], dtype=torch.int32).index_add(0, index, index.int())
        return x.sum(), x.view(-1, 768).sum(0), x.cumsum(0), f.group_norm(x.view(1, 64, -1), 8), counts

    assert_near_exact_on_the_gpu(function, torch.randn(768 << 13) + 1, torch.randint(99, (1 << 20,)))


def huge_batch():
    assert_near_exact_on_the_gpu(lambda x: x @ x, torch.randn(70_000, 3, 3))


# ---- Hosts ----


def first_calls():
    answers = torch.from_file(str(FIXTURES / "tagger-answers.f32"), size=128).view(16, 8)
    model, barrier = keel.load(FIXTURES / "tagger.pt2", device="cuda", fallback=False), threading.Barrier(8)

    def call(thread):
        ids = torch.arange(1 + 37 * thread) % 16
        barrier.wait()
        for _ in range(50):
            assert_close(model(ids), answers[ids], of_largest=2e-4)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(8)))


def stream_order():
    model = loaded(torch.neg, torch.ones(1024))
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(1024, device="cuda")
        for _ in range(3):
            model(x)
        torch.cuda._sleep(200_000_000)
        y = model(x.fill_(1))
        assert y.is_cuda and y.eq(-1).all()


def foreign_arrays():
    x = torch.randn(1000, device="cuda")
    methods = {"__dlpack__": lambda _, **options: x.__dlpack__(**options), "__dlpack_device__": lambda _: (2, 0)}
    model = loaded(torch.neg, x.cpu())
    assert torch.from_dlpack(model(model(type("Array", (), methods)()))).equal(x)


def a_models_life(saved, image):
    model = keel.load(saved, device="cuda", fallback=False)
    return [model(image) for _ in range(4)][-1]


def beside_a_synchronize():
    module, inputs = cuda_cases.build("layers_bfloat16")
    saved, image = export(module, *inputs), inputs[0].cuda()
    with ThreadPoolExecutor(1) as pool:
        life = pool.submit(a_models_life, saved, image)
        while not life.done():
            torch.cuda.synchronize()
    cuda_cases.assert_near_exact(life.result(), module, inputs)


def beside_a_capture():
    module, inputs = cuda_cases.build("layers_bfloat16")
    saved, image = export(module, *inputs), inputs[0].cuda()
    graph, counter = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda").add_(0)
    with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph):
        counter.add_(1)
        results = pool.submit(a_models_life, saved, image).result()
        counter.add_(1)
    graph.replay()
    assert counter.item() == 2
    cuda_cases.assert_near_exact(results, module, inputs)


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.project = torch.nn.Linear(16, 16)
        self.register_buffer("keys", torch.zeros(1, 2, 32, 8))
        self.register_buffer("length", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        q = self.project(x).view(1, 2, 1, 8)
        self.keys.index_copy_(2, self.length, q)
        self.length.add_(1)
        return f.scaled_dot_product_attention(q, self.keys, self.keys, torch.arange(32)[None] < self.length)


@torch.no_grad()
def state():
    assert_matches_eager(Cache(), torch.randn(1, 16), device="cuda", fallback=False, runs=8)


def lazy_device():
    try:
        device = keel.device(backend="cuda")
    except keel.DeviceError as error:
        if "cannot work with PyTorch" not in str(error):
            raise
        raise Skip(error) from None
    trainees.assert_trains_like_eager(trainees.mlp, device)


def pjrt():
    if "pjrt:cuda" not in keel.backends():
        raise Skip("no PJRT plugin for CUDA is installed")
    # While one model lives so does the plugin's process, which would otherwise start again for each case.
    x = torch.ones(2)
    first = loaded(torch.neg, x, device="pjrt:cuda")
    primitives(0, 1, "pjrt:cuda")
    assert_close(first(x), -x)


SANITIZER_OPTIONS = {
    # NVIDIA's libraries ask the driver for functions that it may lack, and each refusal would count as an error.
    "memcheck": ["--report-api-errors", "no"],
    # Only Keel's own kernels, since a hazard inside a library's is none that Keel could cause.
    "racecheck": ["--kernel-name", "regex=^k[0-9]+$"],
}


def sanitizer(tool):
    """Without the arena, each intermediate result has ends that the tool can see."""
    command = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if not command:
        raise Skip("compute-sanitizer is not installed")
    programs = [cuda_cases.build(name) for name in cuda_cases.CASES if "layers" not in name]
    programs += device_cases.cases().values()

    def every_case(*flat):
        rest = iter(flat)
        return [function(*(next(rest) for _ in inputs)) for function, inputs in programs]

    with tempfile.NamedTemporaryFile(suffix=".pt2") as saved:
        Path(saved.name).write_bytes(export(every_case, *(x.clone() for _, inputs in programs for x in inputs)))
        keel_run = [Path(os.environ["KEEL_BUILD_DIR"]) / "keel", "run", saved.name, "--device", "cuda:noarena"]
        result = subprocess.run(
            [command, "--tool", tool, *SANITIZER_OPTIONS[tool], "--error-exitcode", "1", *keel_run, "--no-fallback"],
            env=os.environ | {"KEEL_PACKAGE_PATH": os.pathsep.join(sys.path)},
            capture_output=True,
            text=True,
            check=False,
        )
    remarks = "\n".join(line for line in result.stdout.splitlines() if line.startswith("====")) + result.stderr
    if any(words in remarks for words in ("Device not supported", "Failed to initialize", "Unable to find injection")):
        raise Skip(f"compute-sanitizer refuses this machine: {remarks[:300]}")
    assert result.returncode == 0, remarks[:4000]


# ---- Speed ----


def finished(function, *inputs):
    function(*inputs)
    torch.cuda.synchronize()


def distance(result, expected):
    return ((result.double() - expected).abs().max() / expected.abs().max()).item()


@torch.no_grad()
def compare(make, precision, with_inductor):
    """Keel may be a few times as far from the float64 answer as eager is."""
    torch.manual_seed(0)
    try:
        module, inputs = make()
    except ImportError as error:
        raise Skip(error) from None
    dtype, device = (
        torch.bfloat16 if precision == "bfloat16" else torch.float32,
        "cuda:tf32" if precision == "tf32" else "cuda",
    )
    module, inputs = module.eval().to(dtype), [x.to(dtype) if x.is_floating_point() else x for x in inputs]
    saved = export(module, *inputs)
    engines = {name: keel.load(saved, device=name, fallback=False) for name in (device, f"{device}:capture")}
    module, inputs = module.cuda(), [x.cuda() for x in inputs]
    expected = copy.deepcopy(module).double()(*(x.double() if x.is_floating_point() else x for x in inputs))
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    allowed = max(4 * distance(module(*inputs), expected), 2e-4)
    for model in engines.values():
        results = [model(*inputs) for _ in range(5)]
        assert all(distance(result, expected) <= allowed for result in results), (
            distance(results[-1], expected),
            allowed,
        )

    def time_beside(name, peer):
        calls = {engine: partial(finished, call, *inputs) for engine, call in (engines | {name: peer}).items()}
        seconds = timing.interleave(calls, 3)
        for engine in engines:
            ratio = timing.ratio(seconds[name], seconds[engine])
            print(f"{engine}: {min(seconds[engine]) * 1e3:.3f} ms, {ratio:.2f} times the speed of {name}")

    time_beside("eager", module)
    if not with_inductor:
        return
    try:
        compiled = torch.compile(module, mode="reduce-overhead")
        for _ in range(3):
            finished(compiled, *inputs)
    except Exception as error:
        print(f"torch.compile failed, which is no fault of Keel's: {error!r:.300}")
    else:
        time_beside("reduce-overhead", compiled)


def workload(name, precision):
    """The aim is twice the speed of eager."""
    compare(workloads.SUITE[name], precision, with_inductor=False)


def batch_32(architecture):
    """The aim is the speed of reduce-overhead."""
    is_text = architecture == "bert"
    make = (
        partial(workloads.language_model, architecture, 128) if is_text else partial(workloads.classifier, architecture)
    )
    compare(partial(make, batch=32), "bfloat16", with_inductor=True)
