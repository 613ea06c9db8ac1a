"""Times every family of operators in several dtypes beside eager PyTorch, and lists those that are slow or wrong."""

import argparse
import contextlib
import warnings
from functools import partial
from statistics import geometric_mean

import torch
from torch import Tensor

import keel
import machine
import timing
from one_operator import Operator, require_close, require_same_moments, require_within_one
from sweep_cases import FAMILIES, Entry

DTYPES = ["float32", "float64", "bfloat16", "int64", "uint8"]


def make_input(dtype: torch.dtype, *shape: int) -> Tensor:
    """Integers are positive, so that they can divide."""
    return (torch.randn(shape) if dtype.is_floating_point else torch.randint(1, 100, shape)).to(dtype)


def make_operator(family: str, entry: Entry, dtype: torch.dtype) -> Operator | None:
    """None if eager PyTorch has no such operator for the dtype."""
    torch.manual_seed(0)
    check = require_same_moments if family == "random" else require_close
    if family == "resampling" and dtype == torch.uint8:
        check = require_within_one
    with contextlib.suppress(RuntimeError, TypeError):
        if case := entry(partial(make_input, dtype)):
            return Operator(case, check)
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="time only the operators whose names contain one of these")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--dtypes", nargs="+", choices=[*DTYPES, "float16", "int32", "int16", "int8", "bool"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=12, help="the allocator settles after eight")
    parser.add_argument("--under", type=float, default=0.5, help="list what is under this many times eager's speed")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    timing.keep_freed_memory()

    print(", ".join(f"{key}: {value}" for key, value in machine.describe().items()))
    print("\n| Family | Operator | Dtype | Keel, ms | Eager, ms | Eager over Keel |")
    print("| --- | --- | --- | ---: | ---: | ---: |")
    chosen = [
        (family, name, dtype)
        for family in arguments.families
        for name in FAMILIES[family]
        for dtype in arguments.dtypes or DTYPES
        if any(part in name for part in arguments.names or [""])
    ]
    ratios = []
    for family, name, dtype in chosen:
        operator = make_operator(family, FAMILIES[family][name], getattr(torch, dtype))
        if not operator:
            continue
        try:
            calls = operator.calls(operator.export(), arguments.threads)
        except (AssertionError, keel.Error) as failure:
            print(f"| {family} | {name} | {dtype} | | | {' '.join(str(failure).split())[:200]} |", flush=True)
            continue
        seconds = timing.least(calls, arguments.rounds, arguments.threads)
        ratios.append(timing.ratio(seconds["eager"], seconds["keel"]))
        if ratios[-1] < arguments.under:
            times = " | ".join(f"{1000 * each[0]:.3g}" for each in seconds.values())
            print(f"| {family} | {name} | {dtype} | {times} | {ratios[-1]:.2f} |", flush=True)
    if ratios:
        slow = sum(ratio < arguments.under for ratio in ratios)
        print(f"\n{slow} of {len(ratios)} are under {arguments.under}.", end=" ")
        print(f"The geometric mean of all is {geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
