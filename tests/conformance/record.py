"""The slices of the sweep that every change runs, and the outcome that each of their entries must have.

After a change that is meant to alter outcomes, `python -m tests.conformance.record` rewrites outcomes.toml.
"""

import collections
import os
import sys
import textwrap
import tomllib
from pathlib import Path
from typing import NamedTuple

from . import entries
from .judge import Outcome
from .sweep import Settings, Task, sweep, worst

PATH = Path(__file__).with_name("outcomes.toml")
HEADING = "# Written by `python -m tests.conformance.record`. An entry of a slice that is not listed must pass.\n"


class Slice(NamedTuple):
    dtype: str
    count: int | None  # of entries, chosen by a seed; None is all
    settings: Settings

    def run(self, jobs=1):
        """Maps each entry to the finding for its worst sample."""
        names = entries.select([], self.dtype)
        tasks = [Task(names[i], self.dtype) for i in entries.choose(len(names), self.count, self.dtype)]
        return {task.name: worst(findings) for task, findings in sweep(tasks, self.settings, jobs)}


FILES, DECOMPOSED, LAZY = Settings(samples=2), Settings(samples=2, decompose=True), Settings(samples=2, lazy=True)
SLICES = {
    **{dtype: Slice(dtype, None if dtype == "float32" else 35, FILES) for dtype in entries.DTYPES},
    "decomposed-float32": Slice("float32", 30, DECOMPOSED),
    "lazy-float32": Slice("float32", None, LAZY),
    **{f"lazy-{dtype}": Slice(dtype, 60, LAZY) for dtype in ("int64", "uint64", "bfloat16")},
}


def outcome_of(finding):
    """Which side of a tolerance a result falls on depends on the processor, so the record does not say."""
    outcome = finding.verdict.outcome
    return Outcome.PASSED if outcome == Outcome.ROUNDED_OTHERWISE else outcome


def read(slice_name):
    """Maps the entries that do not simply pass to their outcomes."""
    groups = tomllib.loads(PATH.read_text())[slice_name]
    return {name: Outcome[outcome.upper()] for outcome, names in groups.items() for name in names.split()}


def render(slice_name, findings):
    groups = collections.defaultdict(list)
    for name, finding in findings.items():
        if outcome_of(finding) >= Outcome.WRONG:
            sys.exit(f"{name} in {slice_name} must be fixed, and not recorded: {finding}")
        if outcome_of(finding) != Outcome.PASSED:
            groups[outcome_of(finding)].append(name)
    lines = [f"[{slice_name}]"]
    for outcome, names in sorted(groups.items()):
        lines.append(textwrap.fill(f'{outcome.name.lower()} = """{" ".join(sorted(names))}"""', 120))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    sections = [render(name, each.run(os.cpu_count())) for name, each in SLICES.items()]
    PATH.write_text("\n".join([HEADING, *sections]))
