"""Weights that forks share, memory that gives way or comes back, and bounded folding."""

import bisect
import json

import pytest
import torch
from torch import nn

import keel
from programs import assert_passes_silently, run
from support import assert_close, export, package

AUTO = torch.export.Dim.AUTO

# For a process without PyTorch, whose own memory would drown the model's.
PRELUDE = """
import os, sys, threading, keel, numpy as np

def mib(field, file="status"):
    return next(int(line.split()[1]) for line in open(f"/proc/self/{file}") if line.startswith(field)) / 1024
"""


def measure(saved, tmp_path, code):
    (path := tmp_path / "m.pt2").write_bytes(saved)
    return float(assert_passes_silently(PRELUDE + code, path))


class Branches(nn.Module):
    """Has packed, transformed and folded weights, on both sides of a branch."""

    def __init__(self):
        super().__init__()
        self.conv, self.left, self.right = nn.Conv2d(256, 256, 3), nn.Linear(1024, 2048), nn.Linear(1024, 2048)

    def forward(self, x):
        y = nn.functional.adaptive_avg_pool2d(self.conv(x), 2).flatten(1)
        return torch.cond(x.sum() > 0, lambda y: self.left(y), lambda y: y @ (2 * self.right.weight.T), (y,))


def test_a_worker_forked_after_a_load_copies_no_weights(tmp_path):
    saved = export(Branches(), torch.ones(2, 256, 14, 14), dynamic_shapes=({0: AUTO},))
    code = """
model, x = keel.load(sys.argv[1], threads=1), np.ones((3, 256, 14, 14), "float32")
if os.fork() == 0:
    before = mib("Private_Dirty", "smaps_rollup")
    model(x), model(-x[:1])
    print(mib("Private_Dirty", "smaps_rollup") - before, flush=True)
    os._exit(0)
os.wait()
"""
    assert measure(saved, tmp_path, code) < 7


def test_resident_memory_comes_back(tmp_path):
    net = nn.Sequential(nn.Linear(8, 1024), nn.ReLU(), nn.Linear(1024, 256))
    code = """
model, small, large = keel.load(sys.argv[1], threads=1), np.ones((2, 8), "float32"), np.ones((3000, 8), "float32")
model(small)
before, start = mib("VmRSS"), threading.Barrier(12)
callers = [threading.Thread(target=lambda: [(model(large), start.wait())[1] for _ in range(3)]) for _ in range(12)]
[each.start() for each in callers], [each.join() for each in callers]
model(np.ones((30000, 8), "float32"))
[model(small) for _ in range(100)]
print(mib("VmRSS") - before)
"""
    assert measure(export(net, torch.ones(2, 8), dynamic_shapes=({0: AUTO},)), tmp_path, code) < 10


def test_the_memory_of_one_method_comes_back_while_another_is_called(tmp_path):
    programs = {"large": (lambda x: x.sum(1), torch.zeros(1).expand(3000, 3000)), "small": (torch.neg, torch.ones(2))}
    code = """
methods, transposed = keel.load(sys.argv[1], threads=1).methods, np.ones((3000, 3000), "float32").T
before = mib("VmRSS")
methods["large"](transposed)
[methods["small"](np.ones(2, "float32")) for _ in range(100)]
print(mib("VmRSS") - before)
"""
    assert measure(package(programs), tmp_path, code) < 10


def test_a_small_model_reserves_little_address_space(tmp_path):
    code = """
before, models = mib("VmSize"), [keel.load(sys.argv[1], threads=1) for _ in range(20)]
print((mib("VmSize") - before) / 20)
"""
    assert measure(export(nn.Linear(700, 900), torch.ones(2, 700)), tmp_path, code) < 10


@pytest.mark.parametrize("limit_mib", [14, 34])
def test_transformed_weights_give_way(limit_mib):
    """Under the first limit they never fit. Under the second they do, until a large batch comes."""
    net = nn.Sequential(*[nn.Conv2d(256, 256, 3, padding=1) for _ in range(2)])
    small, large = torch.randn(2, 256, 14, 14), torch.randn(limit_mib, 256, 14, 14)
    saved = export(net, small, dynamic_shapes=({0: AUTO},))
    keel.load(saved, memory_limit=limit_mib << 20, threads=1, winograd=False)(large)
    model = keel.load(saved, memory_limit=limit_mib << 20, threads=1)
    for x in (small, large, small):
        assert_close(model(x), net(x), of_largest=1e-4)


def test_the_constants_of_other_shapes_leave_nothing_behind():
    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(1))

        def forward(self, x):
            return x * self.weight.exp() + torch.arange(x.shape[0]).sqrt()

    def fits(limit):
        try:
            keel.load(saved, memory_limit=limit, threads=1)(large)
        except keel.OutOfMemoryError:
            return False
        return True

    saved, large = export(Scale(), torch.ones(9), dynamic_shapes=({0: AUTO},)), torch.ones(400_000)
    model = keel.load(saved, memory_limit=bisect.bisect(range(16 << 20), False, lo=1, key=fits), threads=1)
    for size in range(2, 100):
        model(large[:size])
    assert_close(model(large), Scale()(large))


def test_costly_constants_are_left_to_the_run(keel_command, tmp_path):
    def add_sums(x):
        return x + torch.full((1,), 2.0).expand(4, 4).sum() + torch.full((1,), 3.0).expand(10**6, 10**6).amax()

    (path := tmp_path / "m.pt2").write_bytes(export(add_sums, torch.ones(4)))
    assert json.loads(run(keel_command, "info", path, "--json", timeout=60))["plan"]["steps"] > 1
    assert run(keel_command, "info", path, "--ir", timeout=60).count("reduce") == 1
    keel.load(path)
