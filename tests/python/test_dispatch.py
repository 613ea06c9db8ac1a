"""What the operator table tells PyTorch's dispatcher: autocast's casts, and which attention is fused."""

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

import keel
from keel import _keel
from support import Counts, export


def under_autocast(half, full):
    with torch.autocast(half.device.type, torch.bfloat16):
        return (
            half @ full.mT,
            functional.mse_loss(half, full),
            torch.cat([half, half]),
            torch.stack([half, full]),
            half.index_copy(1, torch.arange(3, device=half.device), full),
            torch.ops.aten.reflection_pad1d(half, [1, 1]),
            torch.ops.aten.replication_pad2d(half, [1, 1, 1, 1]),
            torch.polar(half, full).real,
            torch.view_as_complex(half).imag,
            torch.fake_quantize_per_tensor_affine(half, 0.1, 0, -8, 7),
        )


def test_files_and_the_device_cast_as_autocast_does(dev):
    inputs = torch.randn(2, 3, 2).bfloat16(), torch.randn(2, 3, 2)
    expected = under_autocast(*inputs)
    assert_close(keel.load(export(under_autocast, *inputs))(*inputs), expected)
    assert_close([y.cpu() for y in under_autocast(*(x.to(dev) for x in inputs))], list(expected))


def test_the_table_names_only_operators_that_exist():
    flags = _keel.METADATA_ONLY | _keel.LEFT_TO_TORCH | _keel.NEVER_COMPOSED
    names = [name.replace("::", ".") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    noted = [
        name for name in names if _keel.operator_flags(name if name.count(".") == 2 else f"{name}.default") & flags
    ]
    assert len(noted) == 21


@pytest.mark.parametrize(
    ("shapes", "options", "is_fused"),
    [
        ([(2, 4, 3, 8), (2, 4, 5, 8), (2, 4, 5, 8)], {"is_causal": True}, True),
        ([(2, 4, 3, 8), (2, 2, 5, 8), (2, 2, 5, 8)], {"enable_gqa": True}, True),
        ([(2, 4, 3, 8), (2, 1, 5, 8), (2, 1, 5, 8)], {}, False),
        ([(2, 4, 3, 8), (1, 4, 5, 8), (1, 4, 5, 8)], {}, False),
        ([(2, 4, 3, 8), (2, 4, 5, 8), (2, 4, 5, 6)], {}, False),
        ([(4, 3, 8), (4, 5, 8), (4, 5, 8)], {}, False),
    ],
)
def test_attention_is_fused_where_its_gradient_can_be(dev, shapes, options, is_fused):
    inputs, results, counts = [torch.randn(shape) for shape in shapes], [], Counts()
    for device in ("cpu", dev):
        moved = [x.detach().to(device).requires_grad_() for x in inputs]
        y = functional.scaled_dot_product_attention(*moved, **options)
        results.append([x.cpu() for x in (y, *torch.autograd.grad(y.square().sum(), moved))])
    assert ("Flash" in y.grad_fn.name()) == is_fused
    assert_close(*results, rtol=1e-4, atol=1e-4)
    assert not counts.fallbacks


def test_composed_attention_has_second_and_forward_derivatives(dev):
    def attend(q):
        with sdpa_kernel(SDPBackend.MATH):
            return functional.scaled_dot_product_attention(q, q, q, is_causal=True)

    def derivatives(x):
        q = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(attend(q).square().sum(), q, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), q)[0].cpu(), torch.func.jvp(attend, (x,), (x,))[1].cpu()

    x = torch.randn(1, 2, 4, 8)
    assert_close(derivatives(x.to(dev)), derivatives(x), rtol=1e-4, atol=1e-4)
