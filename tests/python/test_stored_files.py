"""What users stored with an earlier release opens whole. tests/fixtures/stored/make.py wrote the files."""

import json
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest

import keel

STORED = Path(__file__).parents[1] / "fixtures/stored"
pytestmark = pytest.mark.parametrize("release", ["0.1.0"])


def assert_is_the_tally(model):
    assert [(port.name, port.shape) for port in model.inputs] == [("x", (None, 3)), ("ids", (None,))]
    runner = model.runner()
    runner(np.ones((3, 3), np.float32), ids=np.arange(2))
    result = runner(np.float32([[1, 0, 2]]), ids=np.array([7]))
    assert {name: x.tolist() for name, x in result.items()} == {"y": [[8, 11]], "total": [36, 58], "next": [8]}


def test_an_exported_file(release):
    assert_is_the_tally(keel.load(STORED / release / "exported.pt2"))


def test_its_stored_outputs_are_still_checked(release, keel_command):
    report = subprocess.check_output([keel_command, "check", "--json", STORED / release / "exported.pt2"])
    comparisons = [each for each in json.loads(report)["comparisons"] if each["against"] == "pytorch"]
    assert [(each["error"], each["passed"]) for each in comparisons] == [(0, True)] * 3


def test_a_pickled_model_keeps_its_files_and_options(release):
    stored = pickle.loads((STORED / release / "model.pickle").read_bytes())
    for model in (stored, pickle.loads(pickle.dumps(stored))):
        assert_is_the_tally(model)
        assert model.extra_files["note"] == b"kept"
        with pytest.raises(keel.OutOfMemoryError):
            model.runner()(np.ones((1, 3), np.float32), ids=np.zeros(10 << 20, np.int64))
