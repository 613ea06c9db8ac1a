"""Judges entries in child processes, so that a crash or a hang costs only its own entry."""

import collections
import dataclasses
import gc
import logging
import multiprocessing
import multiprocessing.connection
import warnings
from functools import partial
from typing import NamedTuple

import torch

from . import entries, on_device
from .cache import load_cases
from .cases import make_case
from .judge import Outcome, Verdict, judge

# A sweep in which no process reports for this long is hung. Exporting the largest entry takes under a minute.
TIMEOUT_SECONDS = 600


@dataclasses.dataclass(frozen=True)
class Settings:
    decompose: bool = False
    samples: int | None = None  # at most this many of each entry's
    seed: int = 0
    load_options: dict = dataclasses.field(default_factory=dict)
    lazy: bool = False  # on the lazy device, and not from files


class Task(NamedTuple):
    name: str
    dtype: str


class Finding(NamedTuple):
    sample: str
    verdict: Verdict


def worst(findings):
    nothing = Finding("", Verdict(Outcome.NOT_EXPORTED, "it has no samples"))
    return max(findings, key=lambda finding: finding.verdict.outcome, default=nothing)


def file_trials(task, settings):
    cases = load_cases(*task, decompose=settings.decompose, limit=settings.samples, seed=settings.seed)
    for position, case in cases.items():
        yield position, case, partial(judge, *task, case, settings.load_options)


def lazy_trials(task, settings):
    samples = entries.samples(*task)
    for position in entries.choose(len(samples), settings.samples, settings.seed):
        sample = samples[position]
        case = make_case(
            entries.all_entries()[task.name], (sample.input, *sample.args), sample.kwargs, is_exported=False
        )
        yield position, case, partial(on_device.judge, *task, case, sample)


def serve(connection, parent_end, settings):
    """For each task, sends each sample's description before running it, then its verdict, and at last None."""
    parent_end.close()  # or else this process would wait for ever if its parent were killed
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    gc.freeze()
    while True:
        task = connection.recv()
        for position, case, run in (lazy_trials if settings.lazy else file_trials)(task, settings):
            connection.send(f"sample {position} ({case.description})")
            connection.send(run())
        connection.send(None)


class Worker:
    def __init__(self, settings):
        self.connection, child_end = multiprocessing.Pipe()
        arguments = (child_end, self.connection, settings)
        self.process = multiprocessing.get_context("fork").Process(target=serve, args=arguments)
        self.process.start()
        child_end.close()

    def begin(self, task):
        self.task, self.sample, self.findings = task, "while exporting", []
        self.connection.send(task)

    def receive(self):
        """Takes one message, and returns whether the task is over."""
        try:
            message = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            self.findings.append(Finding(self.sample, Verdict(Outcome.CRASHED, f"exit code {self.process.exitcode}")))
            return True
        if isinstance(message, str):
            self.sample = message
        elif message is not None:
            self.findings.append(Finding(self.sample, message))
        return message is None

    def stop(self):
        self.process.kill()
        self.process.join()


def sweep(tasks, settings, jobs=1):
    """Yields each task with the findings for its samples, as it ends."""
    waiting = collections.deque(tasks)
    busy = {}

    def assign(worker):
        worker = worker if worker and worker.process.is_alive() else Worker(settings)
        worker.begin(waiting.popleft())
        busy[worker.connection] = worker

    try:
        while waiting and len(busy) < jobs:
            assign(None)
        while busy:
            ready = multiprocessing.connection.wait(busy, TIMEOUT_SECONDS)
            for worker in [] if ready else busy.values():
                worker.stop()
            for worker in [busy[connection] for connection in ready if busy[connection].receive()]:
                yield worker.task, worker.findings
                del busy[worker.connection]
                if waiting:
                    assign(worker)
                else:
                    worker.stop()
    finally:
        for worker in busy.values():
            worker.stop()
