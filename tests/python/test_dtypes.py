"""The table of dtypes against PyTorch's, and the unsigned dtypes from end to end."""

import itertools
import json
import subprocess

import numpy as np
import pytest
import torch
from torch._export.serde.serialize import _TORCH_TO_SERIALIZE_DTYPE

import keel
from keel import _dtypes, _keel
from support import Function, assert_close, export
from unsigned_cases import UNSIGNED, assert_beyond_pytorch_is_right, casts, edges, floats_to_cast, in_pytorch

DTYPES = [getattr(torch, name) for name in _dtypes.NUMBERS]
each_unsigned = pytest.mark.parametrize("dtype", UNSIGNED, ids=str)


def test_the_codes_in_a_file_are_pytorchs():
    assert [code for _, _, code in _keel.dtypes()] == [_TORCH_TO_SERIALIZE_DTYPE[dtype] for dtype in DTYPES]


def test_promotion_is_pytorchs(dev):
    for a, b in itertools.product([dtype for dtype in DTYPES if not dtype.is_complex], repeat=2):
        x, y = torch.ones(2, dtype=a).to(dev), torch.ones(2, dtype=b).to(dev)
        try:
            expected = torch.promote_types(a, b)
        except RuntimeError:
            if torch.bool not in (a, b):
                with pytest.raises(RuntimeError, match="no common dtype"):
                    x * y
        else:
            assert (x * y).dtype == expected


@each_unsigned
@pytest.mark.parametrize("options", [{}, {"reference": True, "passes": False}], ids=["tuned", "reference"])
def test_files(dtype, options):
    x, floats = edges(dtype), floats_to_cast(dtype)
    assert_close(keel.load(export(in_pytorch, x), **options)(x), in_pytorch(x), rtol=0, atol=0)
    assert_close(keel.load(export(casts(dtype), floats), **options)(floats), casts(dtype)(floats))
    assert_beyond_pytorch_is_right(dtype, **options)


@each_unsigned
def test_inside_pytorch(dtype, dev):
    x, before = edges(dtype), keel.metrics()["fallbacks"]
    assert_close([y.cpu() for y in in_pytorch(x.to(dev))], in_pytorch(x), rtol=0, atol=0)
    assert keel.metrics()["fallbacks"] == before
    compiled = torch.compile(in_pytorch, backend="keel", options={"fallback": False})
    assert_close(compiled(x), in_pytorch(x), rtol=0, atol=0)


def test_numbers_beyond_int64():
    def mix(x):
        return x * 0x9E3779B97F4A7C15, x == 2**64 - 1, x.double() * 2**63, torch.full_like(x, 2**64 - 3)

    x = edges(torch.uint64)
    assert_close(keel.load(export(mix, x))(x), mix(x), rtol=0, atol=0)
    model = keel.load(export(lambda x: x.item(), x[1].clone()))
    assert model(x[1]) == 1
    with pytest.raises(keel.UnsupportedError, match="beyond int64"):
        model(torch.tensor(2**63, dtype=torch.uint64))


class Masking(torch.nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.register_buffer("state", edges(dtype).roll(1))

    def forward(self, x):
        return self.state.bitwise_xor_(x).clone()


@each_unsigned
def test_weights_state_and_numpy(dtype):
    x, module = edges(dtype), Masking(dtype)
    runner = keel.load(export(module, x)).runner()
    for array in (x.numpy(), x.numpy().astype(x.numpy().dtype.newbyteorder(">"))):
        np.testing.assert_array_equal(runner(array), module(x).numpy(), strict=True)


@each_unsigned
def test_the_command(dtype, keel_command, tmp_path):
    def run(*arguments):
        return subprocess.run([keel_command, *arguments], cwd=tmp_path, check=True, capture_output=True).stdout

    x = edges(dtype)
    keel.export(Function(lambda x: x.roll(1)), tmp_path / "m.pt2", (x,))
    run("check", "m.pt2")
    assert str(torch.iinfo(dtype).max).encode() in run("run", "m.pt2")
    assert torch.iinfo(dtype).max in json.loads(run("run", "m.pt2", "--json"))["outputs"][0]["first_values"]
    np.save(tmp_path / "x.npy", x.numpy())
    run("run", "m.pt2", "-i", "x.npy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x.roll(1).numpy(), strict=True)

    np.save(tmp_path / "x.npy", np.full(len(x), -1))
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run("run", "m.pt2", "-i", "x.npy")
    assert b"is -1, which does not fit" in failure.value.stderr
