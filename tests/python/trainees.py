"""Small models to train, each with a batch and a loss."""

import copy
import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

import keel


class Trainee(NamedTuple):
    model: nn.Module
    inputs: tuple
    target: torch.Tensor
    loss: Callable = functional.cross_entropy

    def to(self, device=None, dtype=None):
        def move(x):
            return x.to(device, dtype if x.is_floating_point() else None)

        model = copy.deepcopy(self.model).to(device, dtype)
        return Trainee(model, tuple(map(move, self.inputs)), move(self.target), self.loss)


def mlp():
    model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 5))
    return Trainee(model, (torch.randn(16, 20),), torch.randint(5, (16,)))


def resnet18():
    import torchvision

    return Trainee(torchvision.models.resnet18(num_classes=10), (torch.randn(4, 3, 40, 40),), torch.randint(10, (4,)))


def smooth_resnet18():
    """Among ResNet's many ReLUs and maxima, one rounding now and then tips a gradient to the other side. The losses
    then jump by a hundred times their usual error, in eager's float32 too. This one has no such corners."""
    trainee = resnet18()
    trainee.model.maxpool = nn.AvgPool2d(3, 2, 1)
    for block in trainee.model.modules():
        if hasattr(block, "relu"):
            block.relu = nn.SiLU()
    return trainee


class MaskedLanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        from transformers import BertConfig, BertForMaskedLM

        sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
        self.bert = BertForMaskedLM(
            BertConfig(vocab_size=50, hidden_dropout_prob=0, attention_probs_dropout_prob=0, **sizes)
        )

    def forward(self, ids, mask):
        return self.bert(ids, mask).logits.flatten(0, 1)


def bert():
    mask = (torch.arange(12) < torch.tensor([[12], [9], [5], [12]])).long()
    return Trainee(MaskedLanguageModel().train(), (torch.randint(50, (4, 12)), mask), torch.randint(50, (48,)))


def dlrm():
    from workloads import Recommender

    model = type("SmallRecommender", (Recommender,), {"TABLES": 4, "ROWS": 200})()
    inputs = torch.randn(16, model.DENSE_FEATURES), torch.randint(200, (4, 16, 5))
    return Trainee(model, inputs, torch.rand(16, 1).round(), functional.binary_cross_entropy)


class History(NamedTuple):
    losses: torch.Tensor
    first_gradients: list
    late_compiles: int  # after the third step


def train(trainee, compiled=False, steps=20):
    """AdamW, with clipping and a schedule."""
    model = torch.compile(trainee.model, backend="keel") if compiled else trainee.model
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    losses = []
    for step in range(steps):
        optimizer.zero_grad()
        loss = trainee.loss(model(*trainee.inputs), trainee.target)
        loss.backward()
        if step == 0:
            gradients = [p.grad.to("cpu", torch.float64, copy=True) for p in model.parameters() if p.grad is not None]
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        keel.sync()
        losses.append(loss.item())
        if step == 2:
            early_compiles = keel.metrics()["compiles"]
    return History(torch.tensor(losses, dtype=torch.float64), gradients, keel.metrics()["compiles"] - early_compiles)


@functools.cache
def eager_runs(make):
    torch.manual_seed(0)  # some callers are scripts, which conftest.py does not seed
    trainee = make()
    return trainee, train(trainee.to(dtype=torch.float64)), train(trainee.to())


def train_in_keel(trainee, compiled, steps=20):
    """As `train`, and all of it must run in Keel, which must soon stop compiling."""
    before = keel.metrics()
    own = train(trainee, compiled, steps)
    assert keel.metrics()["fallbacks"] == before["fallbacks"]
    assert keel.metrics()["executions"] >= before["executions"] + steps
    assert own.late_compiles == 0
    return own


def assert_starts_like_eager(own, eager):
    largest = max(gradient.abs().max().item() for gradient in eager.first_gradients)
    torch.testing.assert_close(own.first_gradients, eager.first_gradients, rtol=0, atol=2e-4 * largest)


def assert_trains_like_eager(make, device="cpu", compiled=False):
    """Rounding grows from step to step, so Keel is held to a multiple of float32 eager's distance from float64."""
    trainee, exact, eager = eager_runs(make)
    own = train_in_keel(trainee.to(device), compiled)
    assert_starts_like_eager(own, eager)
    one_rounding = torch.finfo(torch.float32).eps * exact.losses.max()
    eager_distance = max((eager.losses - exact.losses).abs().max(), one_rounding)
    factor = ((own.losses - exact.losses).abs().max() / eager_distance).item()
    print(f"{make.__name__}: {factor:.2f} times eager's distance from float64")
    assert factor <= 10
