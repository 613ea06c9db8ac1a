"""Times a load in a new process, with and without a cache of weights, and says how much of the model is then shared."""

import argparse
import tempfile
from pathlib import Path
from statistics import median

import torch

import machine
import timing
import workloads

MB = 10**6


def row(path: Path, threads: int, rounds: int) -> list[str]:
    def bench(*more: object) -> dict:
        return machine.keel_report("bench", path, "--runs", 5, "--threads", threads, *more)

    # The cache lies beside the model, since the temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        filling = bench("--cache", folder)
        plain, cached = zip(*((bench(), bench("--cache", folder)) for _ in range(rounds)), strict=True)
    loads = [[report["load_ms"] for report in reports] for reports in (plain, cached)]
    calls = [[report["latency_ms"]["p50"] for report in reports] for reports in (cached, plain)]
    times = [f"{ms:.0f}" for ms in (median(loads[0]), filling["load_ms"], median(loads[1]))]
    shared = filling["memory_bytes"]["mapped"] / MB
    return [*times, f"{timing.ratio(*loads):.1f}x", f"{shared:.0f}", f"{timing.ratio(*calls):.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=workloads.BUILDERS, default=["resnet50", "bert_s128"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    titles = ["Threads", "Load, ms", "Filling, ms", "Cached, ms", "Faster by", "Shared, MB", "A call, cached / plain"]
    print(f"| Workload | {' | '.join(titles)} |\n| --- |" + " ---: |" * len(titles))
    with torch.no_grad():
        for name in arguments.workloads:
            path = workloads.pt2_of(name)
            for threads in arguments.threads:
                print(f"| {name} | {threads} | {' | '.join(row(path, threads, arguments.rounds))} |", flush=True)


if __name__ == "__main__":
    main()
