"""Times inference on the lazy device and under torch.compile beside eager PyTorch, recording included."""

import argparse
import copy
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import torch
from torch import Tensor

import keel
import timing
import workloads
from run import TOLERANCES

Call = Callable[[], Tensor]

INFERENCE = ["resnet18", "minilm_s128", "bert_s128"]


def inference_calls(name: str) -> dict[str, Call]:
    workload = workloads.build(name)
    module, inputs = workload.module, workload.inputs
    on_device = copy.deepcopy(module).to(keel.device())
    return {
        "eager": partial(module, *inputs),
        "lazy device": lambda: on_device(*(x.to(keel.device()) for x in inputs)).cpu(),
        "torch.compile": partial(torch.compile(module, backend="keel"), *inputs),
        "frozen": partial(torch.compile(module, backend="keel", options={"freeze": True}), *inputs),
    }


def print_row(name: str, calls: dict[str, Call], rounds: int) -> None:
    expected = calls["eager"]()
    for way, call in calls.items():
        result = [call() for _ in range(3)][-1]
        if not (result - expected).abs().max() <= TOLERANCES[torch.float32] * expected.abs().max():
            raise ValueError(f"{way} gives a wrong answer on {name}")
    seconds = timing.interleave(calls, rounds)
    cells = [
        f"{way} {1000 * median(t):.1f} ms ({timing.ratio(seconds['eager'], t):.2f}x)" for way, t in seconds.items()
    ]
    print(f"{name}, threads {torch.get_num_threads()}: {', '.join(cells)}", flush=True)


def time_first_call(name: str, backend: str) -> None:
    workload = workloads.build(name)
    begin = time.perf_counter()
    with torch.no_grad():
        torch.compile(workload.module, backend=backend)(*workload.inputs)
    print(f"{name}, first call through {backend}: {time.perf_counter() - begin:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inference", nargs="*", choices=workloads.BUILDERS, default=INFERENCE)
    parser.add_argument("--first-call", nargs="*", choices=workloads.BUILDERS, default=["minilm_s128"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return time_first_call(*arguments.child)

    print("Median ms, and eager's time as a multiple of each: above 1x, Keel is faster.")
    for threads in arguments.threads:
        torch.set_num_threads(threads)
        for name in arguments.inference:
            torch.compiler.reset()
            with torch.no_grad():
                print_row(name, inference_calls(name), arguments.rounds)
    for name in arguments.first_call:
        for backend in ("keel", "inductor"):
            with tempfile.TemporaryDirectory() as empty_cache:
                environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": empty_cache}
                subprocess.run([sys.executable, __file__, "--child", name, backend], env=environment, check=True)


if __name__ == "__main__":
    main()
