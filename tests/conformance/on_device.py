"""Runs one sample on the lazy device, and says how its results compare with the CPU's."""

import torch
from torch.utils import _pytree as pytree

import keel

from . import entries
from .cases import SampleModule, tensors_among
from .judge import Outcome, Verdict, compare


def move(leaf, device):
    """Keeps a tensor's strides and the storage around it, since as_strided can tell."""
    if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided:
        storage = leaf.untyped_storage().to(device=device)
        moved = torch.empty(0, dtype=leaf.dtype, device=device)
        return moved.set_(storage, leaf.storage_offset(), leaf.shape, leaf.stride())
    if isinstance(leaf, torch.Tensor):
        return leaf.to(device)
    return device if isinstance(leaf, str | torch.device) and str(leaf) == "cpu" else leaf


def to_cpu(values):
    return tuple(value.cpu() if isinstance(value, torch.Tensor) else value for value in values)


def judge(name, dtype, case, sample):
    if case.problem:
        return Verdict(Outcome.NOT_EXPORTED, case.problem)
    device = keel.device()
    leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    before = keel.metrics()["fallbacks"]
    try:
        stays = entries.host_arguments(name, sample)
        leaves = [leaf if any(leaf is x for x in stays) else move(leaf, device) for leaf in leaves]
        inputs = tensors_among(leaves)
        results = to_cpu(SampleModule(entries.all_entries()[name], leaves, structure)(*inputs))
        verdict = compare(name, dtype, case, results, to_cpu(inputs))
    except keel.UnsupportedError as error:
        return Verdict(Outcome.UNSUPPORTED, str(error))
    except Exception as error:
        return Verdict(Outcome.WRONG, f"{type(error).__name__}: {' '.join(str(error).split())}")
    return verdict.with_fallbacks(before)
