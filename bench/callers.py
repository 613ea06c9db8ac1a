"""Measures how throughput grows when several threads call one model, each run on a single thread."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import engines
import keel
import timing
import workloads

CALLS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=workloads.BUILDERS, default="resnet18")
    parser.add_argument("--callers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    workload = workloads.build(arguments.workload)
    call = partial(keel.load(workload.pt2(), threads=1), *engines.arrays(workload))
    with ThreadPoolExecutor(arguments.callers) as pool:

        def serve(callers: int) -> None:
            list(pool.map(lambda _: [call() for _ in range(CALLS)], range(callers)))

        seconds = timing.interleave(
            {"one": partial(serve, 1), "many": partial(serve, arguments.callers)}, arguments.rounds
        )
    gain = arguments.callers * timing.ratio(seconds["one"], seconds["many"])
    print(f"{arguments.callers} callers get {gain:.2f} times the throughput of one on {workload.name}.")


if __name__ == "__main__":
    main()
