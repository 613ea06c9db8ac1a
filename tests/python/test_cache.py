"""Weights that are kept in a folder and mapped. tests/c/test_weight_cache.c has damage and failures."""

import copy
import io
import json
import os
import pickle
import resource
import shutil
import stat
import subprocess
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

import keel
from programs import TAGGER, run
from support import assert_close, export, instruction_sets, package

IMAGE = torch.randn(1, 64, 28, 28, generator=torch.Generator().manual_seed(0))


def network():
    """Has packed weights, transformed ones and folded ones, and fills several of the file's pieces."""
    layers = nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.AvgPool2d(7), nn.Flatten(), nn.Linear(1024, 1200)
    return nn.Sequential(*layers).eval()


@pytest.fixture(scope="module")
def saved():
    return export(network(), IMAGE)


@pytest.fixture(scope="module")
def other():
    torch.manual_seed(1)
    return export(network(), IMAGE)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "new" / "caché"


def inodes(folder):
    return {path.name: path.stat().st_ino for path in folder.iterdir()}


def mapped_inodes(folder):
    return [int(line.split()[4]) for line in Path("/proc/self/maps").read_text().splitlines() if str(folder) in line]


def assert_same_as_without(source, cache, **options):
    model = keel.load(source, cache=cache, **options)
    assert mapped_inodes(cache)
    assert torch.equal(model(IMAGE), keel.load(source, **options)(IMAGE))


def test_every_kind_of_source_maps_one_file(saved, cache, tmp_path):
    (path := tmp_path / "m.pt2").write_bytes(saved)
    models = [keel.load(path, cache=cache), keel.load(saved, cache=str(cache), threads=1)]
    models.append(pickle.loads(pickle.dumps(models[0])))
    assert mapped_inodes(cache) == 3 * list(inodes(cache).values())
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert_same_as_without(path, cache)
    del models
    assert not mapped_inodes(cache)


def test_a_mapped_model_makes_no_weights_of_its_own(keel_command, saved, cache, tmp_path):
    (path := tmp_path / "m.pt2").write_bytes(saved)
    keel.load(path, cache=cache)
    before = inodes(cache)
    plain, cached = (
        json.loads(run(keel_command, "bench", path, "--runs", 1, "--json", *more))["memory_bytes"]
        for more in ([], ["--cache", cache])
    )
    assert inodes(cache) == before
    assert cached["mapped"] > len(saved) and plain["mapped"] == 0
    assert cached["peak"] <= plain["peak"]


def test_deleting_it_harms_no_model(saved, cache):
    model = keel.load(saved, cache=cache)
    shutil.rmtree(cache)
    assert torch.equal(model(IMAGE), keel.load(saved)(IMAGE))
    assert_same_as_without(saved, cache)


def test_each_instruction_set_and_option_has_its_own_file(saved, cache, monkeypatch):
    for option in ({"winograd": False}, {"passes": False}, {"reference": True}):
        assert_same_as_without(saved, cache, **option)
    for isa in instruction_sets():
        monkeypatch.setenv("KEEL_ISA", isa)
        assert_same_as_without(saved, cache)
    assert len(inodes(cache)) == 3 + len(instruction_sets())


def without_crcs(saved):
    """As torch.serialization.set_crc32_options(False) writes it."""
    changed, at = bytearray(saved), zipfile.ZipFile(io.BytesIO(saved)).start_dir
    while (at := changed.find(b"PK\1\2", at)) >= 0:
        changed[at + 16 : at + 20] = bytes(4)
        at += 46
    return bytes(changed)


@pytest.mark.parametrize("rewrite", [bytes, without_crcs])
def test_a_model_replaced_by_one_of_the_same_size_and_time(saved, other, cache, tmp_path, rewrite):
    path, size = tmp_path / "m.pt2", max(len(saved), len(other))
    for contents in (saved, other):
        path.write_bytes(rewrite(contents).ljust(size, b"\0"))
        os.utime(path, (1, 1))
        assert_same_as_without(path, cache)
    assert len(inodes(cache)) == 2


@pytest.mark.parametrize("harm", ["flipped", "swapped", "foreign", "pipe"])
def test_a_bad_file_is_rebuilt(saved, other, cache, tmp_path, harm):
    keel.load(saved, cache=cache)
    [path] = cache.iterdir()
    good, piece = path.read_bytes(), 2 << 20
    path.unlink()
    if harm == "flipped":
        path.write_bytes(good[: 2 * piece] + bytes([good[2 * piece] ^ 1]) + good[2 * piece + 1 :])
    elif harm == "swapped":
        path.write_bytes(good[piece : 2 * piece] + good[:piece] + good[2 * piece :])
    elif harm == "foreign":
        keel.load(other, cache=tmp_path / "other")
        next((tmp_path / "other").iterdir()).rename(path)
    else:
        os.mkfifo(path)
    assert_same_as_without(saved, cache)
    assert path.read_bytes() == good


def test_processes_that_fill_it_at_once(keel_command, saved, cache, tmp_path):
    (path := tmp_path / "m.pt2").write_bytes(saved)
    command = [keel_command, "run", path, "--cache", cache]
    children = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    assert {child.communicate()[0] for child in children} == {run(keel_command, "run", path)}
    assert len(inodes(cache)) == 1


def test_a_folder_that_cannot_be_written_is_a_warning(keel_command, saved, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(RuntimeWarning, match="cache.*Not a directory"):
        model = keel.load(saved, cache=tmp_path / "file" / "cache")
    assert torch.equal(model(IMAGE), keel.load(saved)(IMAGE))
    with pytest.raises(keel.UsageError, match="cache"):
        keel.load(saved, cache="")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    command = [keel_command, "run", TAGGER, "--cache", tmp_path / "small"]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit_file_size)
    assert result.returncode == 0 and "File too large" in result.stderr


def test_info_writes_none(keel_command, cache):
    assert run(keel_command, "info", TAGGER, "--cache", cache) == run(keel_command, "info", TAGGER)
    assert not cache.exists()


def test_mapped_weights_count_towards_a_limit(saved, cache):
    keel.load(saved, cache=cache)
    with pytest.raises(keel.OutOfMemoryError):
        keel.load(saved, cache=cache, memory_limit=4 << 20)


def test_a_file_written_under_a_limit_is_replaced_by_a_fuller_one(cache):
    net, x = nn.Sequential(*[nn.Conv2d(256, 256, 3, padding=1) for _ in range(2)]), torch.randn(1, 256, 28, 28)
    saved, files = export(net, x), []
    for limit in (14 << 20, 14 << 20, None, 14 << 20):
        assert_close(keel.load(saved, cache=cache, memory_limit=limit, threads=1)(x), net(x), of_largest=1e-4)
        [path] = cache.iterdir()
        files.append((path.stat().st_size, path.stat().st_ino))
    assert files[0] == files[1] < files[2] == files[3]


class Counter(nn.Module):
    def __init__(self, linear):
        super().__init__()
        self.linear = linear
        self.register_buffer("total", torch.ones(2, 48))

    def forward(self, x):
        return self.total.add_(self.linear(x)) * 1


def test_several_programs_with_equal_weights_and_state(cache):
    linear, x = nn.Linear(32, 48), torch.randn(2, 32)
    saved = package({"plain": (linear, x), "counter": (Counter(copy.deepcopy(linear)), x)})
    files = []
    for _ in range(2):
        runner = keel.load(saved, cache=cache).runner()
        assert_close(runner.methods["plain"](x), linear(x))
        for calls in (1, 2):
            assert_close(runner.methods["counter"](x), 1 + calls * linear(x))
        files.append(inodes(cache))
    assert files[0] == files[1]
