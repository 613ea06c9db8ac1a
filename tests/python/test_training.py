"""Whole training runs, on the lazy device and through torch.compile."""

import pytest
import torch

import trainees

MODELS = [trainees.mlp, trainees.resnet18, trainees.bert, trainees.dlrm]


@pytest.mark.parametrize("make", MODELS)
def test_the_lazy_device(dev, make):
    trainees.assert_trains_like_eager(make, dev)


@pytest.mark.parametrize("make", MODELS)
def test_torch_compile(make):
    torch.compiler.reset()
    trainees.assert_trains_like_eager(make, compiled=True)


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
