"""Gives each worker of `keel.launch` a GPU of its own."""

import re

# This process's place among the workers on its machine, if it is one.
_local_rank: int | None = None

_ANY_GPU = re.compile(r"(cuda|pjrt:cuda)((?::[a-z]\w*)*)")


def become_worker(local_rank: int) -> None:
    global _local_rank
    _local_rank = local_rank


def _gpu_count() -> int:
    """Counts the visible GPUs. With no driver the count is 0, and opening the device will say why."""
    import ctypes  # imported here, to keep `import keel` fast

    count = ctypes.c_int(0)
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    return count.value if driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 else 0


def own_device(name: str) -> str:
    """In a worker, adds an ordinal to the name of a GPU that has none. Workers share GPUs only if there are too few."""
    match = _ANY_GPU.fullmatch(name)
    if _local_rank is None or match is None:
        return name
    return f"{match[1]}:{_local_rank % max(_gpu_count(), 1)}{match[2]}"
