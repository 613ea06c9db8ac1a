"""Times engines against each other on a machine whose speed drifts."""

import ctypes
import gc
import time
from collections.abc import Callable, Mapping
from statistics import median

BURST_SECONDS = 0.1
MIN_CALLS = 3
# Long enough for one engine's spinning workers to go to sleep before the next engine starts.
PAUSE_SECONDS = 0.1


def burst(call: Callable[[], object]) -> float:
    """The median seconds of a short run of calls. One call comes first, to wake the workers and fill the caches."""
    call()
    durations: list[float] = []
    deadline = time.perf_counter() + BURST_SECONDS
    while len(durations) < MIN_CALLS or time.perf_counter() < deadline:
        begin = time.perf_counter()
        call()
        durations.append(time.perf_counter() - begin)
    return median(durations)


def interleave(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Each engine's seconds in each round. A round is one burst of every engine, and they take turns to go first."""
    names = list(calls)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    gc.collect()
    gc.disable()
    try:
        for turn in range(rounds):
            first = turn % len(names)
            for name in names[first:] + names[:first]:
                time.sleep(PAUSE_SECONDS)
                seconds[name].append(burst(calls[name]))
    finally:
        gc.enable()
    return seconds


def ratio(seconds: list[float], baseline: list[float]) -> float:
    """The median over rounds of one time divided by the other, which cancels the drift between rounds."""
    return median(a / b for a, b in zip(seconds, baseline, strict=True))


def keep_freed_memory() -> None:
    """Stops glibc from giving memory back to the system, which makes a call's time depend on the calls before it."""
    trim_threshold, mmap_threshold = -1, -3
    ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
    ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


def least(calls: Mapping[str, Callable[[], object]], rounds: int, threads: int) -> dict[str, list[float]]:
    """A cheaper `interleave`, for a busy machine or many workloads: each engine's fastest of a few alternating calls.

    On one thread it counts processor time, which other programs disturb less.
    """
    clock = time.thread_time if threads == 1 else time.perf_counter
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            begin = clock()
            call()
            seconds[name].append(clock() - begin)
    return {name: [min(each)] for name, each in seconds.items()}
