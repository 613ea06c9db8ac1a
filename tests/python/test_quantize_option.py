"""`quantize=`, which turns a float file's weights into integers as it loads."""

import io
import pickle
import subprocess
import zipfile

import pytest
import torch
from torch import nn

import keel
from programs import DIGITS, run
from support import export, package

WIDTH, WORDS = 128, 96

# Of each result's root mean square. A step of 8 bits is about 1/40 of a weight's, and rounding errs by 0.3 of a step.
ERRORS = {"int8": 0.015, "int4": 0.12}


class Layers(nn.Module):
    """Each way to read a weight, with a result of its own."""

    def __init__(self):
        super().__init__()
        self.linear, self.odd = nn.Linear(WIDTH, 80), nn.Linear(75, 67, bias=False)
        self.transposed = nn.Parameter(torch.randn(WIDTH, 72))
        self.odd_transposed = nn.Parameter(torch.randn(75, 67))
        self.column_major = nn.Parameter(torch.randn(WIDTH, 40).T)
        self.stacked, self.batched = nn.Parameter(torch.randn(3, 40, WIDTH)), nn.Parameter(torch.randn(3, WIDTH, 40))
        self.fused = nn.Parameter(torch.randn(2 * 48, WIDTH))
        self.table, self.bag = nn.Embedding(WORDS, 44), nn.EmbeddingBag(WORDS, 64, mode="mean", padding_idx=3)
        self.tied = nn.Embedding(WORDS, WIDTH)

        self.small, self.also_summed, self.broken = nn.Linear(WIDTH, 8), nn.Linear(WIDTH, 64), nn.Linear(WIDTH, 64)
        self.broken.weight.data[-1, -1] = torch.inf
        self.conv = nn.Conv1d(WIDTH, 64, 1)

    def forward(self, x, ids):
        return {
            "linear": self.linear(x),
            "odd": self.odd(x[:, :75]),
            "transposed": x @ self.transposed,
            "odd_transposed": x[:, :75] @ self.odd_transposed,
            "column_major": nn.functional.linear(x, self.column_major),
            "stacked": x @ self.stacked[1].T,
            "batched": x @ self.batched,
            "fused": torch.cat([nn.functional.linear(x, part) for part in self.fused.chunk(2)]),
            "table": self.table(ids),
            "bag": self.bag(ids),
            "tied": nn.functional.linear(self.tied(ids), self.tied.weight),
            "small": self.small(x),
            "also_summed": self.also_summed(x) + self.also_summed.weight.sum(1),
            "broken": self.broken(x)[:, :-1],
            "conv": self.conv(x[:, :, None]),
        }


LEFT = {"batched", "small", "also_summed", "broken", "conv"}


def rms_error(actual, expected):
    actual, expected = torch.as_tensor(actual).double(), torch.as_tensor(expected).double()
    return ((actual - expected).norm() / expected.norm()).item()


def inputs(dtype=torch.float32):
    generator = torch.Generator().manual_seed(1)
    return torch.randn(5, WIDTH, generator=generator).to(dtype), torch.randint(WORDS, (5, 7), generator=generator)


@pytest.fixture(scope="module")
def layers():
    module = Layers().requires_grad_(False)
    return export(module, *inputs()), module(*inputs())


def bits_by_layer(info):
    return {weight["name"].removesuffix(".weight"): weight["bits"] for weight in info["quantized"]}


def assert_near(results, expected, quantize, left=2e-6):
    for name, wanted in expected.items():
        error = rms_error(results[name], wanted)
        assert error < left if name in LEFT else 0 < error < ERRORS[quantize], (name, error)


@pytest.mark.parametrize("quantize", ERRORS)
@pytest.mark.parametrize("options", [{"threads": 2}, {"passes": False, "reference": True}], ids=["tuned", "plain"])
def test_each_kind_of_layer(layers, quantize, options):
    saved, expected = layers
    assert_near(keel.load(saved, quantize=quantize, poison=True, **options)(*inputs()), expected, quantize)


@pytest.mark.parametrize("dtype, decompose", [(torch.bfloat16, False), (torch.float16, True)], ids=str)
def test_half_precision_and_decomposed_files(dtype, decompose, report):
    module = Layers().requires_grad_(False).to(dtype)
    saved = export(module, *inputs(dtype), decompose=decompose)
    results = keel.load(saved, quantize="int8")(*inputs(dtype))
    assert {result.dtype for result in results.values()} == {dtype}
    assert_near(results, module(*inputs(dtype)), "int8", left=5e-3)
    assert set(bits_by_layer(report("info", saved, "--quantize", "int8"))) == set(results) - LEFT


def test_info_says_which_weights_it_takes(layers, report):
    saved, expected = layers
    assert report("info", saved)["quantized"] == []
    info = report("info", saved, "--quantize", "int4")
    assert bits_by_layer(info) == {name: 8 if name == "tied" else 4 for name in set(expected) - LEFT}
    linear = next(weight for weight in info["quantized"] if weight["name"] == "linear.weight")
    assert (linear["bytes"] * 8, linear["file_bytes"]) == (4.5 * 80 * WIDTH, 4 * 80 * WIDTH)


@pytest.mark.parametrize("quantize", ERRORS)
def test_only_the_rows_that_are_looked_up_become_floats(layers, quantize, report):
    steps = report("bench", layers[0], "--quantize", quantize, "--profile", "--runs", 1)["steps"]
    assert sum(step["kernel"].startswith("matmul_int") for step in steps) == 9
    assert [step["shape"][0] for step in steps if "dequantize" in step["kernel"]] == [5 * 7] * 2
    assert sum(step["kernel"] == "embedding bag" for step in steps) == 1


def test_check_reports_the_error(layers, report, keel_command, tmp_path):
    saved, expected = layers
    results = keel.load(saved, quantize="int4")(*inputs())
    for row in report("check", saved, "--quantize", "int4")["comparisons"]:
        assert row["rms_error"] == pytest.approx(rms_error(results[row["name"]], expected[row["name"]]), abs=1e-5)
    with pytest.raises(AssertionError, match="comparisons failed"):
        run(keel_command, "check", tmp_path / "m.pt2", "--quantize", "int4", "--tolerance", "0.01")


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_the_cache_pickles_and_compression_keep_the_answer(layers, tmp_path):
    saved, _ = layers
    deflated = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(saved)) as source, zipfile.ZipFile(deflated, "w", zipfile.ZIP_DEFLATED) as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name))
    for quantize in (None, "int8", "int4"):
        model = keel.load(saved, quantize=quantize)
        written, mapped = (keel.load(saved, quantize=quantize, cache=tmp_path) for _ in range(2))
        for other in (
            written,
            mapped,
            pickle.loads(pickle.dumps(model)),
            keel.load(deflated.getvalue(), quantize=quantize),
        ):
            assert_same(other(*inputs()), model(*inputs()))
    assert len(list(tmp_path.iterdir())) == 3


def test_the_floats_are_never_held(tmp_path):
    table, ids = nn.Embedding(40_000, 128).requires_grad_(False), torch.tensor([0, 2047, 2048, 39_999])
    saved, limit = export(table, ids), table.weight.nbytes * 2 // 5
    with pytest.raises(keel.OutOfMemoryError):
        keel.load(saved, memory_limit=limit)
    for cache in (None, tmp_path, tmp_path):
        assert rms_error(keel.load(saved, quantize="int8", memory_limit=limit, cache=cache)(ids), table(ids)) < 0.01


class Learner(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("memory", torch.randn(64, WIDTH))
        self.either, self.other = nn.Linear(WIDTH, 64), nn.Linear(WIDTH, 64)

    def forward(self, x):
        return x @ self.memory.T + torch.cond(x.sum() > 0, lambda x: self.either(x), lambda x: self.other(x), (x,))

    def learn(self, x):
        self.memory[:5] = x


def test_every_method_and_branch_has_a_say(report, tmp_path):
    x, _ = inputs()
    keel.export(Learner().eval(), path=tmp_path / "learner.pt2", methods={"forward": (x,), "learn": (x,)})
    info = report("info", (tmp_path / "learner.pt2").read_bytes(), "--quantize", "int8")
    assert set(bits_by_layer(info)) == {"either", "other"}


def test_separate_programs_share_equal_weights(report):
    x, _ = inputs()
    shared, own = nn.Linear(WIDTH, 64, bias=False), nn.Linear(WIDTH, 64, bias=False)
    saved = package({"a": (shared, x), "b": (shared, x[:2]), "c": (own, x)})
    assert len(report("info", saved, "--quantize", "int8")["quantized"]) == 2
    methods = keel.load(saved, quantize="int8").methods
    assert rms_error(methods["b"](x[:2]), shared(x[:2])) < 0.02 and rms_error(methods["c"](x), own(x)) < 0.02


def test_refusals(layers, keel_command, monkeypatch):
    monkeypatch.setattr(keel._keel, "check_device", lambda name: pytest.fail(f"{name} was opened"))
    with pytest.raises(keel.UsageError, match='"int8", "int4" or None'):
        keel.load(layers[0], quantize=8)
    with pytest.raises(keel.UnsupportedError, match="only on the CPU"):
        keel.load(layers[0], quantize="int8", device="cuda")
    command = [keel_command, "run", DIGITS, "--quantize", "int8", "--device", "cuda"]
    assert "only on the CPU" in subprocess.run(command, capture_output=True, text=True).stderr


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.linear = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, 64)
        self.register_buffer("memory", torch.randn(64, 64))

    def forward(self, ids):
        self.memory.mul_(0.5)
        return self.linear(self.table(ids)) @ self.memory


@pytest.mark.parametrize("how", ["traced", "scripted"])
def test_torchscript(how, report):
    module, (_, ids), saved = Scripted().requires_grad_(False), inputs(), io.BytesIO()
    torch.jit.save(
        torch.jit.script(module) if how == "scripted" else torch.jit.trace(module, ids, check_trace=False), saved
    )
    assert set(bits_by_layer(report("info", saved.getvalue(), "--quantize", "int8"))) == {"table", "linear"}
    runner = keel.load(saved.getvalue(), quantize="int8").runner()
    for _ in range(2):
        assert rms_error(runner(ids), module(ids)) < ERRORS["int8"]


def test_computed_tables_keep_their_small_values():
    class Front(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("bank", torch.eye(WIDTH)[:, :64] + 1e-6, persistent=False)
            self.mask = torch.full((64, 64), -1e4).triu(1) + torch.rand(64, 64)

        def forward(self, x, positions):
            return (x @ self.bank).log10(), self.mask[positions].softmax(-1)

    module, inputs = Front(), (torch.rand(3, WIDTH) ** 12, torch.tensor([5, 40]))
    torch.testing.assert_close(keel.load(export(module, *inputs), quantize="int8")(*inputs), module(*inputs))
