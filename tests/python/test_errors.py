"""The common mistakes each get an error that says what was expected and what came."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import keel
from support import export, with_unknown_operators


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 4)

    def forward(self, ids, weights):
        return self.table(ids) * weights


IDS, WEIGHTS = np.arange(3), np.ones((3, 4), np.float32)


@pytest.fixture(scope="module")
def saved():
    rows = {0: Dim("rows", max=50)}
    return export(Lookup(), torch.tensor(IDS), torch.tensor(WEIGHTS), dynamic_shapes=(rows, rows))


def assert_refused(kind, words, function, *args, **kwargs):
    with pytest.raises(kind) as caught:
        function(*args, **kwargs)
    assert isinstance(caught.value, keel.Error) and isinstance(caught.value, RuntimeError)
    assert [word for word in words if word not in str(caught.value)] == [], caught.value


@pytest.mark.parametrize(
    ("args", "kwargs", "words"),
    [
        ((IDS, np.ones((3, 7), np.float32)), {}, ["weights", "4", "7"]),
        ((IDS, np.ones(3, np.float32)), {}, ["weights", "2", "[3]"]),
        ((IDS, np.ones((9, 4), np.float32)), {}, ["weights", "3", "9"]),
        ((np.zeros(51, np.int64), np.ones((51, 4), np.float32)), {}, ["ids", "50", "51"]),
        ((IDS, WEIGHTS.astype(np.float64)), {}, ["weights", "float32", "float64"]),
        ((IDS.astype(np.uint16), WEIGHTS), {}, ["ids", "int64", "uint16"]),
        ((IDS, torch.ones(3, 4, dtype=torch.complex64)), {}, ["weights", "float32", "complex64"]),
        ((IDS, torch.ones(3, 4, device="meta")), {}, ["weights", "CPU", "meta"]),
        ((IDS, torch.ones(3, 4).to_sparse()), {}, ["weights", "dense", "sparse"]),
        (([0, 1, 2], WEIGHTS), {}, ["ids", "array", "list"]),
        ((IDS,), {"wieghts": WEIGHTS}, ["(ids, weights)", "'wieghts'"]),
        ((IDS,), {}, ["'weights' is missing"]),
        ((IDS, WEIGHTS), {"ids": IDS}, ["'ids' twice"]),
        ((IDS, WEIGHTS, WEIGHTS), {}, ["(ids, weights)", "3 positional"]),
    ],
)
def test_wrong_inputs(saved, args, kwargs, words):
    model = keel.load(saved)
    assert_refused(keel.InputError, words, model, *args, **kwargs)
    assert model(IDS, WEIGHTS).shape == (3, 4)


def test_an_index_out_of_range(saved):
    assert_refused(keel.DataError, ["table", "12", "10"], keel.load(saved), np.array([0, 12, 1]), WEIGHTS)


def test_a_missing_file(tmp_path):
    assert_refused(keel.FileError, ["absent.pt2", "No such file"], keel.load, tmp_path / "absent.pt2")
    assert_refused(keel.FileError, ["NUL"], keel.load, "a\0b.pt2")


@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.999])
def test_a_truncated_file(saved, tmp_path, fraction):
    path = tmp_path / "cut.pt2"
    path.write_bytes(saved[: int(len(saved) * fraction)])
    assert_refused(keel.FormatError, ["cut.pt2", "truncated"], keel.load, path)


def test_unsupported_operators_are_all_listed_at_load():
    saved = export(with_unknown_operators("first", "second", "first"), torch.ones(2))
    assert_refused(keel.UnsupportedError, ["elsewhere.first.default (2 uses)", "elsewhere.second"], keel.load, saved)


def test_a_list_too_long_for_a_message_says_where_the_rest_is():
    saved = export(with_unknown_operators(*(f"operator_{i}_{'x' * 80}" for i in range(30))), torch.ones(2))
    assert_refused(keel.UnsupportedError, ["more, which `keel info` lists"], keel.load, saved)


def test_bincount_does_not_broadcast_its_weights():
    x, weights = torch.tensor([0, 2, 2]), torch.ones(1)
    with pytest.raises(RuntimeError, match="same length"):
        torch.bincount(x, weights)
    assert_refused(keel.InputError, ["a weight for each"], keel.load(export(torch.bincount, x, weights)), x, weights)
