"""Times training steps on the lazy device and under torch.compile beside eager PyTorch, with their peak memory.

Each way trains in a process of its own, so that the peak is its own. The processes warm up together, and then take
turns to be timed. Dynamo traces neither an LSTM nor a fused optimiser, so those rows say that Keel ran nothing.
"""

import argparse
import itertools
import math
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from statistics import median
from typing import Any, NamedTuple

import torch
import torchvision
import transformers
from torch import Tensor, nn
from transformers import Trainer

import keel
import timing
import workloads

WAYS = EAGER, DEVICE, COMPILED = "eager", "lazy device", "torch.compile"

# Keel has stopped compiling by then. Adam turns rounding errors into whole steps, so the losses slowly part.
FIRST_STEPS = 4
LOSS_TOLERANCE = 2e-3

# Trains for ever in the given way, with or without dropout, and reports the loss after each step.
Report = Callable[[float], None]
Loop = Callable[[str, bool, Report], None]


def device_of(way: str) -> torch.device:
    return keel.device() if way == DEVICE else torch.device("cpu")


def classify(model: nn.Module, inputs: workloads.Inputs, labels: Tensor, way: str, report: Report) -> None:
    """The usual loop. Scores are along the model's last axis."""
    device = device_of(way)
    optimizer = torch.optim.AdamW(model.train().to(device).parameters(), 1e-5)
    forward = torch.compile(model, backend="keel") if way == COMPILED else model
    while True:
        scores = forward(*(x.to(device) for x in inputs))
        loss = nn.functional.cross_entropy(scores.flatten(0, -2), labels.to(device).flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        report(loss.item())


def resnet18(way: str, _: bool, report: Report, batch: int = 8) -> None:
    classify(torchvision.models.resnet18(), (torch.randn(batch, 3, 224, 224),), torch.arange(batch), way, report)


def minilm(way: str, dropout: bool, report: Report, batch: int = 8) -> None:
    rate = 0.1 if dropout else 0.0
    model, inputs = workloads.minilm(128, batch=batch, hidden_dropout_prob=rate, attention_probs_dropout_prob=rate)
    classify(model, inputs, torch.randint(384, (batch, 128)), way, report)


def lstm(way: str, _: bool, report: Report) -> None:
    classify(*workloads.tagger(8, 50), torch.randint(17, (8, 50)), way, report)


def tiny_mlp(way: str, _: bool, report: Report) -> None:
    model = workloads.perceptron(32, 64, 64, 10, last=nn.Identity())
    classify(model, (torch.randn(32, 32),), torch.randint(10, (32,)), way, report)


def fused_adamw(way: str, _: bool, report: Report) -> None:
    """The optimiser's step alone, over 16M parameters."""
    device = device_of(way)
    parameters = [nn.Parameter(torch.randn(1024, 1024).to(device)) for _ in range(16)]
    for parameter in parameters:
        parameter.grad = torch.randn(1024, 1024).to(device)
    step = torch.optim.AdamW(parameters, 0.1, fused=True).step
    if way == COMPILED:
        step = torch.compile(step, backend="keel")
    while True:
        step()
        if way == DEVICE:
            keel.sync()
        report(parameters[-1].detach()[0].sum().item())


def distilbert_trainer(way: str, dropout: bool, report: Report, batch: int = 8) -> None:
    """With the Trainer's defaults, among which are fused AdamW and gradient clipping."""

    class Reporter(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, *_: Any, **__: Any) -> None:
            report(losses.pop().item())

    def compute_loss(outputs: Any, labels: Tensor, **_: Any) -> Tensor:
        loss = nn.functional.cross_entropy(outputs.logits, labels)
        losses.append(loss.detach())
        return loss

    losses: list[Tensor] = []
    os.environ["ACCELERATE_TORCH_DEVICE"] = str(device_of(way))
    rates = {} if dropout else {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0}
    model = transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig(**rates))
    if way == COMPILED:
        model.compile(backend="keel")  # the Trainer's own option takes only the backends that accelerate lists
    texts = [{"input_ids": torch.randint(5, 30000, (32,)), "labels": i % 2} for i in range(100 * batch)]
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=batch,
            disable_tqdm=True,
            dataloader_pin_memory=False,
        )
        trainer = Trainer(model, settings, train_dataset=texts, callbacks=[Reporter()], compute_loss_func=compute_loss)
        trainer.train()


LOOPS: dict[str, Loop] = {
    loop.__name__: loop for loop in (resnet18, minilm, distilbert_trainer, fused_adamw, lstm, tiny_mlp)
}
WITH_DROPOUT = ("minilm", "distilbert_trainer")


class Reply(NamedTuple):
    seconds: tuple[float, ...]
    losses: tuple[float, ...]
    peak_bytes: int
    has_used_keel: bool


def serve(loop: Callable[[Report], None], threads: int, parent: Connection) -> None:
    """Each request is a number of steps to take, or 0 to stop."""
    steps: list[tuple[float, float]] = []
    count = parent.recv()
    begin = time.perf_counter()

    def report(loss: float) -> None:
        nonlocal count, begin
        steps.append((time.perf_counter() - begin, loss))
        if len(steps) == count:
            seconds, losses = zip(*steps, strict=True)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
            parent.send(Reply(seconds, losses, peak, keel.metrics()["executions"] > 0))
            steps.clear()
            count = parent.recv()
            if count == 0:
                raise SystemExit
        begin = time.perf_counter()

    torch.set_num_threads(threads)
    torch.manual_seed(0)
    loop(report)


Steps = Callable[[int], Reply]


@contextmanager
def trainers(name: str, dropout: bool, threads: int) -> Iterator[dict[str, Steps]]:
    """For each way, a function that takes some steps in that way's process."""

    def take_steps(child: Connection, count: int) -> Any:
        child.send(count)
        return child.recv()

    children = {}
    for way in WAYS:
        near, far = multiprocessing.Pipe()
        loop = partial(LOOPS[name], way, dropout)
        process = multiprocessing.get_context("fork").Process(target=serve, args=(loop, threads, far), daemon=True)
        process.start()
        far.close()
        children[way] = near, process
    yield {way: partial(take_steps, near) for way, (near, _) in children.items()}
    for near, process in children.values():
        near.send(0)
        process.join()


def warm_up(ways: dict[str, Steps]) -> dict[str, tuple[float, ...]]:
    """Takes the first steps in all the processes at once, and returns their losses."""
    with ThreadPoolExecutor(len(ways)) as pool:
        replies = {way: pool.submit(take_steps, FIRST_STEPS) for way, take_steps in ways.items()}
    return {way: reply.result().losses for way, reply in replies.items()}


def check_losses(name: str, losses: dict[str, tuple[float, ...]]) -> None:
    for way, own in losses.items():
        if not all(math.isclose(a, b, rel_tol=LOSS_TOLERANCE) for a, b in zip(own, losses[EAGER], strict=True)):
            raise ValueError(f"{way} gives the losses {own} on {name}, and eager {losses[EAGER]}")


def print_row(name: str, threads: int, rounds: int) -> None:
    with trainers(name, True, threads) as ways:
        losses = warm_up(ways)
        if name not in WITH_DROPOUT:
            check_losses(name, losses)
        burst = math.ceil(timing.BURST_SECONDS / ways[EAGER](1).seconds[0])
        seconds: dict[str, list[float]] = {way: [] for way in ways}
        latest = {}
        for turn, i in itertools.product(range(rounds), range(len(WAYS))):
            way = WAYS[(turn + i) % len(WAYS)]
            time.sleep(timing.PAUSE_SECONDS)
            latest[way] = ways[way](burst)
            seconds[way].append(median(latest[way].seconds))
    cells = [
        f"{way} {1000 * median(t):.4g} ms ({timing.ratio(seconds[EAGER], t):.2f}x) "
        + f"{latest[way].peak_bytes / 1e6:.0f} MB"
        + ("" if way == EAGER or latest[way].has_used_keel else " (Keel ran nothing)")
        for way, t in seconds.items()
    ]
    print(f"{name}, threads {threads}: {', '.join(cells)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=LOOPS, default=list(LOOPS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print("Median ms of a step, eager's time as a multiple of it, and the process's peak resident memory.")
    for name in arguments.workloads:
        if name in WITH_DROPOUT:  # the ways draw different masks, so their losses are compared without
            with trainers(name, False, max(arguments.threads)) as ways:
                check_losses(name, warm_up(ways))
        for threads in arguments.threads:
            print_row(name, threads, arguments.rounds)


if __name__ == "__main__":
    main()
