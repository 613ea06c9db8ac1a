"""The benchmark driver's checks and arithmetic. Speed itself is never a test."""

import sys

import pytest
import torch

import engines
import one_operator
import run as bench
import timing
import workloads
from programs import ROOT, run


def test_the_scripts_find_what_they_import_from_each_other(monkeypatch):
    # The server's peer needs a package that only its benchmark installs.
    names = sorted({path.stem for path in (ROOT / "bench").glob("*.py")} - {"serving_peer"})
    monkeypatch.chdir(ROOT / "bench")
    assert run(sys.executable, "-c", f"import {', '.join(names)}; print(run.__name__)").split() == ["run"]


def test_ratios_cancel_drift():
    assert timing.ratio([2, 20, 900], [1, 10, 100]) == 2


def test_a_peer_with_a_wrong_answer_is_reported_and_not_timed(monkeypatch, tmp_path):
    monkeypatch.setattr(workloads, "CACHE", tmp_path)
    monkeypatch.setitem(engines.ENGINES, "guess", lambda *_: lambda: torch.zeros(1, 120))
    peers = ["eager", "guess"]
    with torch.no_grad():
        own, eager, guess = results = bench.measure(workloads.build("mlp20"), torch.get_num_threads(), peers, rounds=1)
    assert own.times_keel == 1 and eager.ms > 0 and guess.ms is None
    assert "guess on mlp20: ValueError: wrong answer" in bench.table(results, peers)


def test_an_operator_with_a_wrong_answer_is_not_timed():
    operator = one_operator.Operator((torch.cos, torch.arange(4.0)))
    threads = torch.get_num_threads()
    assert list(operator.calls(operator.export(), threads)) == ["keel", "eager"]
    with pytest.raises(AssertionError):
        operator.calls(one_operator.Operator((torch.sin, torch.arange(4.0))).export(), threads)
