"""Seeded slices of the conformance sweep, small enough for every change. `make conformance` runs it all."""

import pytest

from . import record
from .judge import Outcome


@pytest.mark.parametrize("slice_name", record.SLICES)
def test_each_entry_has_its_recorded_outcome(slice_name):
    recorded, findings = record.read(slice_name), record.SLICES[slice_name].run()
    changes = [
        f"{name} is recorded as {expected}, but {finding.sample} is {finding.verdict.outcome}: {finding.verdict.detail}"
        for name, finding in findings.items()
        if record.outcome_of(finding) != (expected := recorded.get(name, Outcome.PASSED))
    ]
    assert not changes, "\n".join([*changes, "If that is meant, run `python -m tests.conformance.record`."])
    assert findings and recorded.keys() <= findings.keys()
