"""The operators of backward passes and optimizers. Each test logs the calls that PyTorch makes, and exports those."""

import functools
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import keel
from support import assert_close, export, leaves

aten = torch.ops.aten
DTYPES = {torch.float32: 2e-5, torch.float64: 1e-12, torch.bfloat16: 3e-2}


class Log(TorchDispatchMode):
    """Keeps the calls whose names contain one of `words`, with their arguments as they were."""

    def __init__(self, *words):
        super().__init__()
        self.words, self.calls = words, []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if any(word in operator.name() for word in self.words):
            self.calls.append((operator, *pytree.tree_map_only(torch.Tensor, copied, (args, kwargs or {}))))
        return operator(*args, **(kwargs or {}))


def copied(x):
    return x.detach().clone()


def in_memory_order(x):
    return x.as_strided((x.numel(),), (1,))


def assert_calls_match(calls, of_largest, with_strides=True):
    """Compares the results, their order in memory, and the arguments afterwards."""
    assert calls
    flat, structure = pytree.tree_flatten([(args, kwargs) for _, args, kwargs in calls])
    tensors = [x for x in flat if isinstance(x, torch.Tensor)]

    def replay(*given):
        given = iter(given)
        arguments = pytree.tree_unflatten([next(given) if isinstance(x, torch.Tensor) else x for x in flat], structure)
        return [leaves(call[0](*args, **kwargs)) for call, (args, kwargs) in zip(calls, arguments, strict=True)]

    def observe(*given):
        return pytree.tree_map(in_memory_order if with_strides else torch.clone, replay(*given))

    ours, theirs = [list(map(copied, tensors)) for _ in range(2)]
    # A graph with no result cannot be saved.
    saved = export(lambda *given: (observe(*given), torch.zeros(())), *tensors)
    actual, _ = keel.load(saved, threads=2, poison=True)(*ours)
    for (operator, args, _), got, wanted in zip(calls, actual, observe(*theirs), strict=True):
        try:
            assert_close(got, wanted, of_largest=of_largest)
        except AssertionError as error:
            error.add_note(f"{operator}{pytree.tree_map_only(torch.Tensor, lambda x: x.stride(), args)}")
            raise
    assert_close(ours, theirs, of_largest=of_largest)


def assert_gradients_match(cases, dtype):
    """A case is a function and the shapes of its differentiable arguments."""
    torch.manual_seed(0)
    with Log("backward") as log:
        for function, *shapes in cases:
            inputs = [torch.randn(shape, dtype=dtype).mul(2).requires_grad_() for shape in shapes]
            result = function(*inputs)
            torch.autograd.grad(result, inputs, torch.randn_like(result))
    assert_calls_match(log.calls, DTYPES[dtype])


def bind(function, *args, **kwargs):
    return lambda *inputs: function(*inputs, *args, **kwargs)


def channels_last(function):
    return lambda x, *others: function(x.contiguous(memory_format=torch.channels_last), *others)


def activations():
    plain = [F.relu, F.relu6, F.hardshrink, F.softshrink, F.hardsigmoid, F.hardswish, torch.sigmoid, torch.tanh, F.silu]
    plain += [F.gelu, F.mish, F.logsigmoid, F.selu, F.glu, F.rrelu, bind(F.gelu, approximate="tanh")]
    plain += [bind(F.softplus, 2, 3), bind(F.celu, 0.7), bind(F.leaky_relu, 0.2), bind(F.threshold, 0.5, 1)]
    plain += [lambda x: F.elu_(x.clone(), 1.5), bind(torch.logit, 0.125), torch.logit, bind(F.rrelu, training=True)]
    plain += [bind(softmax, axis) for softmax in (torch.softmax, torch.log_softmax) for axis in (0, -1)]
    return [(function, (5, 14)) for function in plain] + [(F.prelu, (2, 3, 4), (3,)), (bind(torch.softmax, 0), ())]


def views():
    functions = [lambda x: x[:, -2], lambda x: x[:, 1:-1:3], lambda x: x[..., 9:], lambda x: x.diagonal(1, 2, 0)]
    functions += [lambda x: x.unfold(1, 3, 2), lambda x: x.unfold(-1, 2, 3)]
    return [(function, (3, 8, 5)) for function in functions] + [(lambda x: x.unfold(0, 1, 1), ())]


def losses():
    classes, cases = torch.tensor([2, 0, 1, 2]), []
    for reduction in ("none", "mean", "sum"):
        pairwise = [F.mse_loss, functools.partial(F.smooth_l1_loss, beta=0.5), F.huber_loss]
        cases += [(bind(function, reduction=reduction), (4, 3), (4, 3)) for function in pairwise]

        def with_fixed_targets(x, reduction=reduction):
            chance, weight = torch.rand_like(x), torch.rand(3, dtype=x.dtype)
            return (
                F.soft_margin_loss(x, chance.round() * 2 - 1, reduction=reduction).sum()
                + F.binary_cross_entropy((x / 4).sigmoid(), chance, weight, reduction=reduction).sum()
                + F.nll_loss(x, classes, weight, ignore_index=1, reduction=reduction).sum()
                + F.nll_loss(x[0], classes[0], reduction=reduction)
                + F.nll_loss(x.reshape(1, 3, 2, 2), classes.view(1, 2, 2), weight, reduction=reduction).sum()
            )

        cases.append((with_fixed_targets, (4, 3)))
    return cases


def convolutions():
    image = (2, 8, 9, 10)
    return [
        (bind(F.conv2d, padding=1), image, (6, 8, 3, 3), (6,)),
        (bind(F.conv2d, padding=(3, 0), dilation=(1, 2)), image, (6, 8, 2, 3)),
        (channels_last(bind(F.conv2d, stride=2, padding=1)), image, (20, 8, 3, 3)),
        (bind(F.conv2d, stride=(3, 2), padding=2, dilation=2, groups=2), image, (6, 4, 3, 2)),
        (bind(F.conv2d, stride=2), image, (16, 8, 1, 1)),
        (F.conv2d, image, (16, 8, 1, 1)),
        (channels_last(bind(F.conv2d, stride=(1, 3))), image, (3, 8, 1, 1)),
        (bind(F.conv_transpose2d, stride=2, output_padding=1), image, (8, 3, 1, 1)),
        (bind(F.conv_transpose1d, dilation=3, output_padding=2), (3, 4, 11), (4, 2, 1)),
        (bind(F.conv_transpose2d, stride=2, groups=8), image, (8, 1, 3, 2)),
        (bind(F.conv3d, dilation=(1, 2, 1), groups=3), (2, 3, 4, 5, 4), (6, 1, 3, 2, 3)),
        (bind(F.conv2d, padding=1, groups=8), image, (8, 1, 3, 3)),
        (bind(F.conv2d, stride=2, padding=2, groups=8), image, (16, 1, 5, 5)),
        (bind(F.conv_transpose2d, stride=2, padding=1, output_padding=1, groups=2), image, (8, 3, 3, 3), (6,)),
        (bind(F.conv_transpose2d, padding=1), image, (8, 3, 3, 3)),
        (bind(F.conv1d, stride=2, padding=1), (3, 4, 11), (5, 4, 3)),
        (bind(F.conv3d, padding=1), (2, 3, 4, 5, 4), (4, 3, 3, 2, 3)),
    ]


def norms():
    def batch_norm(x, weight=None, bias=None, training=True):
        return F.batch_norm(x, torch.randn(6, dtype=x.dtype), torch.rand(6, dtype=x.dtype) + 1, weight, bias, training)

    image, vector = (3, 6, 4, 5), (6,)
    return [
        (batch_norm, image, vector, vector),
        (channels_last(batch_norm), image, vector, vector),
        (batch_norm, (7, 6)),
        (bind(batch_norm, training=False), image, vector, vector),
        (lambda x, w, b: F.layer_norm(x, (4, 5), w, b), image, (4, 5), (4, 5)),
        (lambda x, w, b: F.group_norm(x, 2, w, b), image, vector, vector),
        (lambda v, g: torch._weight_norm(v, g, 0), (6, 4, 3), (6, 1, 1)),
    ]


def pools():
    image, volume = (2, 3, 9, 8), (2, 2, 5, 6, 7)
    cases = [
        (bind(F.max_pool2d, 3, 2, 1), image),
        (channels_last(bind(F.max_pool2d, 3, 2, 1)), (2, 19, 9, 8)),
        (bind(F.max_pool2d, 2, 3, 1, 2, ceil_mode=True), image[1:]),
        (bind(F.avg_pool2d, 3, 2, 1, count_include_pad=False), image),
        (bind(F.adaptive_avg_pool2d, (4, 3)), image),
        (bind(F.adaptive_max_pool2d, (4, 3)), image),
        (bind(F.fractional_max_pool2d, 2, (4, 3)), image),
    ]
    functions = [bind(F.max_pool3d, 2, 1), bind(F.adaptive_max_pool3d, 3), bind(F.adaptive_avg_pool3d, (2, 4, 3))]
    functions += [bind(F.fractional_max_pool3d, 2, 3), lambda x: F.avg_pool3d(x.double(), 3, 2, 1, ceil_mode=True)]
    return cases + [(function, volume) for function in functions]


def pads_and_resizes():
    cases = []
    for rank, linear in enumerate(("linear", "bilinear", "trilinear"), 1):
        functions = [bind(F.pad, (2, 1, 0, 3, -1, 2)[: 2 * rank], mode) for mode in ("reflect", "replicate")]
        functions += [bind(F.interpolate, 7, mode=mode) for mode in ("nearest", "nearest-exact", linear)]
        functions += [bind(F.interpolate, scale_factor=0.7, mode=mode) for mode in ("nearest", linear)]
        cases += [(function, (2, 3, 5, 4, 6)[: 2 + rank]) for function in functions]
    for mode, antialias in itertools.product(("bilinear", "bicubic"), (False, True)):
        function = bind(F.interpolate, (4, 11), mode=mode, antialias=antialias, align_corners=not antialias)
        cases.append((lambda x, function=function: function(x.double()), (2, 3, 9, 7)))
    return cases


def attentions():
    def masked(q, k, v):
        mask = torch.randn(5, 7, dtype=q.dtype)
        mask[0, :3] = mask[2] = -torch.inf
        return F.scaled_dot_product_attention(q, k, v, mask, scale=0.2)

    q, kv, shared = (2, 4, 5, 8), (2, 4, 7, 8), (2, 2, 7, 8)
    grouped = bind(F.scaled_dot_product_attention, is_causal=True, enable_gqa=True)
    return [(F.scaled_dot_product_attention, q, kv, kv), (masked, q, kv, kv), (grouped, q, shared, shared)]


def embeddings():
    indices, offsets = torch.tensor([1, 4, 4, 0, 2, 4, 1]), torch.tensor([0, 3, 3, 4])

    def bags(table, weights=None, **options):
        return F.embedding_bag(indices, table, offsets, per_sample_weights=weights, **options)

    table = (6, 19)
    cases = [(bind(bags, mode=mode, padding_idx=row), table) for mode in ("sum", "mean", "max") for row in (None, 0)]
    cases += [(bind(bags, mode="sum", padding_idx=row), table, (7,)) for row in (None, 4)]
    return [*cases, (lambda table: F.embedding(indices, table, 1, scale_grad_by_freq=True), table)]


FAMILIES = [activations, views, losses, convolutions, norms, pools, pads_and_resizes, attentions, embeddings]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_gradients(family, dtype):
    assert_gradients_match(family(), dtype)


OPTIMIZERS = [
    functools.partial(torch.optim.SGD, lr=0.1),
    functools.partial(torch.optim.SGD, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.1, maximize=True),
    functools.partial(torch.optim.SGD, lr=0.1, momentum=0.9, dampening=0.2),
    functools.partial(torch.optim.Adam, lr=0.1, weight_decay=0.1, amsgrad=True),
    functools.partial(torch.optim.AdamW, lr=0.1),
    functools.partial(torch.optim.Adagrad, lr=0.1, lr_decay=0.1, weight_decay=0.1),
]


def train(optimizer_type, dtype, **attributes):
    # PyTorch's fused SGD leaves whole vectors of 16 bfloat16 as they were, so the oracle is good only below that.
    parameters = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in ((3, 5), ())]
    optimizer = optimizer_type(parameters)
    vars(optimizer).update(attributes)
    for _ in range(2):
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        torch.nn.utils.clip_grad_norm_(parameters, 1, foreach=True)
        optimizer.step()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_fused_optimizers(dtype):
    torch.manual_seed(0)
    with Log("_fused") as log:
        for optimizer in OPTIMIZERS:
            train(functools.partial(optimizer, fused=True), dtype)
        for found_inf in (0.0, 1.0):
            adamw = functools.partial(torch.optim.AdamW, lr=torch.tensor(0.1), fused=True)
            train(adamw, dtype, grad_scale=torch.tensor(4.0), found_inf=torch.tensor(found_inf))
    assert_calls_match(log.calls, max(DTYPES[dtype], 1e-7))


def test_every_foreach_overload():
    torch.manual_seed(0)

    def sample(argument):
        tensors = [torch.rand(3, 2) * 0.8 + 0.1, torch.rand(4, dtype=torch.float64) * 0.8 + 0.1]
        by_type = {"List[Tensor]": tensors, "List[number]": [0.3, 2.0], "number": 0.7, "Tensor": torch.tensor(0.4)}
        return by_type.get(str(argument.type), argument.default_value)

    calls = []
    for name in (name for family, names, _ in keel._keel.operators() if family == "foreach" for name in names.split()):
        base, _, overload = name.partition(".")
        operator = getattr(getattr(aten, base), overload or "default")
        arguments = operator._schema.arguments
        kwargs = {argument.name: sample(argument) for argument in arguments if argument.kwarg_only}
        calls.append((operator, [sample(argument) for argument in arguments if not argument.kwarg_only], kwargs))
    assert_calls_match(calls, 1e-6)
