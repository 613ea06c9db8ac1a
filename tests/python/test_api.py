"""The Python package: loading, calling conventions, kinds of array, runners and threads."""

import copy
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import defaultdict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import keel
from support import assert_close, assert_matches_eager, export

Pair = namedtuple("Pair", "low high")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_api.Pair")


@dataclass
class Prediction:
    logits: torch.Tensor
    hidden: torch.Tensor | None = None


torch.export.register_dataclass(Prediction, serialized_type_name="test_api.Prediction")


class Side(Enum):
    LEFT = 1
    RIGHT = 2


class Double(nn.Module):
    def forward(self, x):
        return x * 2


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.ones(1))

    def forward(self, x):
        return x + self.count.add_(1)


@pytest.fixture(scope="module")
def double_bytes():
    shapes = {"x": {0: Dim("rows", max=100)}}
    return export(Double(), torch.ones(2, 4), dynamic_shapes=shapes, extra_files={"vocabulary": "αβγ"})


@pytest.fixture(scope="module")
def double(double_bytes):
    return keel.load(double_bytes)


@pytest.fixture(scope="module")
def adds_in_place():
    return keel.load(export(lambda x: x.add_(1).sum(), torch.ones(3, 4)))


def grid():
    return np.arange(12, dtype=np.float32).reshape(3, 4)


def stepped(x):
    return np.repeat(x, 2, axis=1)[:, ::2]


def reversed_rows(x):
    return x[::-1].copy()[::-1]


def unaligned(x):
    return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


def big_endian(x):
    return x.astype(">f4")


def field_of_records(x):
    records = np.zeros(x.shape, [("value", "f4"), ("flag", "u1")])
    records["value"] = x
    return records["value"]


LAYOUTS = [np.copy, np.asfortranarray, stepped, reversed_rows, unaligned, big_endian, field_of_records]


class TestLoading:
    def test_importing_leaves_torch_alone(self):
        subprocess.run([sys.executable, "-c", "import keel, sys; assert 'torch' not in sys.modules"], check=True)

    def test_every_kind_of_source(self, double_bytes, tmp_path):
        path = tmp_path / "模型 🚢.pt2"
        path.write_bytes(double_bytes)
        program = torch.export.export(Double(), (torch.ones(3, 4),))
        for source in (path, str(path), bytearray(double_bytes), memoryview(double_bytes), program):
            np.testing.assert_array_equal(keel.load(source)(grid()), grid() * 2)
        with pytest.raises(TypeError, match="got a Double"):
            keel.load(Double())

    def test_description(self, double):
        (x,) = double.inputs
        assert (x.name, x.dtype, x.shape, x.max_shape, x.is_written) == ("x", "float32", (None, 4), (100, 4), False)
        assert [port.name for port in double.outputs] == ["output"]
        assert double.extra_files == {"vocabulary": "αβγ".encode()}
        assert not double.has_state
        assert repr(double) == "<keel.Model (x) -> (output)>"
        assert "cpu" in keel.backends()

    @pytest.mark.parametrize("rows", [torch.export.Dim("rows"), torch.export.Dim.AUTO])
    def test_sizes_that_are_tied_have_one_formula(self, rows):
        def function(x, y):
            return x + y[:, :1], torch.cat([y, y]), x.nonzero()

        shapes = {0: rows}, {0: rows, 1: torch.export.Dim.AUTO}
        model = keel.load(export(function, torch.ones(3, 4), torch.ones(3, 5), dynamic_shapes=shapes))
        batch, width = "args_0.shape[0]", "args_1.shape[1]"
        assert [port.symbolic_shape for port in model.inputs] == [(batch, None), (batch, width)]
        assert [port.symbolic_shape for port in model.outputs] == [(batch, None), (f"2 * {batch}", width), (None, None)]

    def test_bad_options(self, double_bytes):
        with pytest.raises(keel.UsageError, match="threads"):
            keel.load(double_bytes, threads=-1)
        with pytest.raises(keel.DeviceError, match="abacus"):
            keel.load(double_bytes, device="abacus")
        with pytest.raises(keel.OutOfMemoryError):
            keel.load(double_bytes, memory_limit=1000)

    def test_pickling(self, double, double_bytes, tmp_path):
        path = tmp_path / "m.pt2"
        path.write_bytes(double_bytes)
        from_file = keel.load(path, threads=1)
        pickles = [pickle.dumps(double), pickle.dumps(from_file)]
        path.write_bytes(b"something else")
        for pickled in pickles:
            np.testing.assert_array_equal(pickle.loads(pickled)(grid()), grid() * 2)
        with pytest.raises(pickle.PicklingError, match="has changed"):
            pickle.dumps(from_file)
        assert copy.deepcopy(from_file) is from_file

    def test_the_operator_table_is_listed(self):
        assert any("relu" in names.split() and "Tensor self" in schema for _, names, schema in keel._keel.operators())


class TestArrays:
    @pytest.mark.parametrize("layout", LAYOUTS)
    def test_any_layout_is_read(self, double, layout):
        x = layout(grid())
        x.flags.writeable = False
        y = double(x)
        assert type(y) is np.ndarray
        np.testing.assert_array_equal(y, grid() * 2, strict=True)

    @pytest.mark.parametrize("layout", LAYOUTS)
    def test_any_layout_is_written(self, adds_in_place, layout):
        x = layout(grid())
        assert adds_in_place(x) == 78
        np.testing.assert_array_equal(x, grid() + 1)
        x.flags.writeable = False
        with pytest.raises(keel.Error, match=r"read.only"):
            adds_in_place(x)

    def test_tensors_give_tensors(self, double):
        x = torch.tensor(grid())
        views = [x, x.T.contiguous().T, x[:1].expand(3, 4), x[:0], torch._neg_view(x), nn.Parameter(x)]
        for view in [*views, x.clone().requires_grad_() + 1]:
            torch.testing.assert_close(double(view), view.detach() * 2)
        x.resize_(1000)

    def test_autograd_learns_of_a_write(self, adds_in_place):
        x = torch.ones(3, 4)
        product = (x * torch.ones(3, 4, requires_grad=True)).sum()
        adds_in_place(x)
        assert x.eq(2).all()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.backward()

    @pytest.mark.parametrize("name", [name for name in keel._dtypes.BY_NAME if name != "bfloat16"])
    def test_each_dtype(self, name):
        x = np.array([[0, 1], [1, 1]], dtype=name)
        model = assert_matches_eager(lambda x: x.T, torch.from_numpy(x))
        np.testing.assert_array_equal(model(x), x.T, strict=True)

    def test_bfloat16(self):
        x = torch.tensor([1.5, -3.0]).bfloat16()
        model = assert_matches_eager(lambda x: x * 2, x)
        array = np.array([1.5, -3.0], ml_dtypes.bfloat16)
        np.testing.assert_array_equal(model(array), array + array, strict=True)
        assert_matches_eager(lambda: torch.ones(3, dtype=torch.bfloat16))

        narrows = keel.load(export(lambda x: x.bfloat16(), x.float()))
        np.testing.assert_array_equal(narrows(x.float().numpy()), x.float().numpy(), strict=True)

    def test_results_belong_to_the_caller(self, double_bytes):
        runner = keel.load(double_bytes).runner()
        first, second = runner(grid()), runner(grid() + 1)
        second[:] = 0
        del runner
        gc.collect()
        np.testing.assert_array_equal(first, grid() * 2)

    def test_no_argument_is_kept(self, double):
        x = grid()
        references = sys.getrefcount(x)
        double(x)
        with pytest.raises(keel.InputError):
            double(x.T)
        assert sys.getrefcount(x) == references

    def test_many_inputs_and_outputs(self):
        assert_matches_eager(lambda *xs: [x + 1 for x in xs], *torch.randn(20, 3))


class TestSignatures:
    class Masked(nn.Module):
        def forward(self, x, scale, mask, offset):
            return x * scale * mask + offset

    @pytest.fixture(scope="class")
    @classmethod
    def masked(cls):
        return keel.load(
            export(cls.Masked(), torch.ones(2), 3, kwargs={"offset": torch.ones(2), "mask": torch.ones(2)})
        )

    def test_names_and_positions(self, masked):
        x, mask, offset = torch.randn(3, 2)
        expected = x * 3 * mask + offset
        assert_close(masked(x, 3, mask=mask, offset=offset), expected)
        assert_close(masked(mask=mask, offset=offset, x=x), expected)
        assert_close(masked(x, 3, mask, offset=offset), expected)

    def test_keywords_are_not_guessed_from_positions(self, masked):
        x = torch.ones(2)
        with pytest.raises(keel.InputError, match=r"takes \(x, scale, \*, offset, mask\), but got 4 positional"):
            masked(x, 3, x, x)

    def test_a_constant_cannot_change(self, masked):
        x = torch.ones(2)
        with pytest.raises(keel.InputError, match="fixed 'scale' to 3, but got 4"):
            masked(x, 4, mask=x, offset=x)

    def test_nested_arguments(self):
        def function(batch, pair):
            return batch["a"] - batch["b"][1] * pair.high

        a, b, c, d, e = torch.randn(5, 2)
        model = assert_matches_eager(function, {"a": a, "b": [b, c]}, Pair(d, e))
        assert_close(model({"b": (b, c), "a": a}, Pair(d, e)), a - c * e)
        with pytest.raises(keel.InputError, match="must have the keys 'a', 'b', but has 'a'"):
            model({"a": a}, Pair(d, e))
        with pytest.raises(keel.InputError, match="must have 2 items, but has 1"):
            model({"a": a, "b": [b]}, Pair(d, e))

    def test_nested_results(self):
        x = torch.ones(2)
        model = keel.load(export(lambda x: ([x + 1, None], {"pair": Pair(x - 1, x)}, Prediction(x * 3), 7), x))
        items, named, prediction, number = pickle.loads(pickle.dumps(model(x)))
        assert type(items) is list and items[1] is None
        assert type(number) is int and number == 7
        assert_close([items[0], named["pair"].low], [x + 1, x - 1])
        assert prediction.logits is prediction["logits"] is prediction[0]
        assert not hasattr(prediction, "hidden")

    @pytest.mark.parametrize(
        "keys",
        [
            [(1, 2), (3, 4)],
            [("a",)],
            [(), (1, ("b", None, (2.0,))), "c"],
            [None, 0, -7, True],
            [2.0, 0.1, float("inf"), "inf"],
            [Side.RIGHT, (Side.LEFT, 1)],
        ],
        ids=str,
    )
    def test_keys_of_any_kind(self, keys):
        def function(given):
            return {key: given[key] * (i + 2) for i, key in enumerate(keys)}, defaultdict(list, given)

        given = {key: torch.randn(2) for key in keys}
        results = pickle.loads(pickle.dumps(keel.load(export(function, given))(dict(reversed(given.items())))))
        for result, expected in zip(results, function(given), strict=True):
            assert list(result) == keys
            assert Side.RIGHT in keys or repr(list(result)) == repr(keys)
            assert_close([result[key] for key in keys], list(expected.values()))

    def test_a_key_that_would_be_rounded_is_refused(self):
        with pytest.raises(keel.UnsupportedError, match="beyond the range of int64"):
            keel.load(export(lambda x: {2**64 + 1: x + 1}, torch.ones(2)))

    def test_numbers(self):
        model = keel.load(export(lambda x, n: (x + n, n * 2), torch.ones(2), 3, dynamic_shapes=(None, Dim.DYNAMIC)))
        assert_close(model(torch.ones(2), 5), (torch.full((2,), 6.0), 10))
        with pytest.raises(keel.InputError, match="must be an int, but is a float"):
            model(torch.ones(2), 5.5)
        with pytest.raises(keel.InputError, match="within the range of int64"):
            model(torch.ones(2), 2**63)


class TestRunners:
    def test_state(self):
        model, zero = keel.load(export(Counter(), torch.zeros(1))), np.zeros(1, np.float32)
        assert model.has_state
        with pytest.raises(keel.UsageError, match="runner"):
            model(zero)

        runner = model.runner()
        assert [runner(zero).item() for _ in range(3)] == [2, 3, 4]
        clone, copied = runner.clone(), copy.copy(runner)
        runner.reset()
        assert [each(zero).item() for each in (runner, clone, copied, model.runner())] == [2, 5, 5, 2]

    def test_seeds(self):
        model, x = keel.load(export(torch.rand_like, torch.ones(16))), torch.ones(16)
        runner = model.runner()
        runner.seed(1)
        first, second = runner(x), runner(x)
        runner.seed(1)
        assert runner(x).equal(first) and not second.equal(first)

    def test_a_model_serves_many_threads(self, double_bytes):
        model = keel.load(double_bytes)
        inputs = [np.full((1 + i % 7, 4), i, np.float32) for i in range(400)]
        with ThreadPoolExecutor(8) as threads:
            for x, y in zip(inputs, threads.map(model, inputs), strict=True):
                np.testing.assert_array_equal(y, x * 2)

    def test_ctrl_c_ends_an_endless_run_that_other_threads_cannot_enter(self):
        def count_to(limit):
            return torch.while_loop(lambda i: i != limit, lambda i: (i + 1,), (torch.zeros((), dtype=torch.int64),))[0]

        runner = keel.load(export(count_to, torch.tensor(3))).runner()
        assert runner(torch.tensor(3)) == 3

        def interrupt_once_refused():
            try:
                while not finished.wait(0.01):
                    runner.reset()
            except keel.UsageError:
                os.kill(os.getpid(), signal.SIGINT)

        finished, other = threading.Event(), threading.Thread(target=interrupt_once_refused)
        other.start()
        try:
            with pytest.raises(KeyboardInterrupt):
                runner(torch.tensor(-1))
        finally:
            finished.set()
            other.join()
        assert runner(torch.tensor(4)) == 4
