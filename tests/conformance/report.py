"""Prints the findings of a sweep. `results` maps each task to its findings."""

import collections
import textwrap

from .judge import Outcome
from .sweep import worst

DETAIL_WIDTH = 400
MISSING_SHOWN = 40


def print_findings(task, findings, every_sample):
    """The entry's worst sample, or with `every_sample` all that did not pass."""
    for sample, verdict in findings if every_sample else [worst(findings)]:
        if verdict.outcome == Outcome.PASSED:
            continue
        alike = sum(finding.verdict.outcome == verdict.outcome for finding in findings)
        print(f"{verdict.outcome}: {task.name} [{task.dtype}], {alike} of {len(findings)} samples")
        for line in (sample, verdict.detail):
            print(f"    {textwrap.shorten(line, DETAIL_WIDTH)}", flush=True)


def print_names(title, names):
    print(textwrap.fill(f"{title}: {', '.join(sorted(names))}", 120, subsequent_indent="    "))


def print_missing(results):
    blocked = collections.defaultdict(set)
    for task, findings in results.items():
        for _, verdict in findings:
            if verdict.outcome in (Outcome.FELL_BACK, Outcome.UNSUPPORTED):
                for cause in verdict.missing or ["(a dtype or a feature)"]:
                    blocked[cause].add(task.name)
    ranked = sorted(blocked, key=lambda cause: (-len(blocked[cause]), cause))
    if ranked:
        print(f"\nWhat Keel lacks, by the entries that it blocks ({len(ranked)} causes):")
    for cause in ranked[:MISSING_SHOWN]:
        print(f"{len(blocked[cause]):5}  {cause}")


def print_groups(results):
    groups = collections.defaultdict(set)
    for task, findings in results.items():
        outcome, detail, _ = worst(findings).verdict
        if outcome != Outcome.PASSED:
            groups[outcome, detail if outcome == Outcome.CHECKED_OTHERWISE else ""].add(task.name)
    for (outcome, reason), names in sorted(groups.items()):
        print()
        print_names(f"{str(outcome).capitalize()} ({reason})" if reason else str(outcome).capitalize(), names)


def print_counts(results):
    """A Markdown table of entries by dtype and outcome."""
    counts = collections.defaultdict(collections.Counter)
    samples = collections.Counter()
    for task, findings in results.items():
        counts[task.dtype][worst(findings).verdict.outcome] += 1
        samples[task.dtype] += sum(finding.verdict.outcome != Outcome.NOT_EXPORTED for finding in findings)
    outcomes = [*list(Outcome)[1:], Outcome.NOT_EXPORTED]
    headings = ["dtype   ", "samples", *map(str, outcomes)]
    rows = [[dtype, samples[dtype], *(counts[dtype][outcome] for outcome in outcomes)] for dtype in counts]
    print()
    for row in (headings, ["-" * len(heading) for heading in headings], *rows):
        print("|", " | ".join(f"{cell:{len(heading)}}" for cell, heading in zip(row, headings, strict=True)), "|")


def print_summary(results):
    print_missing(results)
    print_groups(results)
    print_counts(results)
