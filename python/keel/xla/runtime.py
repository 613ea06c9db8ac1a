"""`torch_xla.runtime`: where this process stands among its peers. Each process has one device."""

import os

import torch.distributed

from keel import _launch, _metrics, xla


def _has_peers() -> bool:
    _launch.join_launchers_group()
    return torch.distributed.is_initialized()


def device_type() -> str:
    return xla.real_devices()[0].partition(":")[0]


def world_size() -> int:
    return torch.distributed.get_world_size() if _has_peers() else 1


def global_ordinal() -> int:
    return torch.distributed.get_rank() if _has_peers() else 0


def local_ordinal() -> int:
    return int(os.environ.get("LOCAL_RANK", global_ordinal()))


def local_process_count() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", world_size()))


def host_index() -> int:
    return global_ordinal() // local_process_count()


def is_spmd() -> bool:
    return False


def addressable_device_count() -> int:
    return xla.device_count()


process_index = global_ordinal
process_count = global_device_count = global_runtime_device_count = world_size
local_device_count = local_process_count
addressable_runtime_device_count = addressable_device_count


def is_bf16_supported() -> bool:
    return True


def initialize_cache(path: str, readonly: bool = False) -> None:
    """Has no effect: plans are cached in memory alone."""


def get_num_cached_compilation_graph() -> int:
    """The graphs compiled so far. The cache may have dropped some."""
    return int(_metrics.metrics()["compiles"])
