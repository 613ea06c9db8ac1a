"""What the lazy device, the torch.compile backend and the accelerators have done in this process."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections import Counter, deque
from typing import Any

from keel import _keel

# Indexed by lazy_compile_reason.
_COMPILE_REASONS = (
    "the operations were new",
    "the same operations had other shapes or options",
    "a number or an offset changed, and is an input from now on",
)
_MOST_SITES = 1000
_MOST_SAMPLES = 1024


_lock = threading.RLock()
_counts: Counter[str] = Counter()
_fallbacks: Counter[str] = Counter()
_syncs: Counter[str] = Counter()
_compiles: Counter[str] = Counter()
_nanoseconds: Counter[str] = Counter()
_samples: dict[str, deque[tuple[float, float]]] = {
    name: deque(maxlen=_MOST_SAMPLES) for name in ("compiles", "executions")
}
_session: _keel.Device | None = None


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


# The thread that held the lock at a fork does not exist in the child.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def watch_session(native: _keel.Device) -> None:
    global _session
    _session = native


def count(*names: str) -> None:
    with _lock:
        for name in names:
            _counts[name] += 1


def count_of(name: str) -> int:
    return _counts[name]


def count_fallback(operator: str) -> None:
    with _lock:
        _fallbacks[operator] += 1


def _user_line() -> str:
    """Returns the file and line of the innermost caller outside torch and Keel."""
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in ("keel", "torch"):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _note_time(name: str, nanoseconds: int) -> None:
    _nanoseconds[name] += nanoseconds
    _samples[name].append((time.time(), float(nanoseconds)))


def times(name: str) -> tuple[float, list[tuple[float, float]]]:
    """Returns the total nanoseconds of "compiles" or "executions", and the latest few as (time, nanoseconds)."""
    with _lock:
        return float(_nanoseconds[name]), list(_samples[name])


def forget_times() -> None:
    with _lock:
        _nanoseconds.clear()
        for samples in _samples.values():
            samples.clear()


def note_run(cause: str, compile_reason: int, planning_nanoseconds: int, running_nanoseconds: int) -> None:
    """The device calls this after it has run a graph. The reason is negative if the plan was cached."""
    with _lock:
        line = _user_line() if len(_syncs) < _MOST_SITES else "elsewhere"
        _syncs[f"{line}: {cause}"] += 1
        _note_time("executions", running_nanoseconds)
        if compile_reason >= 0:
            _note_time("compiles", planning_nanoseconds)
            _compiles[f"{line}: {_COMPILE_REASONS[compile_reason]}"] += 1


def metrics() -> dict[str, Any]:
    """Counts since the process began, for the lazy device and torch.compile together.

    "compiles", "executions" and "cache_hits" count graphs. "fallbacks" maps each operator that ran on PyTorch's CPU
    kernel, or on the CPU in an accelerator's place, to how often it did. "bytes" is the host memory that the lazy
    device holds. "device_compiles", "device_executions", "bytes_uploaded" and "bytes_downloaded" are the accelerators'.
    """
    totals, left_to_cpu = _keel.accelerator_metrics()
    session = _session.counters() if _session else {}
    with _lock:
        counts = {name: session.get(name, 0) + _counts[name] for name in ("compiles", "executions", "cache_hits")}
        fallbacks = dict(_fallbacks + Counter(left_to_cpu))
    return {**counts, "fallbacks": fallbacks, "bytes": session.get("bytes", 0), **totals}


def _section(title: str, counts: Counter[Any]) -> list[str]:
    return [f"{title}:", *(f"{n:7}  {what}" for what, n in counts.most_common())] if counts else []


def describe_sites() -> list[str]:
    with _lock:
        return _section("Syncs", _syncs) + _section("Compiles", _compiles)


def forget_sites() -> None:
    with _lock:
        _syncs.clear()
        _compiles.clear()


def report() -> str:
    """The metrics in words: which lines forced a sync, why each graph was compiled, and what fell back."""
    now = metrics()
    summary = f"{now['executions']} graphs run: {now['compiles']} compiled, {now['cache_hits']} from the cache"
    return "\n".join((summary, *describe_sites(), *_section("Fallbacks to the CPU", Counter(now["fallbacks"]))))
