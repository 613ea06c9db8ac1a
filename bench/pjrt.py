"""Measures what Keel adds to a call on XLA's CPU plugin. The tests' wrapper plugin times what is spent inside it."""

import argparse
import ctypes
import time
from statistics import median

import engines
import keel
import machine
import workloads

WRAPPER = machine.BUILD / "tests/libpjrt_wrapper.so"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--workloads", nargs="+", choices=workloads.BUILDERS, default=["mlp20", "resnet18", "minilm_s16"]
    )
    parser.add_argument("--calls", type=int, default=50)
    arguments = parser.parse_args()
    counters = (ctypes.c_int64 * 3).in_dll(ctypes.CDLL(str(WRAPPER)), "wrapper")
    print("| Workload | In the plugin, µs | Keel and Python add, µs |\n| --- | ---: | ---: |")
    for name in arguments.workloads:
        workload = workloads.build(name)
        model, inputs = keel.load(workload.pt2(), device=f"pjrt:{WRAPPER}", fallback=False), engines.arrays(workload)
        inside, added = [], []
        for _ in range(arguments.calls):
            counters[2], begin = 0, time.perf_counter_ns()
            model(*inputs)
            added.append(time.perf_counter_ns() - begin - counters[2])
            inside.append(counters[2])
        print(f"| {name} | {median(inside) / 1000:.0f} | {median(added) / 1000:.1f} |")


if __name__ == "__main__":
    main()
