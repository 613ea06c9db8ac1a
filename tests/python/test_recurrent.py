"""LSTM, GRU and RNN layers: one primitive for any number of steps."""

import copy
import functools

import pytest
import torch
from torch import nn
from torch.export._patches import register_lstm_while_loop_decomposition

import keel
from support import assert_matches_eager, assert_model_matches, export, leaves

pytestmark = pytest.mark.filterwarnings("ignore:The tensor attributes", "ignore:LSTM with projections")

AUTO = torch.export.Dim.AUTO

LAYERS = {
    "lstm": (nn.LSTM, {}),
    "lstm-deep": (nn.LSTM, {"num_layers": 2, "bidirectional": True, "batch_first": True}),
    "lstm-projected": (nn.LSTM, {"num_layers": 2, "bidirectional": True, "proj_size": 19}),
    "lstm-no-bias": (nn.LSTM, {"bias": False, "proj_size": 2}),
    "gru": (nn.GRU, {"num_layers": 3, "dropout": 0.5}),
    "gru-no-bias": (nn.GRU, {"bidirectional": True, "bias": False, "batch_first": True}),
    "tanh": (nn.RNN, {"num_layers": 2, "bidirectional": True}),
    "relu": (nn.RNN, {"nonlinearity": "relu"}),
}


@functools.cache
def exported(name):
    """A layer whose width ends in part of a vector, and its file for any batch."""
    kind, options = LAYERS[name]
    layer = kind(5, 37, **options).eval()
    return layer, export(layer, sequences(layer, 2), dynamic_shapes=[{int(not layer.batch_first): AUTO}])


def sequences(layer, batch):
    return torch.randn(batch, 3, 5) if layer.batch_first else torch.randn(3, batch, 5)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 3}, {"reference": True}, {"passes": False}], ids=str)
def test_layers(name, options, isa):
    layer, saved = exported(name)
    model = keel.load(saved, poison=True, **options)
    for batch in 2, 7, 131:
        assert_model_matches(model, layer, sequences(layer, batch), runs=2)


def test_a_wide_layer_whose_products_are_shared_among_threads():
    assert_matches_eager(nn.LSTM(4, 400, proj_size=300), torch.randn(3, 1, 4), threads=4)


def test_a_given_state_and_no_batch():
    layer = nn.LSTM(5, 7, 2, bidirectional=True).double()
    state = torch.randn(4, 7, 2).double().unbind(2)
    assert_matches_eager(layer, torch.randn(6, 5).double(), state, rtol=1e-12, atol=1e-12)


def test_an_empty_batch():
    assert_matches_eager(nn.GRU(5, 7, bidirectional=True), torch.randn(3, 0, 5))


def test_weights_that_are_inputs():
    def gru(x, hidden, *weights):
        return torch.gru(x, hidden, weights, False, 1, 0.0, False, False, False)

    weights = torch.randn(60, 5), torch.randn(20, 60).t() / 4
    assert_matches_eager(gru, torch.randn(9, 6, 5), torch.randn(1, 6, 20), *weights)


class Mixed(nn.Module):
    """Runs a layer on a constant too, reads its weight in another way, and writes to its results."""

    def __init__(self):
        super().__init__()
        self.layer = nn.LSTM(5, 6)
        self.prompt = nn.Parameter(torch.randn(3, 2, 5))

    def forward(self, x):
        # PyTorch 2.11 traces an LSTM's state with one axis too many, and would refuse to take it back.
        y, (hidden, cell) = self.layer(x, [state.view(1, 2, 6) for state in self.layer(self.prompt)[1]])
        hidden[0, 0] = 1
        return y[-1], hidden, cell @ self.layer.weight_hh_l0.t(), self.layer(x)[1][1], self.layer.weight_hh_l0[3]


def test_results_that_are_constant_unused_or_written():
    assert_matches_eager(Mixed(), torch.randn(4, 2, 5))


def test_a_constant_result_that_is_too_large_to_keep():
    weights = torch.randn(8, 1), torch.randn(8, 8) / 4

    def function(x):
        steps = torch.arange(2.0).view(2, 1, 1).expand(2, 20_000, 1)
        y, last = torch.rnn_tanh(steps, torch.zeros(1, 20_000, 8), weights, False, 1, 0.0, False, False, False)
        return y * x, last * x

    assert_matches_eager(function, torch.randn(8), runs=1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["lstm-projected", "gru-no-bias"])
def test_half_types_are_at_least_as_accurate_as_in_eager(name, dtype):
    layer = copy.deepcopy(exported(name)[0]).to(dtype).requires_grad_(False)
    x = sequences(layer, 5).to(dtype)
    exact = leaves(copy.deepcopy(layer).double()(x.double()))
    for ours, eager, right in zip(leaves(keel.load(export(layer, x))(x)), leaves(layer(x)), exact, strict=True):
        assert ours.dtype == dtype
        assert (ours - right).abs().max() <= 2 * (eager - right).abs().max()


@pytest.mark.parametrize("name", ["lstm-deep", "gru", "relu"])
def test_extreme_values_stay_in_their_own_sequence(name, isa):
    layer, saved = exported(name)
    x = sequences(layer, 5)
    by_sequence = x if layer.batch_first else x.transpose(0, 1)
    by_sequence[0, 1, 2], by_sequence[1, 1, 2] = torch.nan, torch.inf
    by_sequence[2] *= 1e30
    by_sequence[3] *= 1e-30
    assert_model_matches(keel.load(saved), layer, x, runs=1, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_sums_of_one_sign_are_as_accurate_as_in_eager(kind):
    layer = kind(2, 1500, bias=False).requires_grad_(False)
    layer.weight_hh_l0.uniform_(0, 2 / 1500)
    x, hidden = torch.zeros(2, 5, 2), torch.rand(1, 5, 1500)
    state = (hidden, hidden.clone()) if kind is nn.LSTM else hidden
    exact = copy.deepcopy(layer).double()(x.double(), torch.utils._pytree.tree_map(torch.Tensor.double, state))[0]
    ours, eager = keel.load(export(layer, x, state))(x, state)[0], layer(x, state)[0]
    assert ((ours - exact) / exact).abs().max() <= 4 * ((eager - exact) / exact).abs().max()


@functools.cache
def of_any_length():
    layer = nn.LSTM(2, 128, batch_first=True).eval()
    # PyTorch remembers the decomposition that an export used, and gives it to the next.
    torch.ops.aten.lstm.input._dispatch_cache.clear()
    with register_lstm_while_loop_decomposition():
        saved = export(layer, torch.randn(2, 7, 2), dynamic_shapes=[{1: AUTO}])
    torch.ops.aten.lstm.input._dispatch_cache.clear()
    return layer, saved


@pytest.mark.parametrize("name", ["lstm-deep", "lstm-projected", "gru-no-bias", "tanh", "relu"])
def test_export_leaves_the_length_dynamic(name, tmp_path):
    kind, options = LAYERS[name]
    layer = kind(5, 37, **options).eval()
    keel.export(layer, tmp_path / "m.pt2", (sequences(layer, 2),))
    model = keel.load(tmp_path / "m.pt2", poison=True)
    for sizes in (1, 1), (4, 30), (30, 4):
        assert_model_matches(model, layer, torch.randn(*sizes, 5), runs=1)


@pytest.mark.filterwarnings("error:keel", "error:The tensor attributes")
def test_the_length_stays_dynamic_from_one_step_with_a_state_and_decompositions(tmp_path):
    layer = torch.nn.GRU(3, 4, batch_first=True)
    example, decompositions = (torch.ones(1, 1, 3), torch.ones(1, 1, 4)), {torch.ops.aten.relu: torch.abs}
    keel.export(layer, tmp_path / "m.pt2", example, decompositions=decompositions)
    assert_model_matches(keel.load(tmp_path / "m.pt2"), layer, torch.randn(3, 9, 3), torch.randn(1, 3, 4), runs=1)


def test_a_long_sequence_has_a_plan_of_a_few_steps():
    layer, saved = of_any_length()
    x = torch.randn(2, 3000, 2)
    # The gates of all steps take 12 MB, and the outputs 3 MB.
    assert_model_matches(keel.load(saved, threads=2, memory_limit=24 << 20), layer, x, runs=1)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_float64_cells_keep_every_digit(kind, isa):
    assert_matches_eager(kind(5, 19).double(), 4 * torch.randn(6, 3, 5).double(), runs=1, rtol=1e-12, atol=1e-14)
