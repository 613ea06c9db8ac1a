"""PyTorch/XLA's `distributed` package."""

from keel.xla.distributed import parallel_loader, xla_multiprocessing

__all__ = ["parallel_loader", "xla_multiprocessing"]
