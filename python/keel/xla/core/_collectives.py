"""Work across processes. Each call syncs, and exchanges its tensors through gloo on the CPU."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from keel import xla
from keel._errors import UnsupportedError, UsageError
from keel.xla import runtime
from keel.xla.core._moving import on_cpu

REDUCE_SUM, REDUCE_MUL, REDUCE_AND, REDUCE_OR, REDUCE_MIN, REDUCE_MAX = "sum", "mul", "and", "or", "min", "max"

# For each reduction, its name in torch.distributed and the function that applies it to two tensors.
_REDUCTIONS: dict[str, tuple[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]]] = {
    "sum": ("SUM", torch.add),
    "mul": ("PRODUCT", torch.mul),
    "and": ("BAND", torch.bitwise_and),
    "or": ("BOR", torch.bitwise_or),
    "min": ("MIN", torch.minimum),
    "max": ("MAX", torch.maximum),
}

Groups = Sequence[Sequence[int]] | None


def _has_peers() -> bool:
    return runtime.world_size() > 1


def _members(groups: Groups) -> list[int]:
    """The processes of this one's group, in its order."""
    everyone = list(range(runtime.world_size()))
    if groups and sorted(rank for group in groups for rank in group) != everyone:
        raise UsageError(f"each of the {len(everyone)} processes must be in one of the groups, but they are {groups}")
    return next(list(group) for group in groups or [everyone] if runtime.global_ordinal() in group)


def _gather(value: torch.Tensor, groups: Groups = None) -> list[torch.Tensor]:
    """Each member's tensor, on the CPU."""
    members, own = _members(groups), torch.atleast_1d(value.detach().cpu().contiguous())
    parts = [own.clone() for _ in range(runtime.world_size())]
    if _has_peers():
        dist.all_gather(parts, own)
    return [parts[rank] for rank in members]


def _for_each(compute: Callable[[torch.Tensor], torch.Tensor], values: Any, output: Any) -> Any:
    """Applies `compute` to a tensor, or to each of a list. The results go into `output` if that is given."""
    if not isinstance(values, torch.Tensor):
        results = [_for_each(compute, *pair) for pair in zip(values, output or [None] * len(values), strict=True)]
        return results if output is None else output
    return compute(values).to(values.device) if output is None else output.copy_(compute(values))


@torch.no_grad()
def _exchange(tensors: Sequence[torch.Tensor], collective: Callable[[torch.Tensor], object]) -> None:
    """Applies an in-place collective to all the tensors of each dtype at once."""
    by_dtype = defaultdict(list)
    for tensor in tensors:
        by_dtype[tensor.dtype].append(tensor)
    for alike in by_dtype.values():
        flat = torch.cat([tensor.cpu().reshape(-1) for tensor in alike])
        collective(flat)
        for tensor, part in zip(alike, flat.split([tensor.numel() for tensor in alike]), strict=True):
            tensor.copy_(part.view(tensor.shape))


def all_reduce(
    reduce_type: str, inputs: Any, scale: float = 1.0, groups: Groups = None, pin_layout: bool = True
) -> Any:
    """One tensor gives a new one. A list is reduced in place."""
    if reduce_type not in _REDUCTIONS:
        raise UsageError(f"the reductions are {', '.join(_REDUCTIONS)}, and not {reduce_type!r}")
    if isinstance(inputs, torch.Tensor):
        return all_reduce(reduce_type, [inputs.detach().clone()], scale, groups)[0]
    name, combine = _REDUCTIONS[reduce_type]
    is_split = len(_members(groups)) < runtime.world_size()

    def reduce(flat: torch.Tensor) -> None:
        if is_split:
            flat.copy_(functools.reduce(combine, _gather(flat, groups)))
        elif _has_peers():
            dist.all_reduce(flat, getattr(dist.ReduceOp, name))
        if scale != 1:
            flat.copy_(flat * scale)

    if _has_peers() or scale != 1:
        _exchange(inputs, reduce)
    return inputs


def all_gather(
    value: Any,
    dim: int = 0,
    groups: Groups = None,
    output: Any = None,
    pin_layout: bool = True,
    channel_id: int | None = None,
    use_global_device_ids: bool | None = None,
) -> Any:
    return _for_each(lambda x: torch.cat(_gather(x, groups), dim), value, output)


def _own_share(whole: torch.Tensor, count: int, dim: int, groups: Groups) -> torch.Tensor:
    members = _members(groups)
    if count != len(members) or whole.size(dim) % count:
        raise UsageError(f"a size of {whole.size(dim)} does not make {count} shares for {len(members)} processes")
    return whole.tensor_split(count, dim)[members.index(runtime.global_ordinal())]


def reduce_scatter(
    reduce_type: str,
    input: Any,
    scale: float,
    scatter_dim: int,
    shard_count: int,
    groups: Groups = None,
    output: Any = None,
    pin_layout: bool = True,
    channel_id: int | None = None,
    use_global_device_ids: bool | None = None,
) -> Any:
    def share(x: torch.Tensor) -> torch.Tensor:
        return _own_share(all_reduce(reduce_type, x.cpu(), scale, groups), shard_count, scatter_dim, groups)

    return _for_each(share, input, output)


def all_to_all(
    value: torch.Tensor,
    split_dimension: int,
    concat_dimension: int,
    split_count: int,
    groups: Groups = None,
    pin_layout: bool = True,
) -> torch.Tensor:
    shares = [_own_share(whole, split_count, split_dimension, groups) for whole in _gather(value, groups)]
    return torch.cat(shares, concat_dimension).to(value.device)


def collective_permute(value: torch.Tensor, pairs: Sequence[Sequence[int]]) -> torch.Tensor:
    """Each pair is a sender and a receiver. A process that receives nothing gets zeros."""
    everyones, senders = _gather(value), {receiver: sender for sender, receiver in pairs}
    sender = senders.get(runtime.global_ordinal())
    return torch.zeros_like(value) if sender is None else everyones[sender].view(value.shape).to(value.device)


def collective_broadcast(
    tensors: Sequence[torch.Tensor], root_ordinal: int = 0, groups: Groups = None, pin_layout: bool = True
) -> None:
    """Processes outside the root's group get zeros, as in PyTorch/XLA."""
    is_with_root = root_ordinal in _members(groups)

    def broadcast(flat: torch.Tensor) -> None:
        dist.broadcast(flat, root_ordinal)
        if not is_with_root:
            flat.zero_()

    if _has_peers():
        _exchange(tensors, broadcast)


def broadcast_master_param(model: torch.nn.Module) -> None:
    collective_broadcast([*model.parameters(), *model.buffers()])
    xla.sync()


def reduce_gradients(optimizer: torch.optim.Optimizer, groups: Groups = None, pin_layout: bool = True) -> None:
    """Sums each gradient over the group, and divides by the number of all processes, as PyTorch/XLA does."""
    gradients = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
    all_reduce(REDUCE_SUM, gradients, 1 / runtime.world_size(), groups)


def _gather_objects(own: Any) -> list[Any]:
    xla.sync()
    everyones = [own] * runtime.world_size()
    if _has_peers():
        dist.all_gather_object(everyones, own)
    return everyones


def rendezvous(tag: str, payload: bytes = b"", replicas: Sequence[int] = ()) -> list[bytes]:
    """Ends the step, waits for every process, and returns their payloads."""
    if replicas and len(replicas) != runtime.world_size():
        raise UnsupportedError("a rendezvous takes in every process")
    return _gather_objects(payload)


def mesh_reduce(tag: str, data: Any, reduce_fn: Callable[[list[Any]], Any]) -> Any:
    """Applies `reduce_fn` to the list of every process's `data`."""
    return reduce_fn(_gather_objects(on_cpu(data)))
