"""Measures what a model costs before it is warm: a new process's first answer, planning a new shape, and memory."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch

import engines
import machine
import timing
import workloads

MB = 10**6

# Each is given a model, an .npz file of inputs, and a thread count.
FIRST_ANSWERS = {
    "keel": "keel.load(path, threads=threads)(*inputs)",
    "onnxruntime": """
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs)})
""",
}
PROGRAM = """
import os, sys, numpy, {engine}
path, inputs, threads = sys.argv[1], list(numpy.load(sys.argv[2]).values()), int(sys.argv[3])
{first_answer}
os._exit(0)
"""


def seconds_to_first_answer(engine: str, *arguments: object) -> float:
    program = PROGRAM.format(engine=engine, first_answer=FIRST_ANSWERS[engine])
    begin = time.perf_counter()
    subprocess.run([sys.executable, "-c", program, *map(str, arguments)], check=True)
    return time.perf_counter() - begin


def start_up(workload: workloads.Workload, threads: int, rounds: int) -> str:
    files = {"keel": workload.pt2(), "onnxruntime": engines.onnx_file(workload)}
    seconds: dict[str, list[float]] = {engine: [] for engine in files}
    with tempfile.NamedTemporaryFile(suffix=".npz") as inputs:
        np.savez(inputs.name, *engines.arrays(workload))
        for _ in range(1 + rounds):  # The first round fills the page cache.
            for engine, path in files.items():
                seconds[engine].append(seconds_to_first_answer(engine, path, inputs.name, threads))
    own, peer = (times[1:] for times in seconds.values())
    return f"{1000 * median(own):.0f} ({timing.ratio(peer, own):.1f}x)"


def peak_resident_bytes(*arguments: object) -> int:
    """A child inherits its parent's peak, so a small program stands between this one and the command."""
    launcher = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    command = [sys.executable, "-S", "-c", launcher, machine.BUILD / "keel", *map(str, arguments)]
    return 1024 * int(subprocess.check_output(command).split()[-1])


def memory(path: Path) -> list[str]:
    facts = machine.keel_report("info", path)
    weights, arena = facts["weights"]["bytes"], facts["plan"]["arena_bytes"]
    plain, winograd = peak_resident_bytes("run", path, "--no-winograd"), peak_resident_bytes("run", path)
    sizes = [f"{size / MB:.1f}" for size in (weights, arena, plain, max(winograd - plain, 0))]
    return [*sizes, f"{arena / facts['plan']['peak_live_bytes']:.2f}"]


def planning() -> str:
    bert = workloads.build("bert_s128")
    length = {1: torch.export.Dim("length", max=512)}
    program = torch.export.export(bert.module, bert.inputs, dynamic_shapes=(length, length))
    with tempfile.NamedTemporaryFile(suffix=".pt2") as saved:
        torch.export.save(program, saved.name)
        plan_ms = float(subprocess.check_output([machine.BUILD / "bench" / "planning", saved.name]))
        runs = {n: machine.keel_report("bench", saved.name, "--threads", n)["latency_ms"]["p50"] for n in (1, 2)}
    shares = " and ".join(f"{plan_ms / ms:.1%} of a run on {threads}" for threads, ms in runs.items())
    return f"Planning BERT-base for a new shape takes {plan_ms:.2f} ms: {shares}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=workloads.BUILDERS, default=list(workloads.SUITE))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("First answers are in ms, with ONNX Runtime's time as a multiple. Sizes are in MB.\n")
    titles = ["First answer, 1 thread", "2 threads", "Weights", "Arena", "Peak", "Winograd adds", "Arena / live"]
    print(f"| Workload | {' | '.join(titles)} |\n| --- |" + " ---: |" * len(titles))
    with torch.no_grad():
        for name in arguments.workloads:
            workload = workloads.build(name)
            cells = [start_up(workload, threads, arguments.rounds) for threads in (1, 2)] + memory(workload.pt2())
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
        print(f"\n{planning()}")


if __name__ == "__main__":
    main()
