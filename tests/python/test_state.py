"""Buffers that a model writes to, reading and setting them, and what a failed run leaves of them."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import keel
from programs import assert_passes_silently
from support import assert_matches_eager, export


class Counter(torch.nn.Module):
    def __init__(self, how):
        super().__init__()
        self.register_buffer("count", torch.ones(1))
        self.how = how

    def forward(self, x):
        if self.how == "in_place":
            self.count.add_(1)
        elif self.how == "assignment":
            self.count = self.count + 1
        elif self.how == "slice":
            self.count[:] = self.count + 1
        elif self.how == "index":
            self.count[0] += 1
        else:
            self.count.to(torch.float32).add_(1)
        return self.count


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize("how", ["in_place", "assignment", "slice", "index", "alias"])
def test_a_runner_counts_on_its_own(how, decompose):
    x = torch.zeros(1)
    model = keel.load(export(Counter(how), x, decompose=decompose))
    runner = model.runner()
    results = [runner(x) for _ in range(3)]
    assert [r.item() for r in results] == [2, 3, 4]
    assert model.runner()(x).item() == 2
    twin = runner.clone()
    runner.reset()
    assert (runner(x).item(), twin(x).item()) == (2, 5)
    with pytest.raises(keel.UsageError, match="runner"):
        model(x)


class Cache(torch.nn.Module):
    """Writes part of one buffer and all of another, and only then does what can fail."""

    def __init__(self, slots=8, branches=False):
        super().__init__()
        self.register_buffer("keys", torch.zeros(1, 2, slots, 4))
        self.register_buffer("steps", torch.zeros(1))
        self.table = torch.nn.Embedding(5, 4)
        self.branches = branches

    def forward(self, key, position, token):
        self.keys.index_copy_(2, position, key)
        self.keys[:, 0, :1] += 1
        self.steps += 1
        total = self.keys[:, :, :8].sum(2) + self.steps
        if self.branches:
            total = torch.cond(total.sum() > 0, torch.sin, torch.cos, (total,))
        return total + self.table(token)


def step(position, token=0):
    return torch.full((1, 2, 1, 4), position + 1.0), torch.tensor([position]), torch.tensor([token])


@pytest.mark.parametrize("branches", [False, True])
@pytest.mark.parametrize("bad", [step(1, token=5), step(8)], ids=["late", "early"])
def test_a_failed_run_leaves_the_state_as_it_was(bad, branches):
    eager = Cache(branches=branches)
    runner = keel.load(export(eager, *step(0))).runner()
    for position in range(3):
        with pytest.raises(keel.DataError, match=r"range|bounds"):
            runner(*bad)
        torch.testing.assert_close(runner(*step(position)), eager(*step(position)))


def test_a_failed_run_leaves_a_written_input_as_it_was():
    def update(cache, position, token):
        cache.index_fill_(0, position, 1)
        return cache[token]

    model = keel.load(export(update, torch.zeros(4, 2), torch.tensor([0]), torch.tensor([0])))
    cache = torch.zeros(4, 2)
    with pytest.raises(keel.DataError):
        model(cache, torch.tensor([1]), torch.tensor([4]))
    assert not cache.any()


def test_a_cache_in_the_model_is_not_copied():
    slots = 1 << 18
    cache_bytes = 2 * slots * 4 * 4
    # The file's copy and the runner's, with no room for a third.
    assert_matches_eager(Cache(slots), *step(3), memory_limit=int(2.5 * cache_bytes))


@pytest.mark.parametrize("decompose", [False, True])
def test_a_cache_that_is_an_input_is_not_copied(decompose):
    def update(cache, key, position):
        cache[:, :, position] = key
        return cache[:, :, :8].sum(2)

    cache = torch.zeros(1, 2, 1 << 18, 4)
    assert_matches_eager(update, cache, *step(3)[:2], decompose=decompose, memory_limit=cache.nbytes // 2)


def test_a_write_to_a_converted_copy_is_not_state():
    class Converts(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("base", torch.arange(3))

        def forward(self, x):
            return self.base.to(torch.float32).add_(x)

    assert not assert_matches_eager(Converts(), torch.randn(3)).has_state


class Stream(torch.nn.Module):
    """Has state of several dtypes and layouts, a view of it under another name, and a buffer that is only read."""

    def __init__(self):
        super().__init__()
        self.register_buffer("history", torch.arange(12.0).view(4, 3).t())
        self.register_buffer("newest", self.history[0])
        self.register_buffer("position", torch.tensor(0), persistent=False)
        self.register_buffer("level", torch.full((2,), 0.1, dtype=torch.bfloat16))
        self.register_buffer("gain", torch.tensor(0.5))

    def forward(self, x):
        self.history.copy_(self.history.roll(1, 0) * self.gain + x)
        self.position += 1
        self.level += 0.25
        return self.newest * self.position + self.level[0]


@pytest.fixture(scope="module")
def saved():
    return export(Stream(), torch.ones(4))


class TestReadingAndSetting:
    X = torch.tensor([1.0, -2, 3, 4])

    @pytest.fixture
    def runner(self, saved):
        runner = keel.load(saved).runner()
        runner(self.X)
        return runner

    def test_it_is_a_copy_of_the_modules_buffers(self, saved, runner):
        module = Stream()
        module(self.X)
        state = runner.state()
        runner(self.X)
        assert {port.name: (port.dtype, port.shape) for port in keel.load(saved).state_ports} == {
            "history": ("float32", (3, 4)),
            "newest": ("float32", (4,)),
            "position": ("int64", ()),
            "level": ("bfloat16", (2,)),
        }
        assert len(state) == 4
        for name, value in state.items():
            np.testing.assert_array_equal(value, module.get_buffer(name).double())

    def test_a_stream_is_resumed_in_another_process(self, saved, runner, tmp_path):
        (tmp_path / "m.pt2").write_bytes(saved)
        np.savez(tmp_path / "state.npz", **runner.state())
        script = """
            import sys, numpy as np, keel
            runner = keel.load(sys.argv[1] + "/m.pt2").runner()
            runner.set_state(np.load(sys.argv[1] + "/state.npz"))
            print([runner(np.float32([1, -2, 3, 4])).tolist() for _ in range(2)])
        """
        assert assert_passes_silently(script, tmp_path) == f"{[runner(self.X).tolist() for _ in range(2)]}\n"

    def test_part_of_it_is_set_from_tensors_and_any_layout(self, runner):
        module = Stream()
        module(self.X)
        history = np.arange(24, dtype=">f4").reshape(3, 8)[::-1, ::2]
        module.history.copy_(torch.tensor(history.astype("f4")))
        module.level.fill_(3)
        runner.set_state({"history": history, "level": module.level})
        torch.testing.assert_close(runner(self.X), module(self.X))

    @pytest.mark.parametrize(
        ("name", "value", "words"),
        [
            ("gain", np.float32(1), "no state named 'gain'; it has .*'history'"),
            ("history", np.zeros((3, 4)), r"float32 \[3, 4\].*float64"),
            ("history", np.zeros((4, 3), "f4"), r"\[3, 4\].*\[4, 3\]"),
            ("history", np.zeros(12, "f4"), r"\[3, 4\].*\[12\]"),
            ("history", np.zeros((3, 4), "c8"), "'history'.*complex64"),
            ("history", np.zeros([1] * 17, "f4"), "'history'.*dimensions"),
            ("history", None, "'history'.*NoneType"),
            ("level", np.float32([0.1, 0.1]), "bfloat16.*float32"),
        ],
    )
    def test_a_wrong_value_changes_nothing(self, runner, name, value, words):
        before = runner.state()
        with pytest.raises(keel.InputError, match=words):
            runner.set_state({"position": np.int64(9), name: value})
        np.testing.assert_equal(runner.state(), before)

    def test_a_model_without_state_has_none(self):
        runner = keel.load(export(torch.neg, self.X)).runner()
        assert runner.state() == {}
        runner.set_state({})


class Spinner(torch.nn.Module):
    """Never ends if `limit` is negative."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, limit):
        self.calls.add_(1)
        return torch.while_loop(lambda i: i != limit, lambda i: (i + 1,), (torch.zeros_like(limit),))[0] + self.calls


def test_a_timeout_cancels_a_call_and_leaves_the_state():
    spinner = export(Spinner(), torch.tensor(3))
    model = keel.load(spinner, timeout=0.05)
    for runner in (model.runner(), model.runner().clone(), pickle.loads(pickle.dumps(model)).runner()):
        with pytest.raises(keel.CancelledError, match=r"0\.05"):
            runner(torch.tensor(-1))
        with ThreadPoolExecutor(1) as pool, pytest.raises(keel.CancelledError):
            pool.submit(runner.methods["forward"], torch.tensor(-1)).result()
        assert runner.state()["calls"] == 0
    assert keel.load(spinner, timeout=float("inf")).runner()(torch.tensor(3)) == 4
    for timeout in (0, -1, float("nan")):
        with pytest.raises(keel.UsageError, match="timeout"):
            keel.load(spinner, timeout=timeout)
