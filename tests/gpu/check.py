"""Checks and times the CUDA back end on a real GPU. tests/gpu/run starts it, with the `keel` command's path."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

import keel
import timing
import workloads
from device_cases import cases
from support import assert_close, assert_matches_eager, export

# Inductor is slow to compile, so it is a peer only while there is time.
COMPILE_DEADLINE = time.monotonic() + 360
FIXTURES = Path(__file__).parents[1] / "fixtures/host"


def check_first_calls():
    answers = torch.from_file(str(FIXTURES / "tagger-answers.f32"), size=128).view(16, 8)
    model, barrier = keel.load(FIXTURES / "tagger.pt2", device="cuda", fallback=False), threading.Barrier(8)

    def call(thread):
        ids = torch.arange(1 + 37 * thread) % 16
        barrier.wait()
        for _ in range(50):
            assert_close(model(ids), answers[ids], of_largest=2e-4)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(8)))


def check_stream_order():
    model = keel.load(export(torch.neg, torch.ones(1024)), device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(1024, device="cuda")
        for _ in range(3):
            model(x)
        torch.cuda._sleep(200_000_000)
        y = model(x.fill_(1))
        assert y.is_cuda and y.eq(-1).all()


def check_with_sanitizer(command):
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    assert sanitizer, "compute-sanitizer is not installed"
    environment = os.environ | {"KEEL_PACKAGE_PATH": sysconfig.get_path("platlib")}
    every_case = cases().values()
    counts = [len(inputs) for _, inputs in every_case]

    def all_cases(*flat):
        return [function(*flat[sum(counts[:i]) : sum(counts[: i + 1])]) for i, (function, _) in enumerate(every_case)]

    with tempfile.NamedTemporaryFile(suffix=".pt2") as saved:
        Path(saved.name).write_bytes(export(all_cases, *(x.clone() for _, inputs in every_case for x in inputs)))
        for tool in ("memcheck", "racecheck"):
            arguments = [command, "run", saved.name, "--device", "cuda", "--no-fallback"]
            subprocess.run(
                [sanitizer, "--tool", tool, "--error-exitcode", "1", *arguments],
                check=True,
                env=environment,
                stdout=subprocess.DEVNULL,
                timeout=120,
            )


def finished(function, *inputs):
    function(*inputs)
    torch.cuda.synchronize()


@torch.no_grad()
def check_workload(name):
    try:
        workload = workloads.build(name)
    except ImportError as error:
        print(f"{name} is left out: {error}")
        return
    model = keel.load(export(workload.module, *workload.inputs), device="cuda", fallback=False)
    expected = workload.module(*workload.inputs)
    module, inputs = workload.module.cuda(), [x.cuda() for x in workload.inputs]
    for _ in range(3):
        result = model(*inputs)
        assert_close(result.cpu(), expected, of_largest=2e-4)
        result.fill_(torch.nan)  # The next result is likely to get this memory.
        del result
    engines = {"keel": model, "eager": module}
    if time.monotonic() < COMPILE_DEADLINE:
        engines["reduce-overhead"] = torch.compile(module, mode="reduce-overhead")
    seconds = timing.interleave({engine: partial(finished, call, *inputs) for engine, call in engines.items()}, 3)
    ratios = [f"{engine} takes {timing.ratio(seconds[engine], seconds['keel']):.2f}x" for engine in list(engines)[1:]]
    print(f"{name}: {min(seconds['keel']) * 1e3:.3f} ms;", ", ".join(ratios))


def main():
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    checks = {"first calls": check_first_calls, "stream order": check_stream_order}
    for name, (function, inputs) in cases().items():
        checks[name] = partial(assert_matches_eager, function, *inputs, device="cuda", fallback=False)
    checks["compute-sanitizer"] = partial(check_with_sanitizer, sys.argv[1])
    checks |= {name: partial(check_workload, name) for name in workloads.SUITE}
    failures = []
    for name, check in checks.items():
        try:
            check()
        except Exception:
            traceback.print_exc()
            failures.append(name)
    print(f"FAILED: {', '.join(failures)}" if failures else f"PASSED: {len(checks)} checks")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
