"""Runs the samples of PyTorch's OpInfo database in Keel, and compares the results with eager PyTorch's.

The exit code is 1 if an entry gave a wrong answer or crashed.
"""

import argparse
import os
import sys

from keel import _keel

from . import entries, report
from .judge import Outcome
from .sweep import Settings, Task, sweep, worst


def make_parser():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    parser.add_argument("names", nargs="*", help="entries to run, as globs such as 'nn.functional.conv*'; default: all")
    parser.add_argument("-d", "--dtype", action="append", choices=[*entries.DTYPES, "all"], help="default: float32")
    parser.add_argument("--decompose", action="store_true", help="call run_decompositions() before saving")
    parser.add_argument("--entries", type=int, metavar="N", help="run a seeded choice of N entries in each dtype")
    parser.add_argument("--samples", type=int, metavar="N", help="run a seeded choice of N samples of each entry")
    parser.add_argument("--seed", type=int, default=0, help="for both choices")
    parser.add_argument("--reference", action="store_true", help="use the reference kernels, with no passes")
    parser.add_argument("--device", default="cpu", help="as for keel.load, such as pjrt:cpu")
    parser.add_argument("--lazy", action="store_true", help="run on the lazy device, and export nothing")
    parser.add_argument("-j", "--jobs", type=int, default=1, help="processes to use")
    parser.add_argument("-v", "--verbose", action="store_true", help="describe every sample that does not pass")
    return parser


def choose_tasks(options):
    dtypes = options.dtype or ["float32"]
    for dtype in entries.DTYPES if "all" in dtypes else dtypes:
        names = entries.select(options.names, dtype)
        yield from (Task(names[i], dtype) for i in entries.choose(len(names), options.entries, options.seed))


def main():
    parser = make_parser()
    options = parser.parse_args()
    tasks = list(choose_tasks(options))
    if not tasks:
        parser.error("no entry has these names and dtypes")
    load_options = {"reference": True, "passes": False} if options.reference else {}
    load_options["device"] = os.environ["KEEL_DEVICE"] = options.device
    settings = Settings(options.decompose, options.samples, options.seed, load_options, options.lazy)

    # While it is open here, each forked worker starts one process for a PJRT plugin, and not one for each model.
    _open_device = _keel.check_device(options.device) if options.device.startswith("pjrt") else None
    results = {}
    for task, findings in sweep(tasks, settings, options.jobs):
        results[task] = findings
        if options.verbose or worst(findings).verdict.outcome >= Outcome.WRONG:
            report.print_findings(task, findings, options.verbose)
    report.print_summary(results)
    return int(any(worst(findings).verdict.outcome >= Outcome.WRONG for findings in results.values()))


if __name__ == "__main__":
    sys.exit(main())
