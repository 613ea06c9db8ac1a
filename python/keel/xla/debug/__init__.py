"""PyTorch/XLA's `debug` package."""

from keel.xla.debug import metrics, profiler

__all__ = ["metrics", "profiler"]
