"""Random programs give the same results in eager PyTorch, in Keel, and in Keel without its passes.

KEEL_RANDOM_PROGRAMS sets how many are drawn, and KEEL_RANDOM_SEED which.
"""

import io
import os

import torch
from hypothesis import HealthCheck, given, reject, seed, settings

import keel
from random_programs import programs
from support import assert_close, assert_share_no_bytes, export


def results_and_inputs(function, program):
    inputs = [tensor.clone() for tensor in program.inputs.values()]
    return function(*inputs), inputs


def check(function, program, expected):
    actual = results_and_inputs(function, program)
    assert_close(actual, expected, rtol=1e-5, atol=2e-5 * program.largest())
    return actual


def pytorch_agrees_with_itself(saved, program, expected):
    """Export works on its own model of strides, which now and then differs from eager's about what is a view."""
    try:
        check(torch.export.load(io.BytesIO(saved)).module(), program, expected)
    except (AssertionError, RuntimeError):
        return False
    return True


@seed(int(os.environ.get("KEEL_RANDOM_SEED", "0")))
@settings(
    max_examples=int(os.environ.get("KEEL_RANDOM_PROGRAMS", "100")),
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(programs())
def test_random_programs_match_eager(program):
    function = program.function()
    expected = results_and_inputs(function, program)
    try:
        saved = export(function, *program.inputs.values())
    except RuntimeError:
        reject()

    try:
        for options in ({}, {"passes": False}, {"passes": False, "reference": True}):
            runner = keel.load(saved, threads=2, poison=True, **options).runner()
            for _ in range(2):
                assert_share_no_bytes(*check(runner, program, expected))
    except (AssertionError, keel.Error) as error:
        if not pytorch_agrees_with_itself(saved, program, expected):
            reject()
        error.add_note(f"Keel's options: {options}")
        raise
