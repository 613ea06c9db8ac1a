"""The benchmark's models give eager's answers in every configuration."""

import itertools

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
