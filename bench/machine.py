"""The machine that a benchmark runs on: its description, and calls that run at its limits."""

import contextlib
import ctypes
import json
import os
import platform
import subprocess
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

import keel

BUILD = Path(os.environ.get("KEEL_BUILD_DIR") or Path(keel.__file__).parents[2])
PEAK_FLOPS = 2 * 10**9


def describe() -> dict[str, str]:
    facts = {"CPU": platform.processor() or platform.machine(), "CPUs": str(os.cpu_count())}
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                facts["CPU"] = line.partition(":")[2].strip()
    facts["instruction set"] = os.environ.get("KEEL_ISA", torch.backends.cpu.get_cpu_capability().lower())
    facts["keel"] = keel.__version__
    for package in ("torch", "onnxruntime", "openvino"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            facts[package] = metadata.version(package)
    return facts


def keel_report(*arguments: object) -> Any:
    """What the `keel` command prints with --json."""
    return json.loads(subprocess.check_output([BUILD / "keel", *map(str, arguments), "--json"]))


def _ceilings() -> ctypes.CDLL:
    return ctypes.CDLL(str(BUILD / "bench" / "libceilings.so"))


def multiply_add_at_peak(threads: int) -> Callable[[], object]:
    """A call that does PEAK_FLOPS operations in registers."""
    return partial(_ceilings().ceiling_multiply_add, ctypes.c_int64(PEAK_FLOPS), threads)


def read_at_peak(byte_count: int, threads: int) -> Callable[[], object]:
    """A call that reads that many bytes."""
    values = np.ones(byte_count // 4, np.float32)
    address = values.ctypes.data_as(ctypes.c_void_p)  # It keeps the array alive.
    return partial(_ceilings().ceiling_read, address, ctypes.c_int64(len(values)), threads)
