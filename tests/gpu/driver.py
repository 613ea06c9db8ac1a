"""Runs each check of checks.py in a process of its own, so that a crash, a hang or a CUDA error costs no other."""

import argparse
import importlib
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections import Counter
from contextlib import suppress

PART_SECONDS = 450
CHECK_SECONDS = 200
SKIPPED = 77

SUITE = "mlp20", "dlrm_b1", "resnet18", "resnet50", "mobilenet_v2", "vit_b16", "minilm_s128", "bert_s128", "gpt2_s64"
KERNELS = "reductions", "scans", "scatters", "rows", "large_maps", "odd_values_through_relu", "attention_float64"
DTYPES = "float32", "float16", "bfloat16"

# A check is a function of checks.py, and then its arguments, with colons between them.
PARTS = {
    "kernels": [
        *(f"primitives:{share}:4" for share in range(4)),
        *(f"case:{name}" for name in KERNELS),
        "large_reductions",
    ],
    "products": [
        *(f"case:{name}_{dtype}" for name in ("attention", "layers") for dtype in DTYPES),
        *(f"long_attention:{dtype}" for dtype in DTYPES),
        "tf32_layers",
        "huge_batch",
    ],
    "hosts": [
        "first_calls",
        "stream_order",
        "foreign_arrays",
        "beside_a_synchronize",
        "beside_a_capture",
        "state",
        "lazy_device",
        "pjrt",
    ],
    "sanitizers": [f"sanitizer:{tool}" for tool in ("memcheck", "racecheck")],
    "float32": [f"workload:{name}:float32" for name in SUITE],
    "tf32": [f"workload:{name}:tf32" for name in ("resnet50", "vit_b16", "bert_s128")],
    "bfloat16": [f"batch_32:{name}" for name in ("resnet50", "vit_b_16", "bert")],
}


class Skip(Exception):
    """This machine lacks something that one check needs, through no fault of Keel's."""


def run_in_child(module, name):
    os.setsid()
    sys.stdout.reconfigure(line_buffering=True)
    function, *arguments = name.split(":")
    try:
        getattr(importlib.import_module(module), function)(*arguments)
    except Exception as error:
        is_skip = type(error).__name__ == Skip.__name__  # This file is both __main__ and an import.
        print(error if is_skip else traceback.format_exc())
        sys.exit(SKIPPED if is_skip else 1)


def run_check(processes, module, name, seconds):
    if seconds <= 0:
        return "NOT RUN"
    child = processes.Process(target=run_in_child, args=(module, name))
    child.start()
    child.join(seconds)
    status = child.exitcode
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    child.kill()
    child.join()
    return {0: "passed", SKIPPED: "skipped", None: "TIMED OUT", 1: "FAILED"}.get(status, f"CRASHED ({status})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PARTS), help="parts, or single checks")
    parser.add_argument("--list", action="store_true")
    parser.add_argument("--started", type=float, default=time.time(), help="when the first part's time began")
    parser.add_argument("--results", default=os.devnull)
    parser.add_argument("--module", default="checks")
    parser.add_argument("--check-seconds", type=float, default=CHECK_SECONDS)
    options = parser.parse_args()
    if options.list:
        print(*(f"{part}: {' '.join(checks)}" for part, checks in PARTS.items()), sep="\n")
        return 0

    # Each child is forked from a process that has imported torch, and has touched neither the GPU nor a thread pool.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["torch", "torch.export", "torch._dynamo"] if options.module == "checks" else [])
    outcomes, started = Counter(), options.started
    with open(options.results, "a", buffering=1) as results:

        def report(line):
            print(line, flush=True)
            print(line, file=results)

        for part in options.names:
            for name in PARTS.get(part, [part]):
                begin = time.time()
                outcome = run_check(
                    processes, options.module, name, min(started + PART_SECONDS - begin, options.check_seconds)
                )
                outcomes[outcome] += 1
                report(f"{outcome}: {name}, {time.time() - begin:.0f} s")
            started = time.time()
        has_passed = outcomes["passed"] > 0 and outcomes.keys() <= {"passed", "skipped"}
        report(f"{'PASSED' if has_passed else 'FAILED'}: " + ", ".join(f"{n} {word}" for word, n in outcomes.items()))
    return 0 if has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
