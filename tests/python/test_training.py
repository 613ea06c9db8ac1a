"""Whole training runs, on the lazy device and through torch.compile."""

import copy
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

import keel
import trainees
from support import Counts

MODELS = [trainees.mlp, trainees.smooth_resnet18, trainees.bert, trainees.dlrm]


@pytest.mark.parametrize("make", MODELS)
def test_the_lazy_device(dev, make):
    trainees.assert_trains_like_eager(make, dev)


@pytest.mark.parametrize("make", MODELS)
def test_torch_compile(make):
    torch.compiler.reset()
    trainees.assert_trains_like_eager(make, compiled=True)


@pytest.mark.parametrize("compiled", [False, True])
def test_resnet18_with_its_corners(dev, compiled):
    """Its first step is compared in float32, and the later ones in float64, where no rounding tips a ReLU."""
    torch.compiler.reset()
    torch.manual_seed(0)
    trainee, device = trainees.resnet18(), "cpu" if compiled else dev
    own = trainees.train_in_keel(trainee.to(device), compiled, steps=5)
    trainees.assert_starts_like_eager(own, trainees.train(trainee.to(), steps=3))
    own = trainees.train_in_keel(trainee.to(device, torch.float64), compiled, steps=4)
    exact = trainees.train(trainee.to(dtype=torch.float64), steps=4)
    torch.testing.assert_close(own.losses, exact.losses, rtol=0, atol=1e-11)


@pytest.mark.parametrize("options", [{"momentum": 0.9, "nesterov": True}, {"fused": True}, {"foreach": False}])
def test_sgd_and_batch_norm_statistics(dev, options):
    model = torch.nn.Sequential(torch.nn.Conv1d(2, 3, 3), torch.nn.BatchNorm1d(3), torch.nn.Flatten())
    trainee = trainees.Trainee(model, (torch.randn(8, 2, 5),), torch.randint(9, (8,)))
    states = []
    for model, inputs, target, loss in (trainee.to(dev), trainee):
        optimizer = torch.optim.SGD(model.parameters(), 0.1, weight_decay=0.01, **options)
        for _ in range(3):
            optimizer.zero_grad()
            loss(model(*inputs), target).backward()
            optimizer.step()
        states.append(model.cpu().state_dict())
    torch.testing.assert_close(*states)


def gradients(model, x, device, loss=lambda y: y.square().sum()):
    model, x = copy.deepcopy(model).to(device), x.detach().to(device).requires_grad_()
    return [grad.cpu() for grad in torch.autograd.grad(loss(model(x)), [x, *model.parameters()])]


@pytest.mark.parametrize(
    "options", [{}, {"bias": False, "batch_first": True}, {"num_layers": 2, "bidirectional": True}, {"proj_size": 3}]
)
@pytest.mark.parametrize("used", [(0,), (1,), (2,), (0, 1, 2)])
def test_every_gradient_of_an_lstm(dev, options, used):
    torch.manual_seed(0)
    layer, x = nn.LSTM(3, 5, **options), torch.randn(9, 9, 3)
    first = [torch.randn_like(state) for state in layer(x)[1]]
    results, counts = [], Counts()
    for device in (dev, "cpu"):
        moved = copy.deepcopy(layer).to(device)
        inputs = [tensor.detach().to(device).requires_grad_() for tensor in (x, *first)]
        output, last = moved(inputs[0], inputs[1:])
        loss = sum((output, *last)[i].square().sum() for i in used)
        grads = torch.autograd.grad(loss, [*inputs, *moved.parameters()], materialize_grads=True)
        results.append([tensor.cpu() for tensor in (output, *last, *grads)])
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-5)
    assert counts.fallbacks == {}


def test_an_lstms_second_derivative(dev):
    torch.manual_seed(0)
    layer, x, results = nn.LSTM(2, 3, bidirectional=True), torch.randn(3, 2, 2), []
    for device in (dev, "cpu"):
        moved, inputs = copy.deepcopy(layer).to(device), x.detach().to(device).requires_grad_()
        (slope,) = torch.autograd.grad(moved(inputs)[0].sum(), inputs, create_graph=True)
        results.append([grad.cpu() for grad in torch.autograd.grad(slope.square().sum(), list(moved.parameters()))])
    torch.testing.assert_close(*results)


FORWARD_MODE = {
    "lstm": lambda: nn.LSTM(4, 3, 2, bidirectional=True),
    "lstm without biases": lambda: nn.LSTM(4, 3, bias=False),
    "gru": lambda: nn.GRU(4, 3),
    "lstm cell": lambda: nn.Sequential(nn.Flatten(0, 1), nn.LSTMCell(4, 3)),
    "gru cell": lambda: nn.Sequential(nn.Flatten(0, 1), nn.GRUCell(4, 3, bias=False)),
    "attention": lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0),
}


@pytest.mark.parametrize("name", FORWARD_MODE)
def test_forward_mode_through_fused_layers(dev, name):
    model, pair, results = FORWARD_MODE[name]().double(), torch.randn(2, 5, 2, 4).double(), []
    for device in (dev, "cpu"):
        moved = copy.deepcopy(model).to(device)
        # The CPU's fused attention has no forward mode.
        with forward_ad.dual_level(), sdpa_kernel(SDPBackend.MATH) if device == "cpu" else nullcontext():
            y, tangent = forward_ad.unpack_dual(moved(forward_ad.make_dual(*pair.to(device).clone()))[0])
        results.append((y.cpu(), tangent.cpu()))
    torch.testing.assert_close(*results)


def test_a_weight_that_a_loop_uses_at_each_step(dev):
    torch.manual_seed(0)
    layer, x = nn.GRU(40, 50), torch.randn(12, 6, 40)
    own, eager = (gradients(layer, x, device, lambda results: results[0].square().sum()) for device in (dev, "cpu"))
    torch.testing.assert_close(own, eager, rtol=1e-5, atol=2e-5)


def test_convolutions_that_are_large_enough_for_winograd(dev):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Conv2d(32, 40, 3, padding=1), nn.Conv2d(40, 32, 3)), torch.randn(4, 32, 19, 22)
    x[1, :, :8] = 0
    exact = gradients(copy.deepcopy(model).double(), x.double(), "cpu")
    for own, wanted in zip(gradients(model, x, dev), exact, strict=True):
        torch.testing.assert_close(own.double(), wanted, rtol=0, atol=3e-6 * wanted.abs().max().item())


OPTIMIZERS = {
    "fused_adamw": partial(torch.optim.AdamW, fused=True),
    "amsgrad": partial(torch.optim.Adam, amsgrad=True, weight_decay=0.1, betas=(0.3, 0.9)),
    "single_adam": partial(torch.optim.Adam, foreach=False),
    "sgd": partial(torch.optim.SGD, momentum=0.9, nesterov=True),
    "rmsprop": partial(torch.optim.RMSprop, centered=True, momentum=0.5),
}


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_an_optimizer_runs_before_its_large_updates_are_used(dev, make):
    torch.manual_seed(0)
    start, grad, results = torch.randn(1100, 1001), torch.randn(1100, 1001), []
    keel.sync()
    for device in (dev, "cpu"):
        weight, x = nn.Parameter(start.clone().to(device)), torch.ones(1001).to(device)
        optimizer, counts = make([weight], 1e-2), Counts()
        for _ in range(3):
            weight.grad = grad.clone().to(device)
            optimizer.step()
            y = weight.detach() @ x
        if device == dev:
            assert counts.executions == 3
        results.append((weight.detach().cpu(), y.cpu() / 100))
    torch.testing.assert_close(*results)
