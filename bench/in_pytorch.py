"""Times the lazy device and the torch.compile backend beside eager PyTorch, recording included."""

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
from torch import Tensor, nn

import keel
import timing
import workloads
from run import TOLERANCE

Call = Callable[[], Tensor]

INFERENCE = ["resnet18", "minilm_s128", "bert_s128"]
TRAINING = {"minilm_b8_s128": partial(workloads.minilm, 128, batch=8), "resnet18_b8": workloads.OTHERS["resnet18_b8"]}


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


def training_step(model: nn.Module, inputs: workloads.Inputs, device: torch.device | str = "cpu") -> Call:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss: Tensor = model(*(x.to(device) for x in inputs))[..., 0].square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach().cpu()

    return step


def training_calls(name: str) -> dict[str, Call]:
    """Dropout is as the model's configuration has it, so the answers cannot be compared. The tests do that."""
    torch.manual_seed(0)
    module, inputs = TRAINING[name]()
    module.train()
    return {
        "eager": training_step(module, inputs),
        "lazy device": training_step(copy.deepcopy(module).to(keel.device()), inputs, keel.device()),
        "torch.compile": training_step(torch.compile(copy.deepcopy(module), backend="keel"), inputs),
    }


def print_row(name: str, calls: dict[str, Call], rounds: int, compares: bool) -> None:
    expected = calls["eager"]()
    for way, call in calls.items():
        result = [call() for _ in range(3)][-1]
        if compares and not (result - expected).abs().max() <= TOLERANCE * expected.abs().max():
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
    parser.add_argument("--training", nargs="*", choices=TRAINING, default=list(TRAINING))
    parser.add_argument("--first-call", nargs="*", choices=workloads.BUILDERS, default=["minilm_s128"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return time_first_call(*arguments.child)

    rows = [(name, False) for name in arguments.inference] + [(name, True) for name in arguments.training]
    print("Median ms, and eager's time as a multiple of each: above 1x, Keel is faster.")
    for threads in arguments.threads:
        torch.set_num_threads(threads)
        for name, is_training in rows:
            torch.compiler.reset()
            with torch.set_grad_enabled(is_training):
                calls = (training_calls if is_training else inference_calls)(name)
                print_row(name, calls, arguments.rounds, compares=not is_training)
    for name in arguments.first_call:
        for backend in ("keel", "inductor"):
            with tempfile.TemporaryDirectory() as empty_cache:
                environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": empty_cache}
                subprocess.run([sys.executable, __file__, "--child", name, backend], env=environment, check=True)


if __name__ == "__main__":
    main()
