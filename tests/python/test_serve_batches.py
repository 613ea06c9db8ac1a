"""keel serve --batch joins requests only where no row can affect another."""

import io
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import workloads
from programs import BUILD
from serving import outputs_of, serve
from support import as_module, export

KEEL = BUILD / "keel"
VARIES = torch.export.Dim.DYNAMIC

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")


def traced(function, *examples):
    saved = io.BytesIO()
    torch.jit.save(torch.jit.trace(as_module(function).eval(), examples), saved)
    return saved.getvalue()


def in_one_batch(server, model, requests):
    """The server must wait for as many as there are."""
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(lambda inputs: server.infer(model, **inputs), requests))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.LSTM(6, 5, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.layer(x)[0][:, -1]


def image_model():
    layers = nn.Conv1d(4, 8, 3), nn.GroupNorm(2, 8), nn.MaxPool1d(2), nn.Upsample(5, mode="linear"), nn.BatchNorm1d(8)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(40, 3), nn.Softmax(1))


INDEPENDENT = {
    "convolutions": image_model,
    "attention": lambda: nn.TransformerEncoderLayer(6, 2, 8, batch_first=True),
    "recurrent": Recurrent,
    "own positions": lambda: lambda x: x[torch.arange(x.shape[0]), x[..., 0].argmax(1)],
    "selection": lambda: lambda x: x.gather(1, x.sort(1)[1]).cumsum(2) + x.var(1, keepdim=True) + F.pad(x, (1, -1)),
    "heads as rows": lambda: lambda x: F.scaled_dot_product_attention(x, x, x),
    "frames": lambda: lambda x: x.flatten(1).unfold(1, 5, 3).sum(-1),
    "rows in the middle": lambda: lambda x: x.transpose(0, 1).reshape(-1, 6).tanh().view(4, -1, 6).transpose(0, 1),
}


@torch.no_grad()
def test_joined_requests_get_their_own_answers(tmp_path):
    modules = {f"m{index}": as_module(build()).eval() for index, build in enumerate(INDEPENDENT.values())}
    for name, module in modules.items():
        (tmp_path / f"{name}.pt").write_bytes(traced(module, torch.randn(2, 4, 6)))
    with serve(KEEL, tmp_path, "--batch", 3, "--batch-wait", 60_000) as server:
        for name, module in modules.items():
            argument = server.send("GET", f"/v2/models/{name}")[1]["inputs"][0]["name"]
            inputs = [torch.randn(rows, 4, 6) for rows in (1, 3, 1)]
            for x, reply in zip(inputs, in_one_batch(server, name, [{argument: x} for x in inputs]), strict=True):
                np.testing.assert_allclose(outputs_of(reply)["output"], module(x), rtol=1e-4, atol=1e-5)
            assert server.metric("nv_inference_exec_count", name) == 1


def scattered(x):
    places = torch.arange(6 * x.shape[0]).view(-1, 6)
    return torch.zeros(6 * x.shape[0]).index_put((places,), x).view(6, -1).T


COUPLED = {
    "a mean over the batch": (lambda x: x - x.mean(0), "combine different rows"),
    "only on rare data": (lambda x: x.where(x.max() < 1e9, 0), "combine different rows"),
    "batch statistics": (lambda x: F.batch_norm(x, None, None, training=True), "combine different rows"),
    "softmax down": (lambda x: x.softmax(0), "combine different rows"),
    "running sum": (lambda x: x.cumsum(0), "combine different rows"),
    "similarities": (lambda x: (x @ x.T) @ x, "combine different rows"),
    "reversed": (lambda x: x.flip(0), "row"),
    "scrambled": (lambda x: x.T.reshape(-1, 6), "combine different rows"),
    "transposed": (lambda x: x.T, "first axis is not the rows"),
    "scattered": (scattered, "combine different rows"),
    "frames across rows": (lambda x: F.pad(x.flatten(), (0, 1)).unfold(0, 7, 6), "combine different rows"),
    "the first row": (lambda x: x + x[:1], "combine different rows"),
    "one row for all": (lambda x: x[x[:, 0].long() * 0], "combine different rows"),
    "the size": (lambda x: x / x.shape[0], "number of rows"),
    "the position": (lambda x: x + torch.arange(x.shape[0])[:, None], "position"),
    "a summary": (lambda x: (x, torch.ones(3)), "first axis is not the rows"),
    "a mask": (lambda x: x[x[:, 0] > 0], "depends on data"),
    "random": (lambda x: x + torch.rand_like(x), "cannot tell"),
    "squeezed": (lambda x: x.sum(1, keepdim=True).squeeze(), "not the same for a row that comes alone"),
}


@pytest.mark.parametrize("name", COUPLED)
def test_the_option_is_refused(name, tmp_path):
    function, reason = COUPLED[name]
    (tmp_path / "m.pt").write_bytes(traced(function, torch.randn(2, 6)))
    command = [KEEL, "serve", tmp_path / "m.pt", "--port", "0", "--batch", "4"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and "--batch cannot join" in result.stderr and reason in result.stderr


@pytest.mark.parametrize(
    "function",
    [lambda x: x.squeeze().argmax(1).reshape(x.shape[0], -1), lambda x: x.mean(2, keepdim=True).squeeze().softmax(1)],
)
def test_a_row_that_differs_alone_is_not_joined(function, tmp_path):
    (tmp_path / "m.pt").write_bytes(traced(function, torch.randn(2, 4, 4)))
    requests = [{"INPUT__0": torch.randn(1, 4, 4)} for _ in range(2)]
    with serve(KEEL, tmp_path) as server:
        alone = [server.infer("m", **inputs) for inputs in requests]
    with serve(KEEL, tmp_path, "--batch", 2, "--batch-wait", 60_000) as server:
        assert in_one_batch(server, "m", requests) == alone


class LargeBatches(nn.Module):
    """Its rows are independent only in a small batch."""

    def forward(self, x):
        return x - x.mean(0) if x.shape[0] > 3 else x * 2


def test_a_size_that_couples_the_rows_is_not_joined(tmp_path):
    script = torch.jit.script(LargeBatches())
    (tmp_path / "m.pt").write_bytes(traced(nn.Sequential(script), torch.randn(2, 6)))
    with serve(KEEL, tmp_path, "--batch", 2, "--batch-wait", 60_000) as server:
        inputs = [torch.randn(2, 6) for _ in range(2)]
        for x, reply in zip(inputs, in_one_batch(server, "m", [{"INPUT__0": x} for x in inputs]), strict=True):
            np.testing.assert_allclose(outputs_of(reply)["output"], x * 2, rtol=1e-6)
        assert server.metric("nv_inference_exec_count", "m") == 2


@torch.no_grad()
def test_a_bad_request_fails_alone_and_other_shapes_go_apart(tmp_path):
    config = transformers.BertConfig(
        vocab_size=50, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    model = workloads.TextModel(transformers.BertModel(config)).eval()
    ids = torch.ones(2, 5).long()
    shapes = [{0: VARIES, 1: VARIES}] * 2
    (tmp_path / "bert.pt2").write_bytes(export(model, ids, ids.clone(), dynamic_shapes=shapes))

    def request(length, largest=50):
        return {
            "input_ids": torch.randint(largest - 9, largest, (1, length)),
            "attention_mask": torch.arange(length)[None] % 3 // 2 ^ 1,
        }

    with serve(KEEL, tmp_path, "--batch", 3, "--batch-wait", 60_000) as server:
        requests = [request(length) for length in (3, 7) * 3] + [request(4), request(4), request(4, largest=99)]
        *good, bad = in_one_batch(server, "bert", requests)
        assert bad[0] == 400 and "out of" in bad[1]["error"]
        for inputs, reply in zip(requests, good, strict=False):
            np.testing.assert_allclose(outputs_of(reply)["output"], model(**inputs), rtol=1e-4, atol=1e-5)
        assert server.metric("nv_inference_exec_count", "bert") == 2 + 3

    # A lone request does not wait unless the server is told to.
    with serve(KEEL, tmp_path, "--batch", 3) as server:
        assert server.infer("bert", **request(5))[0] == 200
