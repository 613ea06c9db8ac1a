"""The benchmark's models give eager's answers in every configuration."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import keel
import workloads
from support import assert_model_matches, export, instruction_sets, relative_error

QUICK = {"mlp20", "resnet18", "mobilenet_v2", "minilm_s16"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in workloads.SUITE]
)
def test_workload(name, monkeypatch, record_property):
    workload = workloads.build(name)
    saved = export(workload.module, *workload.inputs)
    with torch.no_grad():
        expected = workload.module(*workload.inputs)

    errors = []
    for isa, threads, passes in itertools.product(instruction_sets(), [1, 2], [True, False]):
        print(f"{isa=} {threads=} {passes=}")
        monkeypatch.setenv("KEEL_ISA", isa)
        model = keel.load(saved, threads=threads, passes=passes, poison=True)
        result = assert_model_matches(model, lambda *_: expected, *workload.inputs, of_largest=2e-4)
        errors.append(relative_error(result, expected))
    record_property("largest_error", max(errors))


@pytest.mark.parametrize("name", sorted(QUICK))
def test_the_same_input_on_as_many_threads_gives_the_same_bits(name):
    workload = workloads.build(name)
    saved = export(workload.module, *workload.inputs)
    models = [keel.load(saved, threads=2) for _ in range(2)]
    first = models[0](*workload.inputs)

    # Callers compete for the workers, so the tasks fall to other threads from one run to the next.
    with ThreadPoolExecutor(3) as callers:
        results = list(callers.map(lambda model: model(*workload.inputs), models * 10))
    assert all(torch.equal(result.view(torch.int32), first.view(torch.int32)) for result in results)
