"""PyTorch's default dtype decides what integers become, whichever way a model reaches Keel."""

import contextlib
import pickle
import subprocess

import pytest
import torch
import torch.nn.functional as F

import keel
from support import Function, assert_close, export

STAMPS = 1_700_000_000 + torch.tensor([0, 10, 20])
DEFAULTS = [torch.float64, torch.float16, torch.bfloat16]


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def is_late(t):
    return t > 1_700_000_005.0


def hidden(t):
    """No result shows the dtype that it was computed in."""
    small = t - 1_700_000_000 + 2050
    return (
        is_late(t),
        small == 2060.5,
        torch.isclose(t, t.flip(0), rtol=0, atol=15),
        torch.isin(small, 2061.0),
        torch.searchsorted(small, 2060.5),
        torch.logical_and(t, torch.tensor(1)),
        t.isinf(),
        t.isfinite(),
    )


def shown(t):
    n = t - 1_699_999_999
    factories = torch.zeros(3), torch.eye(3), torch.full([2], 0.1), torch.arange(0, 1, 0.3), torch.linspace(0, 1, 4)
    functions = n / 7, n * 0.1, n.sqrt(), n.sigmoid(), n.logsumexp(0), torch.where(n > 5, 0.1, 0.2), n.clamp(max=7.5)
    composed = torch.trapezoid(n), F.margin_ranking_loss(n, n.flip(0), n.sign()), n.float_power(2), n.float() * 0.1
    return *factories, *functions, *composed, torch.hann_window(4), *hidden(t)


def assert_same(actual, expected):
    tight = {"rtol": 1e-13, "atol": 1e-15} if torch.get_default_dtype() == torch.float64 else {}
    assert_close(actual, expected, **tight)


@pytest.mark.parametrize("dtype", DEFAULTS, ids=str)
@pytest.mark.parametrize("function", [hidden, shown])
def test_files_and_compiled_functions(function, dtype):
    with default_dtype(dtype):
        expected, model = function(STAMPS), keel.load(export(function, STAMPS))
        assert_same(model(STAMPS), expected)
        assert_same(torch.compile(function, backend="keel", options={"fallback": False})(STAMPS), expected)
    assert_close(pickle.loads(pickle.dumps(model))(STAMPS), expected)


@pytest.mark.parametrize("dtype", DEFAULTS, ids=str)
def test_the_lazy_device(dtype):
    on_device = STAMPS.to(keel.device())
    with default_dtype(dtype):
        before = keel.metrics()["fallbacks"]
        assert_same([x.cpu() for x in shown(on_device)], shown(STAMPS))
        assert keel.metrics()["fallbacks"] == before


def test_a_file_that_shows_its_default_keeps_it():
    def function(t):
        return is_late(t), t / 3600

    with default_dtype(torch.float64):
        saved, expected = export(function, STAMPS), function(STAMPS)
    assert_close(keel.load(saved)(STAMPS), expected, rtol=1e-15, atol=0)


def test_float64_tensors_do_not_make_it_the_default():
    def function(x, t):
        return x * 2, t.float_power(2), is_late(t)

    x = torch.ones(3, dtype=torch.float64)
    assert_close(keel.load(export(function, x, STAMPS))(x, STAMPS), function(x, STAMPS))


def test_a_process_without_pytorch(keel_command, tmp_path):
    with default_dtype(torch.float64):
        keel.export(Function(is_late), tmp_path / "noted.pt2", (STAMPS,))
        (tmp_path / "plain.pt2").write_bytes(export(lambda x, t: (x, is_late(t)), torch.ones(1), STAMPS))
    assert keel.load(tmp_path / "noted.pt2")(STAMPS).tolist() == [False, True, True]
    for name in ("noted.pt2", "plain.pt2"):
        assert b"[false, true, true]" in subprocess.check_output([keel_command, "run", tmp_path / name])
