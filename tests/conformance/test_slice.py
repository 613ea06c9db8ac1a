"""A seeded slice of the conformance sweep, small enough for every change. `make conformance` runs it all."""

import pytest

from . import entries
from .judge import Outcome
from .sweep import Settings, Task, sweep, worst


def assert_none_is_wrong_and_most_pass(dtype, count, seed, settings):
    names = entries.select([], dtype)
    tasks = [Task(names[i], dtype) for i in entries.choose(len(names), count, seed)]
    findings = {task.name: worst(found) for task, found in sweep(tasks, settings)}
    assert not {name: finding for name, finding in findings.items() if finding.verdict.outcome >= Outcome.WRONG}
    assert sum(finding.verdict.outcome == Outcome.PASSED for finding in findings.values()) > count * 0.6


@pytest.mark.parametrize(
    ("dtype", "decompose", "count"),
    [
        ("float32", False, 200),
        ("float32", True, 30),
        *((dtype, False, 25) for dtype in entries.DTYPES if dtype != "float32"),
    ],
)
def test_no_entry_is_wrong_and_most_pass(dtype, decompose, count):
    assert_none_is_wrong_and_most_pass(dtype, count, f"{dtype} {decompose}", Settings(decompose, samples=2))


@pytest.mark.parametrize(("dtype", "count"), [("float32", 300), ("int64", 60), ("bfloat16", 60)])
def test_the_lazy_device_gives_the_cpus_answers(dtype, count):
    assert_none_is_wrong_and_most_pass(dtype, count, dtype, Settings(samples=2, lazy=True))
