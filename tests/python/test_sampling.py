"""Resizing and grid sampling against eager PyTorch, at sizes that take each path of their kernels."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import keel
from support import assert_close, export, instruction_sets

aten = torch.ops.aten


def check_everywhere(function, args, monkeypatch, **tolerances):
    saved, expected = export(function, *args), function(*args)
    for isa, threads in zip(instruction_sets(), itertools.cycle([1, 2])):
        monkeypatch.setenv("KEEL_ISA", isa)
        assert_close(keel.load(saved, threads=threads, poison=True)(*args), expected, **tolerances)


def in_both_layouts(images):
    """Each [N, H, W, C] as a channels-last view and as planes."""
    for pixels in images:
        yield pixels.movedim(-1, 1)
        yield pixels.movedim(-1, 1).contiguous()


def resizes(*images):
    sizes = (17, 23), (97, 301), (9, 320), (80, 11), (41, 60), (70, 150)
    filters = [
        {"mode": mode, "antialias": antialias} for mode in ("bilinear", "bicubic") for antialias in (False, True)
    ]
    turns = itertools.cycle([*filters, {"mode": "bilinear", "align_corners": True}])
    return [F.interpolate(x, size, **next(turns)) for x in in_both_layouts(images) for size in sizes]


def test_bytes_are_resized_exactly(monkeypatch):
    torch.manual_seed(0)
    images = [torch.randint(256, (2, 41, 150, channels), dtype=torch.uint8) for channels in (1, 3, 4, 19)]
    images[1] = (images[1] > 127).to(torch.uint8) * 255  # so that cubic filters overshoot
    check_everywhere(resizes, images, monkeypatch)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_floats_are_resized(dtype, monkeypatch):
    torch.manual_seed(0)
    images = [torch.randn(2, 41, 150, channels, dtype=dtype) for channels in (3, 35)]
    check_everywhere(resizes, images, monkeypatch, of_largest=500 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_signals_and_volumes_are_resized(dtype, monkeypatch):
    def resize(signal, volume):
        return [
            *(F.interpolate(x, 1000, mode="linear") for x in in_both_layouts([signal, signal[:1, :, :1]])),
            *(F.interpolate(x, (7, 20, 30), mode="trilinear") for x in in_both_layouts([volume])),
            *(F.interpolate(x, (11, 9, 6), mode="trilinear") for x in in_both_layouts([volume])),
            *(F.interpolate(x, (11, 5, 40), mode="nearest-exact") for x in in_both_layouts([volume])),
        ]

    torch.manual_seed(0)
    args = torch.randn(2, 700, 20).to(dtype), torch.randn(2, 5, 9, 12, 17).to(dtype)
    check_everywhere(resize, args, monkeypatch, of_largest=1e-4 if dtype == torch.float32 else 2e-2)


def test_gradients_of_resizing(monkeypatch):
    def gradients(grad):
        results = []
        for size, scale in ((5, 90), None), ((60, 7), None), ((1, 1), None), ((13, 20), 0.4), ((13, 20), 9.0):
            sizes = grad, grad.shape[2:], (2, 3, *size)
            results.append(aten.upsample_nearest2d_backward(*sizes))
            results.append(aten.upsample_bilinear2d_backward(*sizes, True))
            results.append(aten.upsample_bicubic2d_backward(*sizes, False, scale, scale))
            results.append(aten._upsample_bicubic2d_aa_backward(*sizes, False))
        return results

    torch.manual_seed(0)
    check_everywhere(gradients, [torch.randn(2, 3, 26, 40)], monkeypatch, of_largest=2e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_grids_are_sampled(dtype, monkeypatch):
    def sample(narrow, wide, volume, grid):
        paddings, corners = ("zeros", "border", "reflection"), itertools.cycle([False, True])
        cases = [(x, grid[..., :2], ("bilinear", "nearest", "bicubic")) for x in in_both_layouts([narrow, wide])]
        cases += [(x, grid[:, None], ("bilinear", "nearest")) for x in in_both_layouts([volume])]
        return [
            F.grid_sample(x, at, mode, padding, next(corners))
            for x, at, modes in cases
            for mode, padding in itertools.product(modes, paddings)
        ]

    torch.manual_seed(0)
    images = [torch.randn(shape, dtype=dtype) for shape in ((2, 9, 30, 3), (2, 11, 7, 43), (2, 4, 5, 6, 17))]
    grid = torch.randn(2, 7, 21, 3, dtype=dtype)
    check_everywhere(sample, [*images, grid], monkeypatch, of_largest=200 * torch.finfo(dtype).eps)


def test_positions_that_are_not_finite(monkeypatch):
    def sample(x, grid):
        image, modes = x[:, :, 0], ("bilinear", "nearest")
        results = [F.grid_sample(image, grid[:, 0, ..., :2], mode, align_corners=False) for mode in modes]
        return results + [
            F.grid_sample(x, grid, padding_mode=mode, align_corners=False) for mode in ("zeros", "border")
        ]

    torch.manual_seed(0)
    grid = torch.tensor([0.3, math.nan, math.inf, -math.inf, 1e30])[torch.randint(5, (1, 1, 9, 9, 3))]
    check_everywhere(sample, [torch.randn(1, 20, 3, 4, 5), grid], monkeypatch)


def test_an_input_that_lies_as_exported_is_not_copied():
    def shrink(x):
        return F.interpolate(x, (9, 9), mode="bilinear", antialias=True)

    def function(x):
        return shrink(x), x[x > 250], x.permute(0, 2, 3, 1).view(-1)[:5]

    torch.manual_seed(0)
    frame = torch.randint(256, (1, 1000, 1000, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    model = keel.load(export(function, frame))
    for x in frame, frame.contiguous(), frame:
        assert_close(model(x), function(frame))

    limited = keel.load(export(shrink, frame), threads=1, memory_limit=frame.numel() * 2 // 3)
    assert_close(limited(frame), shrink(frame))
