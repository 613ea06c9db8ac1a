"""Archives of several programs, as package_pt2 writes them."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import keel
from programs import assert_passes_silently
from support import Function, assert_close, package, with_unknown_operators

X = torch.linspace(-1, 1, 3 * 64).view(3, 64)


class Tally(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        return self.total.add_(x * self.step) + 0


class Peek(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        return self.total + x


@pytest.fixture(scope="module")
def pair():
    """Two modules with one layer in common, and their archive."""
    common = nn.Linear(64, 64, bias=False)
    modules = {"encode": nn.Sequential(common, nn.Tanh()), "decode": nn.Sequential(common, nn.Linear(64, 4, False))}
    return modules, package({name: (module, X) for name, module in modules.items()})


def test_each_program_is_a_method(pair):
    modules, saved = pair
    model = keel.load(saved)
    assert list(model.methods) == ["encode", "decode"]
    for owner in (model, model.runner()):
        for name, method in owner.methods.items():
            assert method.name == name and [port.shape for port in method.inputs] == [(3, 64)]
            assert_close(method(X), modules[name](X))
            assert_close(method(input=X.numpy()), modules[name](X))
    assert model.methods["decode"].outputs[0].shape == (3, 4)
    assert repr(model) == "<keel.Model encode(input) -> (output); decode(input) -> (output)>"


def test_a_model_without_a_default_lists_its_methods(pair):
    model = keel.load(pair[1])
    for use in (lambda: model(X), lambda: model.inputs, lambda: model.runner()(X)):
        with pytest.raises(keel.UsageError, match="'encode', 'decode'"):
            use()
    with pytest.raises(KeyError, match="'encode', 'decode'"):
        model.methods["forward"]


@pytest.mark.parametrize(
    ("names", "listed"), [(["other", "model"], ["other", "forward"]), (["other", "forward"], None), (["é x"], None)]
)
def test_the_default_method(names, listed):
    model = keel.load(package({name: (torch.neg if name == "other" else torch.exp, X) for name in names}))
    assert list(model.methods) == (listed or names)
    assert_close([model(X), model.methods["forward"](X), model.runner()(X)], [X.exp()] * 3)


def test_equal_weights_are_held_once(tmp_path):
    first = nn.Linear(1024, 1024)
    second = nn.Linear(1024, 1024)
    second.load_state_dict(first.state_dict())
    x, limit = torch.randn(1, 1024), 6 << 20
    model = keel.load(package({"a": (first, x), "b": (second, x)}), memory_limit=limit)
    assert_close([model.methods[name](x) for name in "ab"], [first(x)] * 2)

    second.weight.data[-1, -1] += 1
    different = package({"a": (first, x), "b": (second, x)})
    assert_close(keel.load(different).methods["b"](x), second(x))
    with pytest.raises(keel.OutOfMemoryError):
        keel.load(different, memory_limit=limit)


def test_one_weight_read_in_different_ways(isa):
    table, ids = nn.Embedding(64, 64), torch.tensor([5, 0, 63])
    project, transposed = (
        Function(lambda x: x @ project.table.weight.T),
        Function(lambda x: x @ transposed.table.weight),
    )
    project.table = transposed.table = table
    programs = {"project": (project, X), "look_up": (table, ids), "transposed": (transposed, X)}
    saved = package(programs)
    for order in (list(programs), list(reversed(programs))):
        model = keel.load(saved)
        for name in order * 2:
            module, argument = programs[name]
            assert_close(model.methods[name](argument), module(argument), of_largest=1e-6)


def test_each_program_has_its_own_state():
    x = torch.ones(2)
    model = keel.load(
        package({"peek": (Peek(), x), "ones": (Tally(1), x), "tens": (Tally(10), x), "late": (Peek(), x)})
    )
    runner = model.runner()
    results = [runner.methods[name](x)[0] for name in ("ones", "tens", "ones", "peek", "late")]
    assert results == [1, 10, 2, 1, 1]
    assert {name: value[0] for name, value in runner.state().items()} == {"ones.total": 2, "tens.total": 10}
    assert model.methods["peek"](x)[0] == 1
    with pytest.raises(keel.UsageError, match="runner"):
        model.methods["ones"](x)


def test_what_keel_lacks_stops_only_the_method_that_needs_it():
    exotic = with_unknown_operators("first"), X
    model = keel.load(package({"model": (torch.neg, X), "exotic": exotic}))
    assert_close(model(X), -X)
    for owner in (model, model.runner()):
        with pytest.raises(keel.UnsupportedError, match=r"method 'exotic'.*elsewhere\.first"):
            owner.methods["exotic"](X)
    with pytest.raises(keel.UnsupportedError, match="method 'exotic'"):
        keel.load(package({"plain": (torch.neg, X), "exotic": exotic}))


def test_threads_make_first_calls_of_different_methods_at_once(pair):
    modules, saved = pair
    names = list(modules) * 4
    with ThreadPoolExecutor(len(names)) as pool:
        for model in (keel.load(saved, threads=2) for _ in range(10)):
            results = pool.map(lambda name, model=model: model.methods[name](X), names)
            assert_close(list(results), [modules[name](X) for name in names])


def test_a_forked_child_runs_a_method_that_its_parent_has_not(pair, tmp_path):
    modules, saved = pair
    (tmp_path / "m.pt2").write_bytes(saved)
    np.savez(tmp_path / "arrays.npz", x=X, y=modules["decode"](X).detach())
    script = """
        import os, sys, warnings, numpy as np, keel
        warnings.simplefilter("ignore", DeprecationWarning)
        model, arrays = keel.load(sys.argv[1] + "/m.pt2", threads=2), dict(np.load(sys.argv[1] + "/arrays.npz"))
        model.methods["encode"](arrays["x"])
        if os.fork() == 0:
            os._exit(not np.allclose(model.methods["decode"](arrays["x"]), arrays["y"], atol=1e-5))
        assert os.wait()[1] == 0
    """
    assert_passes_silently(script, tmp_path)


def test_pickling(pair):
    modules, saved = pair
    model = keel.load(saved)
    assert_close(pickle.loads(pickle.dumps(model)).methods["decode"](X), modules["decode"](X))
    assert_close(pickle.loads(pickle.dumps(model.methods["decode"]))(X), modules["decode"](X))
    with pytest.raises(TypeError, match="runner"):
        pickle.dumps(model.runner().methods["decode"])


def test_a_copy_of_a_method_loads_nothing(pair):
    model = keel.load(pair[1])
    method = model.methods["decode"]
    assert copy.copy(method) is method and copy.deepcopy(method) is method
    with pytest.raises(TypeError, match="clone the runner"):
        copy.deepcopy(model.runner().methods["decode"])


def test_a_method_outlives_its_model_and_holds_no_cycle(pair):
    modules, saved = pair
    model = keel.load(saved)
    method, watch = model.methods["encode"], weakref.ref(model)
    gc.disable()
    try:
        del model
        assert watch() is None
    finally:
        gc.enable()
    assert_close(method(X), modules["encode"](X))
