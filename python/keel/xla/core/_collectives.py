"""Work across processes. Each call syncs, and exchanges its tensors through gloo on the CPU."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from keel._errors import UnsupportedError, UsageError
from keel.xla import runtime

REDUCE_SUM, REDUCE_MUL, REDUCE_AND, REDUCE_OR, REDUCE_MIN, REDUCE_MAX = "sum", "mul", "and", "or", "min", "max"
_REDUCTIONS = {"sum": "SUM", "mul": "PRODUCT", "and": "BAND", "or": "BOR", "min": "MIN", "max": "MAX"}

Groups = Sequence[Sequence[int]] | None


def _has_peers(groups: Groups = None) -> bool:
    if groups and len(groups) > 1:
        raise UnsupportedError("collectives take in every process, and cannot be split into groups")
    return runtime.world_size() > 1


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
    has_peers = _has_peers(groups)

    def reduce(flat: torch.Tensor) -> None:
        if has_peers:
            dist.all_reduce(flat, getattr(dist.ReduceOp, _REDUCTIONS[reduce_type]))
        if scale != 1:
            flat.copy_(flat * scale)

    if has_peers or scale != 1:
        _exchange(inputs, reduce)
    return inputs


def all_gather(
    value: torch.Tensor,
    dim: int = 0,
    groups: Groups = None,
    output: torch.Tensor | None = None,
    pin_layout: bool = True,
) -> torch.Tensor:
    own = torch.atleast_1d(value.detach().cpu().contiguous())
    parts = [own.clone() for _ in range(runtime.world_size())]
    if _has_peers(groups):
        dist.all_gather(parts, own)
    gathered = torch.cat(parts, dim).to(value.device)
    return gathered if output is None else output.copy_(gathered)


def collective_broadcast(
    tensors: Sequence[torch.Tensor], root_ordinal: int = 0, groups: Groups = None, pin_layout: bool = True
) -> None:
    if _has_peers(groups):
        _exchange(tensors, lambda flat: dist.broadcast(flat, root_ordinal))


def broadcast_master_param(model: torch.nn.Module) -> None:
    collective_broadcast([*model.parameters(), *model.buffers()])


def reduce_gradients(optimizer: torch.optim.Optimizer, groups: Groups = None, pin_layout: bool = True) -> None:
    """Replaces each gradient with its mean over the processes."""
    gradients = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
    all_reduce(REDUCE_SUM, gradients, 1 / runtime.world_size(), groups)


def _gather_objects(own: Any) -> list[Any]:
    everyones = [own] * runtime.world_size()
    if _has_peers():
        dist.all_gather_object(everyones, own)
    return everyones


def rendezvous(tag: str, payload: bytes = b"", replicas: Sequence[int] = ()) -> list[bytes]:
    """Waits for every process, and returns their payloads."""
    if replicas and len(replicas) != runtime.world_size():
        raise UnsupportedError("a rendezvous takes in every process")
    return _gather_objects(payload)


def mesh_reduce(tag: str, data: Any, reduce_fn: Callable[[list[Any]], Any]) -> Any:
    """Applies `reduce_fn` to the list of every process's `data`."""
    return reduce_fn(_gather_objects(data.detach().cpu() if isinstance(data, torch.Tensor) else data))
