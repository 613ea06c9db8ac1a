"""Times Keel beside its peers, after checking each one's answer, and prints a Markdown table for each thread count."""

import argparse
import contextlib
import json
import sys
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean, median

import torch

import machine
import timing
import workloads
from engines import ENGINES, Call

# The largest error allowed, as a fraction of the largest output.
TOLERANCES = {torch.float32: 2e-4, torch.float64: 1e-12}
WARM_UP_CALLS = 3
PEERS = [name for name in ENGINES if name != "keel"]


@dataclass
class Result:
    """One engine on one workload. It has either a `problem` or all of its figures."""

    workload: str
    threads: int
    engine: str
    problem: str | None = None
    error: float | None = None
    ms: float | None = None
    times_keel: float | None = None
    share_of_peak: float | None = None


def checked_call(result: Result, workload: workloads.Workload, expected: torch.Tensor) -> Call:
    call = ENGINES[result.engine](workload, result.threads)
    for _ in range(WARM_UP_CALLS):
        actual = torch.as_tensor(call())
    if actual.shape != expected.shape:
        raise ValueError(f"wrong shape: {list(actual.shape)}")
    result.error = float((actual - expected).abs().max() / expected.abs().max())
    if not result.error <= TOLERANCES[expected.dtype]:
        raise ValueError(f"wrong answer: the error is {result.error:.1e}")
    return call


def count_flops(workload: workloads.Workload) -> float:
    """The operations of a direct evaluation. Winograd's method does fewer, and so can seem to pass the peak."""
    steps = machine.keel_report("bench", workload.pt2(), "--profile", "--runs", 1)["steps"]
    return float(sum(step["flops"] * step["calls"] for step in steps))


def measure(workload: workloads.Workload, threads: int, peers: list[str], rounds: int) -> list[Result]:
    torch.set_num_threads(threads)
    expected = workload.module(*workload.inputs)
    results = {engine: Result(workload.name, threads, engine) for engine in ["keel", *peers]}
    calls = {"keel": checked_call(results["keel"], workload, expected)}
    for peer in peers:
        try:
            calls[peer] = checked_call(results[peer], workload, expected)
        except Exception as failure:  # A peer may be missing, or unable to run this model.
            first_line = str(failure).strip().partition("\n")[0]
            results[peer].problem = f"{type(failure).__name__}: {first_line[:120]}"

    seconds = timing.interleave(calls | {"peak": machine.multiply_add_at_peak(threads)}, rounds)
    speed = timing.ratio(seconds.pop("peak"), seconds["keel"])
    results["keel"].share_of_peak = speed * count_flops(workload) / machine.PEAK_FLOPS
    for engine, times in seconds.items():
        results[engine].ms = 1000 * median(times)
        results[engine].times_keel = timing.ratio(times, seconds["keel"])
    return list(results.values())


def cell(result: Result) -> str:
    if result.ms is None:
        return "fails"
    time = f"{result.ms:.3g}" if result.ms < 100 else f"{result.ms:.0f}"
    return time if result.engine == "keel" else f"{time} ({result.times_keel:.2f}x)"


def mean_cell(ratios: list[float | None]) -> str:
    known = [ratio for ratio in ratios if ratio is not None]
    if not known:
        return ""
    return f"**{geometric_mean(known):.2f}x**" + ("" if len(known) == len(ratios) else f" on {len(known)}")


def table(results: list[Result], peers: list[str]) -> str:
    """The results for one thread count, with a last column for whichever peer was fastest on each workload."""
    rows = [["Workload", "keel", "of FMA peak", *peers, "fastest peer"], ["---"] + ["---:"] * (len(peers) + 3)]
    closest: list[float | None] = []
    for name in dict.fromkeys(result.workload for result in results):
        own, *others = (result for result in results if result.workload == name)
        closest.append(min((other.times_keel for other in others if other.times_keel), default=None))
        fastest = f"{closest[-1]:.2f}x" if closest[-1] else ""
        rows.append([name, cell(own), f"{own.share_of_peak:.0%}", *map(cell, others), fastest])
    means = [mean_cell([result.times_keel for result in results if result.engine == peer]) for peer in peers]
    rows.append(["**Geometric mean**", "", "", *means, mean_cell(closest)])

    lines = [f"| {' | '.join(row)} |" for row in rows]
    problems = [f"- {result.engine} on {result.workload}: {result.problem}" for result in results if result.problem]
    return "\n".join(lines + (["", *problems] if problems else []))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=workloads.BUILDERS, default=list(workloads.SUITE))
    parser.add_argument(
        "--others",
        dest="workloads",
        action="store_const",
        const=list(workloads.OTHERS),
        help="other architectures and sizes than the suite's",
    )
    parser.add_argument(
        "--fields",
        dest="workloads",
        action="store_const",
        const=list(workloads.FIELDS),
        help="models for audio, volumes, detection, graphs and science",
    )
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7, help="bursts of each engine on each workload")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save every figure here")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    warnings.simplefilter("ignore")  # The peers' exporters and tracers warn a great deal.
    results: list[Result] = []
    with torch.no_grad(), contextlib.redirect_stdout(sys.stderr):
        for name in arguments.workloads:
            workload = workloads.build(name)
            for threads in arguments.threads:
                measured = measure(workload, threads, arguments.peers, arguments.rounds)
                print(f"{name}, threads {threads}:", ", ".join(f"{r.engine} {cell(r)}" for r in measured), flush=True)
                results += measured

    facts = machine.describe()
    print("Median ms, and each peer's time as a multiple of Keel's: above 1x, Keel is faster.")
    print(", ".join(f"{key}: {value}" for key, value in facts.items()))
    for threads in arguments.threads:
        print(f"\n### {threads} thread{'s' * (threads > 1)}\n")
        print(table([result for result in results if result.threads == threads], arguments.peers))
    if arguments.json:
        report = {"machine": facts, "rounds": arguments.rounds, "results": list(map(asdict, results))}
        arguments.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
