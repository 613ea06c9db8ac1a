"""Measures what Keel adds to a call on XLA's CPU plugin: Python, the library, and the trip to the plugin's process.

The tests' wrapper plugin times what is spent inside the real one.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import engines
import keel
import machine
import workloads
from pjrt_wrapper import link_wrapper


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--workloads", nargs="+", choices=workloads.BUILDERS, default=["mlp20", "resnet18", "minilm_s16"]
    )
    parser.add_argument("--seconds", type=float, default=2, help="for each workload")
    arguments = parser.parse_args()
    print("| Workload | In the plugin, µs | Added, µs | Added, % |\n| --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        device, controls = link_wrapper(machine.BUILD, Path(folder) / "wrapper.so")
        for name in arguments.workloads:
            workload = workloads.build(name)
            model, inputs = keel.load(workload.pt2(), device=device, fallback=False), engines.arrays(workload)
            model(*inputs)
            inside, added, end = [], [], time.monotonic() + arguments.seconds
            while time.monotonic() < end:
                controls.nanoseconds_in_plugin, begin = 0, time.perf_counter_ns()
                model(*inputs)
                added.append(time.perf_counter_ns() - begin - controls.nanoseconds_in_plugin)
                inside.append(controls.nanoseconds_in_plugin)
            plugin, extra = median(inside) / 1000, median(added) / 1000
            print(f"| {name} | {plugin:.0f} | {extra:.0f} | {100 * extra / plugin:.1f} |")


if __name__ == "__main__":
    main()
