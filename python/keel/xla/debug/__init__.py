"""PyTorch/XLA's `debug` package."""

from keel.xla.debug import metrics

__all__ = ["metrics"]
