"""tests/gpu/run, as far as it can go with no GPU."""

import ast
import os
import subprocess
import sys
import time

import pytest

from programs import BUILD, ROOT

GPU = ROOT / "tests/gpu"

TOY_CHECKS = """
import os, time
from driver import Skip
def passes(): print("a timing")
def fails(): assert False, "a wrong answer"
def crashes(): print("the last words"); os.abort()
def hangs(): time.sleep(60)
def skips(): raise Skip("no such tool")
"""


def finish(*command, **environment):
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, check=False)


def outcomes(output):
    return [line.rpartition(",")[0] for line in output.splitlines() if line.endswith(" s")]


@pytest.fixture
def drive(tmp_path):
    (tmp_path / "toys.py").write_text(TOY_CHECKS)
    command = sys.executable, GPU / "driver.py", "--module=toys", "--results", tmp_path / "results"
    return lambda *arguments: finish(*command, *arguments, PYTHONPATH=tmp_path)


def test_one_check_costs_no_other_and_no_output(drive, tmp_path):
    result = drive("crashes", "fails", "skips", "passes")
    assert result.returncode == 1
    assert all(words in result.stdout for words in ("the last words", "a wrong answer", "no such tool", "a timing"))
    expected = ["CRASHED (-6): crashes", "FAILED: fails", "skipped: skips", "passed: passes"]
    assert outcomes(result.stdout) == outcomes((tmp_path / "results").read_text()) == expected


def test_a_hang_and_a_part_past_its_time_fail(drive):
    result = drive("--started", time.time() - 3600, "--check-seconds=1", "passes", "hangs")
    assert (result.returncode, outcomes(result.stdout)) == (1, ["NOT RUN: passes", "TIMED OUT: hangs"])


def test_skips_alone_are_no_pass(drive):
    assert (drive("skips").returncode, drive("skips", "passes").returncode) == (1, 0)


def test_each_listed_check_exists():
    defined = {
        node.name for node in ast.parse((GPU / "checks.py").read_text()).body if isinstance(node, ast.FunctionDef)
    }
    parts = finish(GPU / "run", "--list", PYTHON=sys.executable).stdout.splitlines()
    listed = {check.partition(":")[0] for part in parts for check in part.split()[1:]}
    assert len(listed) > 10 and listed <= defined


def test_no_gpu_is_a_skip_and_one_that_torch_cannot_use_is_a_failure(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU 0: a toy")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    hidden, broken = finish(GPU / "run", CUDA_VISIBLE_DEVICES=""), finish(GPU / "run", PYTHON="false")
    assert (hidden.returncode, hidden.stdout.split(":")[0]) == (0, "SKIPPED")
    assert (broken.returncode, broken.stdout.split(":")[0]) == (1, "FAILED")


def test_the_checks_that_need_no_cuda_tensor_pass_on_the_stand_ins():
    stand_ins, names = BUILD / "stand-ins", ["state", "tf32_layers", "primitives:0:99"]
    folders = os.pathsep.join(map(str, [BUILD / "python", ROOT / "tests/python", ROOT / "bench"]))
    result = finish(
        sys.executable,
        GPU / "driver.py",
        *names,
        LD_LIBRARY_PATH=stand_ins,
        KEEL_PACKAGE_PATH=stand_ins,
        PYTHONPATH=folders,
    )
    assert outcomes(result.stdout) == [f"passed: {name}" for name in names], result.stdout
