"""Data-parallel processes on one machine, joined by torch.distributed."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from keel._placement import become_worker


def is_under_launcher() -> bool:
    """Whether torchrun, or something like it, has already started one process for each rank."""
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"))


def join_launchers_group() -> None:
    import torch.distributed

    if is_under_launcher() and not torch.distributed.is_initialized():
        torch.distributed.init_process_group("gloo")


def launch(
    fn: Callable[..., object], args: Sequence[Any] = (), nprocs: int = 2, *, start_method: str = "spawn"
) -> None:
    """Calls `fn(rank, *args)` in `nprocs` new processes that form a gloo process group, and waits for them.

    If one raises or dies, the others are stopped and this raises `keel.Error`. Under torchrun the processes exist
    already, so it joins their group and calls `fn` once, with the local rank.

    Args:
        start_method: As in multiprocessing. With "spawn", `fn` must be importable. A notebook needs "fork".
    """
    if is_under_launcher():
        join_launchers_group()
        local_rank = int(os.environ.get("LOCAL_RANK", os.environ["RANK"]))
        become_worker(local_rank)
        fn(local_rank, *args)
    else:
        from keel._workers import run_workers  # Its imports would nearly double the time of `import keel`.

        run_workers(fn, args, nprocs, start_method)
